//! Where tensors live.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A place for tensors.
///
/// Data that was never given one, such as a bare number or a plain [`crate::Array`], has `None` for
/// its device. It lies in the CPU's memory, and goes to the device of whatever it is combined with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Device {
    /// The CPU.
    #[default]
    Cpu,
    /// The adapter that [`crate::gpu::info`] describes.
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}
