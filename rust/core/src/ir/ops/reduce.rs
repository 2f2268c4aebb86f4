//! Reductions over any set of axes.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{DType, Dims, Layout, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, axes, expect_floats};

/// How a reduction combines elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fold {
    /// The sum. Floats are summed in blocks, and the blocks in double precision.
    Sum,
    /// The largest, or NaN if there is one. Ties share the gradient.
    Max,
    /// The smallest, or NaN if there is one. Ties share the gradient.
    Min,
    /// The position of the first largest along one axis; NaN counts as largest.
    ArgMax,
    /// The position of the first smallest along one axis; NaN counts as smallest.
    ArgMin,
    /// The sum of the floats that are not NaN.
    NanSum,
    /// The product along one axis. The CPU multiplies floats in double precision.
    Product,
}

impl Fold {
    /// Whether it has a result for no elements, and refuses bools.
    pub(crate) fn is_arithmetic(self) -> bool {
        matches!(self, Self::Sum | Self::NanSum | Self::Product)
    }
}

/// Reduces the axes in a bit set to extent 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reduce {
    pub fold: Fold,
    #[serde(with = "crate::ir::attributes::axis_list")]
    pub axes: u32,
}

impl Reduce {
    pub fn covers(self, axis: usize) -> bool {
        self.axes >> axis & 1 == 1
    }

    /// The dimensions of an op that gives these axes that `role`.
    pub fn dimensions(self, inputs: &[Type], outputs: &[Type], role: AxisRole) -> Vec<Dimension> {
        let role = |axis| if self.covers(axis) { role } else { AxisRole::Independent };
        axes::aligned(&inputs[0].shape, inputs, outputs, role)
    }

    /// The same axes, behind one more.
    pub fn shifted(self) -> Self {
        Self { axes: self.axes << 1, ..self }
    }

    /// The elements that go into each result.
    pub fn count(self, shape: &[usize]) -> usize {
        (0..shape.len()).filter(|&axis| self.covers(axis)).map(|axis| shape[axis]).product()
    }

    pub fn axes(self, rank: usize) -> Dims {
        (0..rank).filter(|&axis| self.covers(axis)).collect()
    }
}

impl Description for Reduce {
    fn name(&self) -> &'static str {
        match self.fold {
            Fold::Sum => "sum",
            Fold::Max => "amax",
            Fold::Min => "amin",
            Fold::ArgMax => "argmax",
            Fold::ArgMin => "argmin",
            Fold::NanSum => "nansum",
            Fold::Product => "prod",
        }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, mut result) = (self.name(), inputs[0].clone());
        for axis in self.axes(result.shape.len()) {
            ensure!(
                result.shape[axis] > 0 || self.fold.is_arithmetic(),
                Index,
                "{name}: dimension {axis} of shape {} is empty, so there is nothing to choose from",
                Tuple(&inputs[0].shape)
            );
            result.shape[axis] = 1;
        }
        if matches!(self.fold, Fold::ArgMax | Fold::ArgMin | Fold::Product) {
            ensure!(self.axes.count_ones() <= 1, Value, "{name} takes one dimension at a time");
        }
        match self.fold {
            Fold::ArgMax | Fold::ArgMin => result.dtype = DType::I64,
            Fold::NanSum => expect_floats(name, inputs)?,
            fold => {
                ensure!(
                    !fold.is_arithmetic() || result.dtype != DType::Bool,
                    Type,
                    "{name} takes numbers"
                );
            }
        }
        Ok(smallvec![result])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let role = if self.fold == Fold::Sum { AxisRole::Summed } else { AxisRole::Reduced };
        self.dimensions(inputs, outputs, role)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Reduce(self.shifted()))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
