//! Memory for the crate's own tests, with an inaccessible page on each side. A kernel that reads or
//! writes one byte past the end that touches its page stops the test run.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A multiple of the page size of every platform that the tests run on.
const PAGE: usize = 64 << 10;

pub(super) struct Guarded {
    pub start: NonNull<u8>,
    mapping: *mut libc::c_void,
    len: usize,
}

// SAFETY: it owns its mapping, which is plain bytes.
unsafe impl Send for Guarded {}
// SAFETY: as for `Send`.
unsafe impl Sync for Guarded {}

impl Guarded {
    /// Two buffers in three end at their guard, and the third starts at its own. An end is aligned
    /// only for its elements, which is all that a kernel may assume.
    pub fn new(bytes: usize) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let usable = bytes.next_multiple_of(PAGE);
        let (len, flags) = (usable + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let slack = if COUNT.fetch_add(1, Relaxed).is_multiple_of(3) { 0 } else { usable - bytes };
        // SAFETY: it makes a new mapping, and opens the pages between the first and the last.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let inner = mapping.byte_add(PAGE);
            assert!(
                usable == 0
                    || libc::mprotect(inner, usable, libc::PROT_READ | libc::PROT_WRITE) == 0
            );
            Self { start: NonNull::new_unchecked(inner.byte_add(slack).cast()), mapping, len }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its buffer is gone.
        unsafe { libc::munmap(self.mapping, self.len) };
    }
}

#[test]
fn the_byte_after_a_buffer_is_inaccessible() {
    let ends_at_guard = |memory: &Guarded| (memory.start.addr().get() + 12).is_multiple_of(PAGE);
    let memory = std::iter::repeat_with(|| Guarded::new(12)).find(ends_at_guard).unwrap();
    let mut pipe = [0; 2];
    // SAFETY: the system checks the memory that `write` is given, and reports a fault as an error.
    let [inside, past] = unsafe {
        libc::pipe(pipe.as_mut_ptr());
        [11, 12].map(|at| libc::write(pipe[1], memory.start.as_ptr().add(at).cast(), 1))
    };
    assert_eq!([inside, past], [1, -1]);
}
