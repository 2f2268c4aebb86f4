//! Kernels, by the device that runs them. They know ops and layouts, and nothing of graphs.

mod arrays;
pub mod cpu;
pub(crate) mod eager;
// Without the feature nothing after `Gpu::get` can run, and the compiler sees that.
#[cfg_attr(not(feature = "gpu"), allow(unused, clippy::drop_non_drop))]
pub mod gpu;
mod operand;
pub mod profile;

pub(crate) use operand::{Located, Operand, last_uses};

use crate::base::{Device, Error, sync};
use crate::ir::{Composite, Op};

/// The elements from which fusing eager ops pays for its graph. Measured on the three passes of
/// `leaky_relu`, on a Zen 3.
pub const FUSED_FROM: usize = 1 << 17;

/// Whether a device runs a composite as it is. If not, it runs the decomposition.
pub(crate) fn has_kernel(composite: &Composite, device: Device) -> bool {
    match device {
        Device::Cpu => cpu::has_kernel(composite),
        Device::Gpu => gpu::has_kernel(composite),
    }
}

/// The error for an op that should have become a layout, a transfer or a decomposition by now.
fn no_kernel(op: &Op, device: Device) -> Error {
    Error::Device(format!("{} has no kernel for the {device}", op.description().name()))
}

/// Lets replays go on. In the child it also forgets the worker threads, which `fork` does not copy.
pub fn after_fork(in_child: bool) {
    if in_child {
        cpu::threads::forget_workers();
    }
    sync::resume(in_child);
}

/// Whether a plan runs a composite as one instruction.
pub(crate) fn plans_keep(composite: &Composite, device: Device) -> bool {
    has_kernel(composite, device) && (device == Device::Gpu || !cpu::is_best_decomposed(composite))
}
