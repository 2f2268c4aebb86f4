//! Kernels, by the device that runs them. They know ops and layouts, and nothing of graphs.

pub mod cpu;
pub(crate) mod eager;
pub mod gpu;
mod interface;

pub use interface::{Backend, default_backend};
