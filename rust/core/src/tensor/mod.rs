//! Data, in three levels: an [`Array`] is memory with a layout, a [`Value`] is an immutable and
//! differentiable result, and a [`Tensor`] is the mutable handle that users hold.

mod aliases;
mod array;
mod buffer;
mod device;
mod dtype;
mod gradient;
#[cfg(all(test, unix))]
mod guarded;
mod handle;
mod history;
mod hooks;
mod indexed;
mod layout;
mod overwrite;
mod pool;
mod positions;
mod shape;
mod stamp;
mod storage;
mod value;
mod write;

pub use array::Array;
pub(crate) use buffer::{ALIGNMENT, Buffer};
pub use device::Device;
pub(crate) use dtype::with_element;
pub use dtype::{DType, Element, Scalar};
pub(crate) use gradient::{GradSlot, accumulate};
pub use handle::Tensor;
pub(crate) use handle::WeakTensor;
pub(crate) use history::{Derived, History, Tracking};
pub use hooks::HookHandle;
pub(crate) use layout::Layout;
pub(crate) use pool::free_idle_blocks;
#[cfg(feature = "gpu")]
pub(crate) use pool::size_class;
pub use pool::{PoolStats, pool_stats};
pub use shape::{Dims, MAX_ELEMENTS, MAX_RANK, Shape, Type, resolve_axis};
pub(crate) use shape::{Tuple, broadcast_shapes};
pub(crate) use stamp::{Counter, Stamp, Watch};
pub(crate) use storage::{Content, Storage, Uses};
pub(crate) use value::Data;
pub use value::Value;
