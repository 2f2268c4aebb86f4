//! Softmax and its logarithm.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{Layout, Result, Type, ensure};
use crate::ir::{Description, Dimension, Types, axes, expect_floats};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Description for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        5 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, axis) = (self.name(), self.axis);
        expect_floats(name, inputs)?;
        ensure!(axis < inputs[0].shape.len(), Index, "{name}: there is no dimension {axis}");
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis == self.axis)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Softmax(Self { axis: self.axis + 1, ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
