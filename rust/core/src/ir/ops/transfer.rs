//! Moving a value between devices.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Part, Preference};
use crate::base::{Device, Layout, Result, Type};
use crate::ir::{Description, Dimension, Types, axes};

/// Its input, on another device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Transfer {
    pub to: Device,
}

impl Description for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
