//! Kernels, by the device that runs them. They know ops and layouts, and nothing of graphs.

pub mod cpu;
pub(crate) mod eager;
// Without the feature nothing after `Gpu::get` can run, and the compiler sees that.
#[cfg_attr(not(feature = "gpu"), allow(unused, clippy::drop_non_drop))]
pub mod gpu;
mod interface;
mod operand;

pub use interface::{Backend, default_backend};
pub(crate) use operand::Operand;
