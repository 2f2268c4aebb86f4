//! Moving values between devices, and the rule for the device on which an op runs.

use smallvec::smallvec;

use crate::base::{Device, Result, Type};
use crate::ir::{Primitive, Types};

/// Its input, on another device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Transfer {
    pub to: Device,
}

impl Primitive for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![inputs[0].clone()])
    }
}
