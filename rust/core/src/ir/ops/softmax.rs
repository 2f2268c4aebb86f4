//! Softmax and its logarithm.

use smallvec::smallvec;

use crate::base::{Result, Type, ensure};
use crate::ir::{Primitive, Types, expect_floats};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Primitive for Softmax {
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
}
