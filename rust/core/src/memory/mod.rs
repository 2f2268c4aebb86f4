//! Where numbers lie: the allocator, its buffers, and the strided [`Array`] on one of them.
//!
//! Nothing here computes. Whatever copies an array takes a kernel, and is in `backend/arrays.rs`.

mod allocator;
mod array;
mod buffer;
#[cfg(all(test, unix))]
mod guarded;
pub(crate) mod headroom;

pub(crate) use allocator::free_idle_blocks;
#[cfg(feature = "gpu")]
pub(crate) use allocator::size_class;
pub use allocator::{PoolStats, pool_stats};
pub use array::Array;
pub(crate) use buffer::{ALIGNMENT, Buffer, DeviceMemory};
