//! Locking that survives a panic on another thread, and a `fork` in the middle of a replay.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Everything we guard is valid between any two statements, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces a number with what `change` makes of it, if anything, and then returns the old one. The
/// standard library's name for this differs between the versions of Rust that we build with.
#[inline]
pub(crate) fn update(
    number: &AtomicU64,
    [write, read]: [Ordering; 2],
    change: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let mut old = number.load(read);
    while let Err(found) = number.compare_exchange_weak(old, change(old)?, write, read) {
        old = found;
    }
    Some(old)
}

static BUSY: AtomicU64 = AtomicU64::new(0);
/// A count, because several threads may be about to fork.
static FORKING: AtomicU64 = AtomicU64::new(0);

/// Stops at zero, where the child of a `fork` starts.
fn decrement(count: &AtomicU64) {
    update(count, [SeqCst; 2], |count| count.checked_sub(1));
}

/// Holds off [`before_fork`] while it lives. A child that inherited a replay's locks, without the
/// thread that would release them, would hang.
pub(crate) struct ForkBarrier(());

impl ForkBarrier {
    pub fn enter() -> Self {
        loop {
            BUSY.fetch_add(1, SeqCst);
            if FORKING.load(SeqCst) == 0 {
                return Self(());
            }
            decrement(&BUSY);
            while FORKING.load(SeqCst) > 0 {
                std::thread::yield_now();
            }
        }
    }
}

impl Drop for ForkBarrier {
    fn drop(&mut self) {
        decrement(&BUSY);
    }
}

/// Waits for the replays in progress and holds back new ones. Call it before `fork`, and
/// [`after_fork`](crate::after_fork) on both sides afterwards.
pub fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    while BUSY.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
}

/// Ends what [`before_fork`] began, on either side of the `fork`.
pub(crate) fn resume(in_child: bool) {
    if in_child {
        BUSY.store(0, SeqCst);
        FORKING.store(0, SeqCst);
    } else {
        decrement(&FORKING);
    }
}

#[test]
fn replays_are_held_back_until_the_last_of_several_forks_is_done() {
    before_fork();
    before_fork();
    resume(false);
    let replay = std::thread::spawn(|| drop(ForkBarrier::enter()));
    std::thread::sleep(std::time::Duration::from_millis(50));
    let was_held = !replay.is_finished();
    resume(false);
    replay.join().unwrap();
    assert!(was_held);
}
