//! Kernels, by the device that runs them. They know ops and layouts, and nothing of graphs.

mod arrays;
pub mod cpu;
pub(crate) mod eager;
// Without the feature nothing after `Gpu::get` can run, and the compiler sees that.
#[cfg_attr(not(feature = "gpu"), allow(unused, clippy::drop_non_drop))]
pub mod gpu;
mod operand;
pub mod profile;

pub(crate) use operand::Operand;

use crate::base::sync;

/// The elements from which fusing eager ops pays for its graph. Measured on the three passes of
/// `leaky_relu`, on a Zen 3.
pub const FUSED_FROM: usize = 1 << 17;

/// Lets replays go on. In the child it also forgets the worker threads, which `fork` does not copy.
pub fn after_fork(in_child: bool) {
    if in_child {
        cpu::threads::forget_workers();
    }
    sync::resume(in_child);
}
