//! Turning a lack of memory into an error, where Rust's collections would abort the process.
//!
//! Graphs, tapes and plans are many blocks and growing tables, and none of those can fail. So the
//! allocator holds a reserve, which it never touches and which therefore takes only address space.
//! When the system refuses a block, it frees the reserve and asks again. The work then goes on to its
//! next [`check`], at each op, node or replay, which fails unless the reserve can be had again.
//!
//! The reserve must last from one check to the next. In between, code doubles a table or builds one
//! over a graph or a tape, which takes less than those hold. So the reserve grows with all that is
//! allocated, apart from the numbers of tensors, whose pool reports its own failures.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::{ALIGNMENT, free_idle_blocks};
use crate::base::{Result, bail};

/// Smaller blocks are not counted, which spares most allocations an atomic addition. Every table
/// and every entry of a tape is larger.
const COUNTED_FROM: usize = 256;
/// The part of the reserve that does not grow. It is freed last, and serves small blocks.
const FIXED_BYTES: usize = 4 << 20;
/// What must be free beside the reserve, for the caller's language: Python takes 1 MiB at a time.
const MARGIN_BYTES: usize = 2 << 20;
/// The growth after which a check looks again.
const STEP_BYTES: usize = 256 << 10;
/// Larger blocks with the alignment of tensors are the pool's, and get none of the reserve.
const SMALL_TENSOR_BYTES: usize = 64 << 10;

/// The bytes of the counted blocks.
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// While `LIVE` is from the first to below the second, a check has nothing to do.
static FLOOR: AtomicUsize = AtomicUsize::new(0);
static CEILING: AtomicUsize = AtomicUsize::new(NOT_STARTED);
const NOT_STARTED: usize = usize::MAX;

static GROWING: Reserve = Reserve::new();
static FIXED: Reserve = Reserve::new();

/// A block that is held only to be freed.
struct Reserve {
    /// Null, or a block whose first word is its size. Whoever swaps it out owns it.
    block: AtomicPtr<usize>,
    bytes: AtomicUsize,
}

impl Reserve {
    const fn new() -> Self {
        Self { block: AtomicPtr::new(null_mut()), bytes: AtomicUsize::new(0) }
    }

    fn layout(bytes: usize) -> Option<Layout> {
        Layout::array::<usize>(bytes.div_ceil(size_of::<usize>()).max(1)).ok()
    }

    /// Holds a new block of this size instead of the old one, if the system grants it.
    fn hold(&self, bytes: usize) -> bool {
        self.release();
        // SAFETY: the size is not zero.
        let block: *mut usize =
            Self::layout(bytes).map_or(null_mut(), |it| unsafe { System.alloc(it) }.cast());
        if !block.is_null() {
            // SAFETY: the block is new, and aligned for the word. The compiler may not assume that
            // an allocation succeeds if it is written so.
            unsafe { std::ptr::write_volatile(block, bytes) };
            self.replace(block, bytes);
        }
        !block.is_null()
    }

    fn release(&self) {
        self.replace(null_mut(), 0);
    }

    fn replace(&self, block: *mut usize, bytes: usize) {
        self.bytes.store(bytes, Relaxed);
        let old = self.block.swap(block, AcqRel);
        // SAFETY: `hold` allocated it, with the layout of the size that it starts with.
        unsafe {
            if let Some(layout) = old.as_ref().and_then(|&bytes| Self::layout(bytes)) {
                System.dealloc(old.cast(), layout);
            }
        }
    }
}

/// The system's allocator, with a reserve. As the `#[global_allocator]`, and once it is
/// [started](Self::start), it makes a trace, a compile or a tape that runs out of memory give
/// [`Error::Memory`](crate::Error::Memory).
pub struct ReservingAllocator;

impl ReservingAllocator {
    /// Sets the reserve aside.
    pub fn start() -> Result<()> {
        renew()
    }
}

#[inline(always)]
fn counted(layout: Layout, bytes: usize) -> usize {
    if bytes >= COUNTED_FROM && layout.align() < ALIGNMENT { bytes } else { 0 }
}

