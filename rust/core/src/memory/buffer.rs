//! The bytes behind arrays: a pooled block, memory that belongs to someone else, or the GPU's.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::allocator::{self, Block};
use crate::base::{Element, Result};

/// Every block starts on a cache line, which is also the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

/// Memory on the GPU. Only its backend knows what is behind the handle.
pub(crate) trait DeviceMemory: Any + Send + Sync {}

enum Owner {
    Pool(Option<Block>),
    Foreign {
        _keeper: Box<dyn Any + Send + Sync>,
    },
    /// A part of a pooled buffer, which is not written while this holds it.
    Part {
        _whole: Arc<Buffer>,
    },
    Gpu(Box<dyn DeviceMemory>),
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
        let block = allocator::take(bytes)?;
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
    pub fn on_gpu(memory: impl DeviceMemory, bytes: usize) -> Arc<Self> {
        Arc::new(Self { start: NonNull::dangling(), bytes, owner: Owner::Gpu(Box::new(memory)) })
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
    pub fn is_on_gpu(&self) -> bool {
        matches!(self.owner, Owner::Gpu(_))
    }

    /// The handle of a buffer on the GPU.
    pub fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        if let Owner::Gpu(memory) = &self.owner { Some(&**memory) } else { None }
    }

    /// The address of a buffer on the host. Every access from the CPU comes through here.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        assert!(!self.is_on_gpu(), "the CPU cannot reach a buffer on the GPU");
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
            allocator::give(block);
        }
    }
}
