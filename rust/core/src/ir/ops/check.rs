//! Checks of data, which stop a step before it has changed anything.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Part, Preference};
use crate::base::{DType, Error, Layout, Result, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Shared, Types, axes, expect_floats};

/// Fails unless every input is finite. With `norm`, their joint sum of squares must be finite too.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CheckFinite {
    /// What to call each input in the error.
    pub names: Shared<String>,
    pub norm: bool,
}

impl CheckFinite {
    /// The error for an input that is not finite.
    pub fn refusal(&self, input: usize) -> Error {
        Error::NonFinite(format!(
            "{} is NaN or infinite; check the batch for such values, or lower the learning rate",
            self.names[input]
        ))
    }

    /// Checks the joint sum of squares, given the largest number of the inputs' dtype.
    pub fn check_norm(&self, squares: f64, limit: f64) -> Result<()> {
        ensure!(
            !self.norm || squares <= limit,
            NonFinite,
            "the squared norm of the gradients overflows; scale the data, or lower the learning rate"
        );
        Ok(())
    }
}

impl Description for CheckFinite {
    fn name(&self) -> &'static str {
        "check_finite"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        2 * inputs.iter().map(Type::numel).sum::<usize>()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        inputs.chunks(1).try_for_each(|input| expect_floats("check_finite", input))?;
        Ok(Types::new())
    }

    fn axis_roles(&self, _: &[Type], _: &[Type]) -> Vec<Dimension> {
        // Its inputs have nothing to do with each other.
        Vec::new()
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }

    fn can_fail(&self) -> bool {
        true
    }
}

/// Gives its integer input, with a negative index counted from the end if `wraps`, and fails if one
/// lies outside `0..extent`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CheckIndex {
    /// The op to name in the error.
    pub user: Arc<str>,
    pub extent: usize,
    pub wraps: bool,
}

impl CheckIndex {
    /// The indices that it accepts.
    pub fn range(&self) -> Range<i64> {
        (if self.wraps { -(self.extent as i64) } else { 0 })..self.extent as i64
    }

    pub fn refusal(&self, index: i64) -> Error {
        let (Self { user, extent, .. }, Range { start, end }) = (self, self.range());
        Error::Index(format!(
            "{user}: index {index} is out of range for size {extent}; expected {start} to {}",
            end - 1
        ))
    }
}

impl Description for CheckIndex {
    fn name(&self) -> &'static str {
        "check_index"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (user, dtype) = (&self.user, inputs[0].dtype);
        ensure!(
            dtype == DType::I64,
            Type,
            "{user}: indices must be integers, not {dtype}; use long()"
        );
        Ok(inputs.iter().cloned().collect())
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

    fn can_fail(&self) -> bool {
        true
    }
}

/// Fails with a message unless every element of its bool input is true.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Require {
    pub message: Arc<str>,
    /// The refusal is an [`Error::LinAlg`], and not an [`Error::Value`].
    #[serde(default)]
    pub is_linalg: bool,
}

impl Require {
    pub fn refusal(&self) -> Error {
        (if self.is_linalg { Error::LinAlg } else { Error::Value })(self.message.to_string())
    }
}

impl Description for Require {
    fn name(&self) -> &'static str {
        "require"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        ensure!(inputs[0].dtype == DType::Bool, Type, "a requirement is bool, not {}", inputs[0]);
        Ok(Types::new())
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        axes::aligned(&inputs[0].shape, inputs, &[], |_| AxisRole::Reduced)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }

    fn can_fail(&self) -> bool {
        true
    }
}
