//! The bytes behind arrays: a pooled block, or memory that belongs to someone else.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use super::pool::{self, Block};
use crate::error::Result;

/// Every block starts on a cache line, which is also the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

enum Owner {
    Pool(Option<Block>),
    Foreign {
        _keeper: Box<dyn Any + Send + Sync>,
    },
    #[cfg(all(test, unix))]
    Guarded {
        _pages: super::guarded::Guarded,
    },
}

impl Owner {
    fn allocate(bytes: usize) -> Result<(NonNull<u8>, Self)> {
        #[cfg(all(test, unix))]
        if bytes < 1 << 30 {
            let pages = super::guarded::Guarded::new(bytes);
            return Ok((pages.start, Self::Guarded { _pages: pages }));
        }
        let block = pool::take(bytes)?;
        Ok((block.start, Self::Pool(Some(block))))
    }
}

/// Bytes shared through an `Arc`. A pooled buffer is written only while the `Arc` is unique, which
/// makes every clone a snapshot. A foreign one is written in place, so snapshots must copy it.
pub(crate) struct Buffer {
    start: NonNull<u8>,
    bytes: usize,
    owner: Owner,
}

// SAFETY: the memory is plain bytes that `owner` keeps alive, and writers follow the rule above.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer that the caller must fill before anything reads it.
    pub fn unfilled(bytes: usize) -> Result<Arc<Self>> {
        let (start, owner) = Owner::allocate(bytes)?;
        if cfg!(debug_assertions) {
            // SAFETY: the block has this many bytes. As floats they are NaN, which tests notice.
            unsafe { start.write_bytes(0xff, bytes) };
        }
        Ok(Arc::new(Self { start, bytes, owner }))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Arc<Self>> {
        let buffer = Self::unfilled(bytes.len())?;
        // SAFETY: the new buffer has this length, and nobody else has it yet.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(buffer.start(), bytes.len()) };
        Ok(buffer)
    }

    /// # Safety
    /// `start` must be valid for reads and writes of `bytes` bytes while `keeper` lives.
    pub unsafe fn foreign(
        start: NonNull<u8>,
        bytes: usize,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        Arc::new(Self { start, bytes, owner: Owner::Foreign { _keeper: keeper } })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign { .. })
    }

    /// The contents of a filled buffer.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: the memory lives as long as `self`, and is not written while it is shared.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes) }
    }

    /// Whether a write would be seen through no other handle.
    pub fn is_exclusive(this: &mut Arc<Self>) -> bool {
        !this.is_foreign() && Arc::get_mut(this).is_some()
    }

    /// Readies a filled buffer for a write in place, by leaving snapshots with the old memory.
    pub fn unshare(this: &mut Arc<Self>) -> Result<()> {
        if !this.is_foreign() && !Self::is_exclusive(this) {
            *this = Self::copy_of(this.as_bytes())?;
        }
        Ok(())
    }

    /// Replaces the contents of a storage's buffer, and leaves a spare of the same size in `new`.
    pub fn exchange(this: &mut Arc<Self>, new: &mut Arc<Self>) {
        assert_eq!(this.bytes, new.bytes);
        if this.is_foreign() {
            // SAFETY: the lengths are equal, and foreign memory is writable.
            unsafe { new.start().copy_to(this.start(), this.bytes) };
        } else {
            std::mem::swap(this, new);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Pool(block) = &mut self.owner
            && let Some(block) = block.take()
        {
            pool::give(block);
        }
    }
}
