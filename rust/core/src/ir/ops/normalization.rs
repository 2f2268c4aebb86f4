//! Normalisation over features, over groups of channels, and over a batch.
//!
//! Each op takes the input, then `eps` as one number, and then the weight and the bias that its
//! [`Affine`] names.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Description, Preference, Types, expect_count, expect_floats, expect_number};
use crate::base::{Layout, Result, Shape, Tuple, Type, ensure};
use crate::ir::{Dimension, axes};

/// Which of the scale and the shift follow a normalisation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Affine {
    pub weight: bool,
    pub bias: bool,
}

/// The inputs of a normalisation, as types or as values.
pub(crate) struct NormOperands<'a, T> {
    pub input: &'a T,
    pub eps: &'a T,
    pub weight: Option<&'a T>,
    pub bias: Option<&'a T>,
}

impl Affine {
    pub fn operands<T>(self, inputs: &[T]) -> NormOperands<'_, T> {
        let (weight, bias) = (self.weight.then(|| &inputs[2]), inputs.last().filter(|_| self.bias));
        NormOperands { input: &inputs[0], eps: &inputs[1], weight, bias }
    }

    /// Checks the inputs. `parameter` gives the shape of the weight and the bias from that of the
    /// input, if the op can take that.
    fn check(
        self,
        op: &str,
        inputs: &[Type],
        parameter: impl Fn(&[usize]) -> Option<Shape>,
    ) -> Result<()> {
        expect_count(op, inputs, 2 + usize::from(self.weight) + usize::from(self.bias))?;
        expect_floats(op, inputs)?;
        let NormOperands { input, eps, weight, bias } = self.operands(inputs);
        expect_number(op, "eps", eps)?;
        let fits = |shape: Shape| weight.iter().chain(&bias).all(|it| it.shape == shape);
        ensure!(
            parameter(&input.shape).is_some_and(fits),
            Value,
            "{op}: an input of shape {} does not fit the settings, the weight or the bias",
            Tuple(&input.shape)
        );
        Ok(())
    }
}

fn last_axes(shape: &[usize], count: usize) -> Option<Shape> {
    Some(shape[shape.len().checked_sub(count)?..].into())
}

/// `[C, 1, ..]`, for an input `[N, C, ..]`.
fn per_channel(shape: &[usize]) -> Option<Shape> {
    let (&channels, pixels) = shape.get(1..)?.split_first()?;
    Some([channels].into_iter().chain(pixels.iter().map(|_| 1)).collect())
}

/// Standardises over the last axes, whose shape the weight and the bias have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LayerNorm {
    /// How many axes.
    pub axes: usize,
    pub affine: Affine,
}

impl Description for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        self.affine.check(self.name(), inputs, |shape| last_axes(shape, self.axes))?;
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis + self.axes >= inputs[0].shape.len())
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}

/// Divides by the root mean square over the last axes, whose shape the weight has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RmsNorm {
    /// How many axes.
    pub axes: usize,
    pub affine: Affine,
}

impl Description for RmsNorm {
    fn name(&self) -> &'static str {
        "rms_norm"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        self.affine.check(self.name(), inputs, |shape| last_axes(shape, self.axes))?;
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis + self.axes >= inputs[0].shape.len())
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}

/// The core of [`LayerNorm`] and of [`RmsNorm`], from the input and `eps`. Its residual is each row's
/// `1 / sqrt(variance + eps)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Standardize {
    /// How many of the last axes make a row.
    pub axes: usize,
    /// The mean is taken from each row first.
    pub centres: bool,
}

impl Description for Standardize {
    fn name(&self) -> &'static str {
        "standardize"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let plain = Affine { weight: false, bias: false };
        plain.check(self.name(), inputs, |shape| last_axes(shape, self.axes))?;
        let mut factors = inputs[0].clone();
        factors.shape.iter_mut().rev().take(self.axes).for_each(|extent| *extent = 1);
        Ok(smallvec![inputs[0].clone(), factors])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis + self.axes >= inputs[0].shape.len())
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }

    fn residuals(&self) -> usize {
        1
    }

    fn flops(&self, inputs: &[Type], _: &[Type]) -> usize {
        5 * inputs[0].numel()
    }
}

/// Standardises each group of channels in each row of `[N, C, ..]`. The weight and the bias are
/// `[C, 1, ..]`. Its residuals are the mean and the biased variance of each group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct GroupNorm {
    pub groups: usize,
    pub affine: Affine,
}

impl Description for GroupNorm {
    fn name(&self) -> &'static str {
        "group_norm"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let divides = |shape: &Shape| self.groups > 0 && shape[0].is_multiple_of(self.groups);
        self.affine.check(self.name(), inputs, |shape| per_channel(shape).filter(divides))?;
        let mut statistic = inputs[0].clone();
        statistic.shape[1..].fill(1);
        statistic.shape[1] = self.groups;
        Ok(smallvec![inputs[0].clone(), statistic.clone(), statistic])
    }

    fn residuals(&self) -> usize {
        2
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| axis > 0)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}

/// Standardises each channel of `[N, C, ..]` by its own statistics, and gives the mean and the biased
/// variance too. The weight and the bias are `[C, 1, ..]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct BatchNorm {
    /// Each row has its own statistics, as in instance normalisation.
    pub per_row: bool,
    pub affine: Affine,
}

impl BatchNorm {
    /// Whether the statistics are taken over an axis.
    pub fn covers(self, axis: usize) -> bool {
        axis > 1 || (axis == 0 && !self.per_row)
    }
}

impl Description for BatchNorm {
    fn name(&self) -> &'static str {
        if self.per_row { "instance_norm" } else { "batch_norm" }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        self.affine.check(self.name(), inputs, per_channel)?;
        let extent = |(axis, &extent): (usize, &usize)| if self.covers(axis) { 1 } else { extent };
        let shape: Shape = inputs[0].shape.iter().enumerate().map(extent).collect();
        let statistic = Type::new(inputs[0].dtype, &shape)?;
        Ok(smallvec![inputs[0].clone(), statistic.clone(), statistic])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| self.covers(axis))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}
