//! A bounded pool of aligned blocks, so that eager ops seldom reach the system allocator.
#![allow(unsafe_code)]

use std::alloc;
use std::ptr::NonNull;
use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::ALIGNMENT;
use crate::base::{Error, Result, lock};

/// The most bytes that the pool keeps idle.
const CAPACITY: usize = 256 << 20;
/// Blocks of this size or more ask Linux for huge pages, which stream a quarter faster in a virtual
/// machine. Smaller ones gain little, and the first touch of a huge page can take milliseconds.
#[cfg(target_os = "linux")]
const HUGE_FROM: usize = 16 << 20;
#[cfg(target_os = "linux")]
const HUGE_PAGE: usize = 2 << 20;

/// Counters of the buffer pool, since the process began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Requests that went to the system allocator.
    pub allocations: u64,
    /// Requests that an idle block served.
    pub reuses: u64,
    /// Bytes in idle blocks now.
    pub idle_bytes: usize,
}

/// Reads the counters of the buffer pool.
pub fn pool_stats() -> PoolStats {
    lock(&POOL).stats
}

/// Memory from the system allocator, aligned to [`ALIGNMENT`].
pub(super) struct Block {
    pub start: NonNull<u8>,
    layout: alloc::Layout,
}

// SAFETY: a block owns its memory, which is plain bytes.
unsafe impl Send for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `take` allocated `start` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

struct Pool {
    idle: FxHashMap<usize, Vec<Block>>,
    stats: PoolStats,
}

impl Pool {
    fn clear(&mut self) {
        self.idle.clear();
        self.stats.idle_bytes = 0;
    }
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: FxHashMap::with_hasher(FxBuildHasher),
    stats: PoolStats { allocations: 0, reuses: 0, idle_bytes: 0 },
});

/// Rounds up to one of eight sizes for each doubling, so that near sizes share blocks.
pub(crate) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(ALIGNMENT);
    bytes.next_multiple_of((1 << (bytes.ilog2() - 3)).max(ALIGNMENT))
}

/// A block of at least `bytes` bytes, with unspecified contents.
pub(super) fn take(bytes: usize) -> Result<Block> {
    let size = size_class(bytes);
    let mut pool = lock(&POOL);
    if let Some(block) = pool.idle.get_mut(&size).and_then(Vec::pop) {
        pool.stats.reuses += 1;
        pool.stats.idle_bytes -= size;
        return Ok(block);
    }
    pool.stats.allocations += 1;
    drop(pool);
    let allocate = || {
        let layout = alloc::Layout::from_size_align(size, ALIGNMENT).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        #[cfg(target_os = "linux")]
        if size >= HUGE_FROM {
            // Aligning the block itself would make `malloc` touch a huge page before it.
            let skipped = start.align_offset(HUGE_PAGE);
            let len = (size - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range is the block's own, and advice changes no contents. It may be refused.
            unsafe { libc::madvise(start.as_ptr().add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
        Some(Block { start, layout })
    };
    let block = allocate().or_else(|| {
        free_idle_blocks();
        allocate()
    });
    block.ok_or_else(|| {
        Error::Memory(format!("cannot allocate {bytes} bytes; use a smaller batch or shape"))
    })
}

/// Gives the idle blocks back to the system.
pub(crate) fn free_idle_blocks() {
    lock(&POOL).clear();
}

/// Keeps a block for reuse. A full pool starts afresh, so that sizes no longer in use make way.
pub(super) fn give(block: Block) {
    let size = block.layout.size();
    if size > CAPACITY {
        return;
    }
    let mut pool = lock(&POOL);
    if pool.stats.idle_bytes + size > CAPACITY {
        pool.clear();
    }
    pool.stats.idle_bytes += size;
    pool.idle.entry(size).or_default().push(block);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_memory_stays_within_the_capacity() {
        let blocks: Vec<Block> = (0..5).map(|_| take(CAPACITY / 3).unwrap()).collect();
        for block in blocks {
            give(block);
            assert!(pool_stats().idle_bytes <= CAPACITY);
        }
    }

    #[test]
    fn size_classes_waste_at_most_an_eighth() {
        for bytes in (512..1 << 22).step_by(997) {
            assert!((bytes..=bytes + bytes / 8).contains(&size_class(bytes)));
        }
    }
}
