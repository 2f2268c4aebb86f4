//! The bytes behind arrays: a pooled block, memory that belongs to someone else, or the GPU's.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Element;
use super::pool::{self, Block};
use crate::backend::cpu::{Address, copy_bytes};
use crate::backend::gpu::Resident;
use crate::error::Result;

/// Every block starts on a cache line, which is also the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

enum Owner {
    Pool(Option<Block>),
    Foreign {
        _keeper: Box<dyn Any + Send + Sync>,
    },
    /// A part of a pooled buffer, which is not written while this holds it.
    Part {
        _whole: Arc<Buffer>,
    },
    Gpu(Box<Resident>),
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
        unsafe { copy_bytes(bytes, Address(buffer.start())) };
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

    /// Some of the bytes of a pooled buffer, with no copy. They are copied before any write.
    pub fn part(whole: &Arc<Self>, bytes: Range<usize>) -> Arc<Self> {
        assert!(!whole.is_foreign());
        let start = NonNull::from(&whole.as_bytes()[bytes.clone()]).cast();
        Arc::new(Self { start, bytes: bytes.len(), owner: Owner::Part { _whole: whole.clone() } })
    }

    /// A buffer on the GPU. Its length is that of the same elements on the host.
    pub fn on_gpu(resident: Resident, bytes: usize) -> Arc<Self> {
        Arc::new(Self { start: NonNull::dangling(), bytes, owner: Owner::Gpu(Box::new(resident)) })
    }

    pub fn collect<T: Element>(elements: impl ExactSizeIterator<Item = T>) -> Result<Arc<Self>> {
        let (len, mut filled) = (elements.len(), 0);
        let buffer = Self::unfilled(len * size_of::<T>())?;
        for element in elements.take(len) {
            // SAFETY: the new buffer is aligned, has room for `len`, and nobody else has it yet.
            unsafe { buffer.start().cast::<T>().add(filled).write(element) };
            filled += 1;
        }
        assert_eq!(filled, len);
        Ok(buffer)
    }

    #[inline]
    pub fn resident(&self) -> Option<&Resident> {
        if let Owner::Gpu(resident) = &self.owner { Some(resident) } else { None }
    }

    /// The address of a buffer on the host. Every access from the CPU comes through here.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        assert!(self.resident().is_none(), "the CPU cannot reach a buffer on the GPU");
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
        !matches!(this.owner, Owner::Foreign { .. } | Owner::Part { .. })
            && Arc::get_mut(this).is_some()
    }

    /// Readies a filled buffer for a write in place, by leaving snapshots with the old memory.
    pub fn unshare(this: &mut Arc<Self>) -> Result<()> {
        if !this.is_foreign() && !Self::is_exclusive(this) {
            *this = match this.resident() {
                Some(resident) => resident.duplicate(this.bytes)?,
                None => Self::copy_of(this.as_bytes())?,
            };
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