/// Gets a block of `bytes` bytes from `attempt`, in place of one that counted for `old` bytes.
#[inline(always)]
fn obtain(layout: Layout, [old, bytes]: [usize; 2], attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let mut block = attempt();
    if block.is_null() && (layout.align() < ALIGNMENT || bytes <= SMALL_TENSOR_BYTES) {
        block = rescue(&attempt);
    }
    let change = counted(layout, bytes).wrapping_sub(old);
    if change != 0 && !block.is_null() {
        LIVE.fetch_add(change, Relaxed);
    }
    block
}

#[cold]
fn rescue(attempt: &dyn Fn() -> *mut u8) -> *mut u8 {
    let retry = |reserve: &Reserve| {
        reserve.release();
        CEILING.store(0, Relaxed);
        Some(attempt()).filter(|block| !block.is_null())
    };
    retry(&GROWING).or_else(|| retry(&FIXED)).unwrap_or(null_mut())
}

// SAFETY: every block is the system's, and a failed attempt changes nothing, so it can be repeated.
unsafe impl GlobalAlloc for ReservingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        obtain(layout, [0, layout.size()], || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        obtain(layout, [0, layout.size()], || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        let old = counted(layout, layout.size());
        // SAFETY: the caller's contract.
        obtain(layout, [old, bytes], || unsafe { System.realloc(block, layout, bytes) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if counted(layout, layout.size()) > 0 {
            LIVE.fetch_sub(layout.size(), Relaxed);
        }
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Fails if memory is too short to go on to the next check.
#[inline]
pub(crate) fn check() -> Result<()> {
    let is_calm = (FLOOR.load(Relaxed)..CEILING.load(Relaxed)).contains(&LIVE.load(Relaxed));
    if is_calm { Ok(()) } else { renew() }
}

/// As [`check`], but it also notices what others have taken since the last one.
pub(crate) fn check_afresh() -> Result<()> {
    if CEILING.load(Relaxed) == NOT_STARTED { Ok(()) } else { renew() }
}

/// Fits the reserve to what is allocated now.
#[cold]
fn renew() -> Result<()> {
    let ceiling = LIVE.load(Relaxed) + STEP_BYTES;
    // It is set first, so that a rescue on another thread has the last word.
    CEILING.store(ceiling, Relaxed);
    let fit = || {
        let suits = (ceiling..4 * ceiling).contains(&GROWING.bytes.load(Relaxed));
        (FIXED.bytes.load(Relaxed) > 0 || FIXED.hold(FIXED_BYTES))
            && (suits || GROWING.hold(ceiling + ceiling / 4))
            && is_free(MARGIN_BYTES)
    };
    let fits = fit() || {
        GROWING.release();
        free_idle_blocks();
        fit()
    };
    if !fits {
        // The error needs room on its way up.
        GROWING.release();
        CEILING.store(0, Relaxed);
        bail!(
            Memory,
            "out of memory, with {} MiB in graphs, plans and tapes; compile the body of a long loop \
             and loop outside it, detach() what needs no gradient, or drop what is no longer needed",
            ceiling >> 20
        );
    }
    // A tape that comes and goes with each step should not move a small reserve each time.
    FLOOR.store((GROWING.bytes.load(Relaxed) / 4).saturating_sub(FIXED_BYTES), Relaxed);
    Ok(())
}

fn is_free(bytes: usize) -> bool {
    let probe = Reserve::new();
    let is_free = probe.hold(bytes);
    probe.release();
    is_free
}

/// Whether a thread with a stack of this size can start. The C library aborts if it has room for the
/// stack and not for the thread's first allocations, which cannot use the heap of another thread.
pub(crate) fn has_room_for_thread(stack_bytes: usize) -> bool {
    let bytes = stack_bytes + MARGIN_BYTES;
    #[cfg(unix)]
    // SAFETY: the mapping is new, and nothing uses it.
    unsafe {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        let start = libc::mmap(null_mut(), bytes, access, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
    #[cfg(not(unix))]
    is_free(bytes)
}
