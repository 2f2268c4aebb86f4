//! The GPU backend, on wgpu. Every element takes one 32-bit word there.

mod commands;
mod counters;
#[cfg_attr(not(feature = "gpu"), path = "absent.rs")]
mod driver;
pub(crate) mod eager;
mod info;
mod kernels;
mod link;
mod routine;
mod schedule;
mod settings;
mod shader;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;
mod tuning;

pub(crate) use commands::CommandList;
pub use counters::{Counters, counters};
use driver::Gpu;
pub use info::{Info, Kind, Limits};
pub(crate) use kernels::has_kernel;
pub(crate) use routine::{Memory, Mode, Routine};
pub(crate) use transfer::Resident;
pub use tuning::SIZES as TUNED_SIZES;

use super::Located;
use crate::base::Result;

/// Whether there is an adapter to run on. The first call starts it.
pub fn is_available() -> bool {
    Gpu::get().is_ok()
}

/// The adapter in use, or why there is none.
pub fn info() -> Result<&'static Info> {
    Ok(Gpu::get()?.info())
}

#[cfg(all(feature = "gpu", feature = "internals"))]
pub(crate) fn lose() -> Result<()> {
    Gpu::get().map(Gpu::lose)
}

/// Submits what is queued, and waits until the GPU has done it. It fails if the GPU has dropped
/// work, unless another call has failed for that. It does not start the GPU.
pub fn synchronize() -> Result<()> {
    if Gpu::is_started() { Gpu::get()?.synchronize() } else { Ok(()) }
}
