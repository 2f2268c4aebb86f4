//! Shortcuts: primitives that only the CPU has a kernel for.
//!
//! Each does in one pass what other primitives do in several. For the GPU and for an export, the
//! caller composes it of those, so it needs no shader and no ONNX form.

use crate::base::{Device, Result, ensure};
use crate::ir::{Flushed, Fold, Map, Op, Reduce};
use crate::value::recorder;

/// Whether an op on values of this device may be a shortcut.
pub fn takes_shortcuts(device: Option<Device>) -> bool {
    device != Some(Device::Gpu) && !recorder::is_exporting()
}

impl Op {
    /// Refuses a shortcut on the GPU.
    pub(crate) fn check_shortcut(&self, device: Option<Device>) -> Result<()> {
        let is_shortcut = match self {
            Self::Flip(_) | Self::Resample(_) | Self::Windows(_) => true,
            Self::Reduce(Reduce { fold, .. }) => matches!(fold, Fold::NanSum | Fold::Product),
            Self::Map(map) | Self::Flushed(Flushed(map)) => {
                matches!(map, Map::Log2 | Map::Log10 | Map::NanToNum)
            }
            _ => false,
        };
        ensure!(
            !is_shortcut || device != Some(Device::Gpu),
            Device,
            "{} has no kernel for the GPU; compose it of other ops, or work on the CPU",
            self.primitive().name()
        );
        Ok(())
    }
}
