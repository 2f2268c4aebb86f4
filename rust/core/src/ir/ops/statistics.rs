//! Norms and variances. They are primitives because a sum of powers overflows long before its root
//! does, and because deviations from a rounded mean are not zero where all elements are equal.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{Layout, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Float, Reduce, Types, expect_floats};

/// The `p` of a norm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub(crate) enum Order {
    /// The count of elements that are not zero.
    Zero,
    One,
    Two,
    /// Infinity.
    Largest,
    /// Minus infinity.
    Smallest,
    Other(Float),
}

impl From<f64> for Order {
    fn from(p: f64) -> Self {
        match p {
            0.0 => Self::Zero,
            1.0 => Self::One,
            2.0 => Self::Two,
            f64::INFINITY => Self::Largest,
            f64::NEG_INFINITY => Self::Smallest,
            _ => Self::Other(p.into()),
        }
    }
}

impl From<Order> for f64 {
    fn from(order: Order) -> Self {
        order.p()
    }
}

impl Order {
    pub(crate) fn new(op: &str, p: f64) -> Result<Self> {
        ensure!(!p.is_nan(), Value, "{op}: p must be a number, not nan");
        Ok(p.into())
    }

    #[inline(always)]
    pub fn p(self) -> f64 {
        match self {
            Self::Zero => 0.0,
            Self::One => 1.0,
            Self::Two => 2.0,
            Self::Largest => f64::INFINITY,
            Self::Smallest => f64::NEG_INFINITY,
            Self::Other(p) => p.into(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Norm {
    pub order: Order,
    pub over: Reduce,
}

impl Norm {
    pub fn is_extreme(self) -> bool {
        matches!(self.order, Order::Largest | Order::Smallest)
    }
}

impl Description for Norm {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        2 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("norm", inputs)?;
        ensure!(
            !self.is_extreme() || self.over.count(&inputs[0].shape) > 0,
            Index,
            "norm: a dimension of shape {} is empty, so there is nothing to choose from",
            Tuple(&inputs[0].shape)
        );
        self.over.infer(inputs)
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        self.over.dimensions(inputs, outputs, AxisRole::Reduced)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Norm(Self { over: self.over.shifted(), ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

/// Gives the variance, or its root, and then the mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Variance {
    pub over: Reduce,
    /// What is taken from the count.
    pub correction: Float,
    pub root: bool,
}

impl Variance {
    /// What divides the sum of `count` squares.
    pub fn divisor(self, count: usize) -> f64 {
        (count as f64 - f64::from(self.correction)).max(0.0)
    }
}

impl Description for Variance {
    fn name(&self) -> &'static str {
        if self.root { "std" } else { "var" }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        5 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats(self.name(), inputs)?;
        let result = self.over.infer(inputs)?.swap_remove(0);
        Ok(smallvec![result.clone(), result])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        self.over.dimensions(inputs, outputs, AxisRole::Reduced)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Variance(Self { over: self.over.shifted(), ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
