//! Ops in which each element along an axis follows from the one before.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{DType, Layout, Result, Type, ensure};
use crate::ir::{Description, Dimension, Types, axes, expect_floats};

/// How a result `y[i]` follows from `y[i - 1]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Running {
    /// `x[i] + y[i - 1]`.
    Sum,
    /// `x[i] · y[i - 1]`. It is never reversed.
    Product,
    /// `x[i] + links[i] · y[i - 1]`, a linear recurrence. In either direction `links[i]` joins
    /// `i - 1` and `i`, so the reverse is the transpose, and `links[0]` is not read.
    Linked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub running: Running,
    pub axis: usize,
    /// Start from the end.
    pub reverse: bool,
}

impl Description for Scan {
    fn name(&self) -> &'static str {
        match self.running {
            Running::Sum => "cumsum",
            Running::Product => "cumprod",
            Running::Linked => "recurrence",
        }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        inputs.len() * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, input, axis) = (self.name(), &inputs[0], self.axis);
        ensure!(axis < input.shape.len(), Index, "{name}: there is no dimension {axis}");
        ensure!(input.dtype != DType::Bool, Type, "{name} takes numbers");
        if let [_, links] = inputs {
            expect_floats(name, inputs)?;
            ensure!(links == input, Value, "{name}: the links {links} do not fit {input}");
        }
        Ok(smallvec![input.clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis == self.axis)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Scan(Self { axis: self.axis + 1, ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
