//! The decompositions of the normalisations.
//!
//! Each squares its input after centring it, which keeps the variance accurate when the mean is large.

use crate::base::{Device, Dims, Result};
use crate::ir::{BatchNorm, GroupNorm, LayerNorm, Map, NormOperands, Op, RmsNorm, Standardize};
use crate::value::{Decomposition, Value, Values};

/// `1 / sqrt(variance + eps)`.
fn inverse_deviation(variance: &Value, eps: &Value) -> Result<Value> {
    variance.constant(1.0)?.div(&Map::Sqrt.of(&[&variance.add(eps)?])?)
}

fn scaled(value: Value, weight: Option<&&Value>) -> Result<Value> {
    weight.map_or(Ok(value.clone()), |weight| value.mul(weight))
}

fn shifted(value: Value, bias: Option<&&Value>) -> Result<Value> {
    bias.map_or(Ok(value.clone()), |bias| value.add(bias))
}

fn standardized(op: Standardize, operands: NormOperands<'_, &Value>) -> Result<Values> {
    let rows = Op::from(op).value(&[operands.input, operands.eps])?;
    Ok([shifted(scaled(rows, operands.weight)?, operands.bias)?].into())
}

fn last_axes(value: &Value, count: usize) -> Dims {
    (value.rank() - count..value.rank()).collect()
}

impl Decomposition for Standardize {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let (x, eps, axes) = (inputs[0], inputs[1], last_axes(inputs[0], self.axes));
        let x = if self.centres { x.sub(&x.mean(&axes, true)?)? } else { x.clone() };
        Ok([x.mul(&inverse_deviation(&x.square()?.mean(&axes, true)?, eps)?)?].into())
    }
}

impl Decomposition for LayerNorm {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        standardized(Standardize { axes: self.axes, centres: true }, self.affine.operands(inputs))
    }
}

impl Decomposition for RmsNorm {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        standardized(Standardize { axes: self.axes, centres: false }, self.affine.operands(inputs))
    }
}

impl Decomposition for GroupNorm {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let NormOperands { input: x, eps, weight, bias } = self.affine.operands(inputs);
        let ([rows, channels], pixels) =
            ([0, 1].map(|axis| x.shape()[axis]), last_axes(x, x.rank() - 2));
        let grouped = [rows, self.groups, channels / self.groups];
        let per_channel = [&[rows, channels][..], &vec![1; pixels.len()]].concat();
        // Gives each channel its group's mean. Passes over whole pixels suit channels-last data.
        let group_mean = |values: &Value| {
            let means =
                if pixels.is_empty() { values.clone() } else { values.mean(&pixels, false)? };
            means.reshape(&grouped)?.mean(&[2], true)?.broadcast_to(&grouped)?.reshape(&per_channel)
        };
        let centred = x.sub(&group_mean(x)?)?;
        let factors = scaled(inverse_deviation(&group_mean(&centred.square()?)?, eps)?, weight)?;
        Ok([shifted(centred.mul(&factors)?, bias)?].into())
    }
}

impl Decomposition for BatchNorm {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let NormOperands { input: x, eps, weight, bias } = self.affine.operands(inputs);
        let axes: Dims = (0..x.rank()).filter(|&axis| self.covers(axis)).collect();
        let mean = x.mean(&axes, true)?;
        // The drift is zero, but carries every derivative of the mean. Folded into the bias, it spares
        // the backward pass a second round of sums over the whole batch.
        let (centred, drift) = (x.sub(&mean.detach())?, mean.sub(&mean.detach())?);
        let variance = centred.square()?.mean(&axes, true)?.sub(&drift.square()?)?;
        let scale = scaled(inverse_deviation(&variance, eps)?, weight)?;
        let output = centred.mul(&scale)?.add(&shifted(drift.mul(&scale.neg()?)?, bias)?)?;
        Ok([output, mean, variance].into_iter().collect())
    }
}
