//! Locking that survives a panic on another thread, and a `fork` in the middle of a replay.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Everything we guard is valid between any two statements, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static BUSY: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicBool = AtomicBool::new(false);

/// Holds off [`before_fork`] while it lives. A child that inherited a replay's locks, without the
/// thread that would release them, would hang.
pub(crate) struct ForkBarrier(());

impl ForkBarrier {
    pub fn enter() -> Self {
        loop {
            BUSY.fetch_add(1, SeqCst);
            if !FORKING.load(SeqCst) {
                return Self(());
            }
            BUSY.fetch_sub(1, SeqCst);
            while FORKING.load(SeqCst) {
                std::thread::yield_now();
            }
        }
    }
}

impl Drop for ForkBarrier {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, SeqCst);
    }
}

/// Waits for the replays in progress and holds back new ones. Call it before `fork`, and
/// [`after_fork`] on both sides afterwards.
pub fn before_fork() {
    FORKING.store(true, SeqCst);
    while BUSY.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
}

/// Lets replays go on. In the child it also forgets the worker threads, which `fork` does not copy.
pub fn after_fork(in_child: bool) {
    if in_child {
        BUSY.store(0, SeqCst);
        crate::backend::cpu::threads::forget_workers();
    }
    FORKING.store(false, SeqCst);
}
