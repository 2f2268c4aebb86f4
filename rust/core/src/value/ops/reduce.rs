//! The methods and gradient rules of the reductions.

use smallvec::smallvec;

use super::narrowed;
use crate::base::{DType, Dims, Result, Shape, Span, View, ensure};
use crate::ir::{Description, Fold, Map, Op, Reduce};
use crate::value::autodiff::{Backward, is_grad_enabled};
use crate::value::{Data, Differentiable, Gradients, Saves, Value, fused_rule};

impl Differentiable for Reduce {
    fn saves(&self, _needed: &[bool]) -> Saves {
        match self.fold {
            Fold::Sum => Saves::NOTHING,
            Fold::NanSum => Saves::INPUTS,
            _ => Saves::ALL,
        }
    }

    fn guards_saves(&self) -> bool {
        !self.fold.is_arithmetic()
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let input = cx.input_type(0);
        if self.fold == Fold::Sum {
            return cx.each(|_| cx.grad().broadcast_to(&input.shape));
        }
        let x = cx.input(0)?;
        if self.fold == Fold::Product {
            return cx.each(|_| match self.axes(input.shape.len())[..] {
                // With no zero and no overflow, and no tape to keep, a quotient is as good.
                [_] if !is_grad_enabled() && is_all_normal(&cx.output(0)?)? => {
                    let product = cx.output(0)?;
                    let rule = || Ok(smallvec![Some(product.div(&x)?.mul(cx.grad())?)]);
                    Ok(fused_rule(&x, rule)?.remove(0).expect("the rule gives one"))
                }
                [axis] if x.numel() > 0 => {
                    // The tree's partial products can be far larger than the whole.
                    let [grad, x] =
                        [cx.grad(), &x].map(|it| it.cast(narrowed(DType::F64, [it].into_iter())));
                    through_product(&grad?, &x?, axis)?.cast(input.dtype)
                }
                _ => cx.grad().broadcast_to(&input.shape),
            });
        }
        fused_rule(&x, || {
            cx.each(|_| {
                if self.fold == Fold::NanSum {
                    return Map::Ne.of(&[&x, &x])?.select(&x.constant(0.0)?, cx.grad());
                }
                let chosen = Map::Eq.of(&[&x, &cx.output(0)?])?.cast(input.dtype)?;
                let ties = chosen.reduce(Fold::Sum, &self.axes(input.shape.len()), true)?;
                cx.grad().div(&ties)?.mul(&chosen)
            })
        })
    }
}

/// Whether these are floats on the host, none of them zero, subnormal, infinite or NaN.
fn is_all_normal(value: &Value) -> Result<bool> {
    let Data::Concrete(array) = &value.data else { return Ok(false) };
    if array.is_on_gpu() {
        return Ok(false);
    }
    Ok(match array.dtype() {
        DType::F32 => array.to_vec::<f32>()?.into_iter().all(f32::is_normal),
        DType::F64 => array.to_vec::<f64>()?.into_iter().all(f64::is_normal),
        DType::Bool | DType::I64 => false,
    })
}

/// The gradient of `factors`, given that of their product along `axis`.
///
/// Halves are multiplied until one element is left, and the gradient goes back down that tree.
/// Nothing is divided by a factor, so derivatives of any order are exact at zeros too.
fn through_product(grad: &Value, factors: &Value, axis: usize) -> Result<Value> {
    let len = factors.shape()[axis];
    if len == 1 {
        return Ok(grad.clone());
    }
    let part = |value: &Value, start, len| {
        value.view(&View::along(value.shape(), axis, Span::run(start, len)))
    };
    let joined = |mut parts: Vec<Value>| {
        parts.retain(|part| part.shape()[axis] > 0);
        if parts.len() == 1 { Ok(parts.remove(0)) } else { Value::concat(&parts, axis) }
    };
    let (half, odd) = (len / 2, len % 2);
    let [low, high] = [part(factors, 0, half)?, part(factors, half, half)?];
    let pairs = joined(vec![low.mul(&high)?, part(factors, 2 * half, odd)?])?;
    let above = through_product(grad, &pairs, axis)?;
    drop(pairs);
    let shared = part(&above, 0, half)?;
    joined(vec![shared.mul(&high)?, shared.mul(&low)?, part(&above, half, odd)?])
}

impl Value {
    /// Reduces `axes`, which stay with extent 1 if `keep` is set. Bools are summed as integers.
    pub fn reduce(&self, fold: Fold, axes: &[usize], keep: bool) -> Result<Self> {
        let mut op = Reduce { fold, axes: 0 };
        for &axis in axes {
            let name = op.name();
            ensure!(axis < self.rank().max(1), Index, "{name}: there is no dimension {axis}");
            ensure!(!op.covers(axis), Value, "{name}: dimension {axis} is named twice");
            op.axes |= u32::from(axis < self.rank()) << axis;
        }
        let counts = fold == Fold::Sum && self.dtype() == DType::Bool;
        let kept = Op::Reduce(op).value(&[&self.cast(if counts {
            DType::I64
        } else {
            self.dtype()
        })?])?;
        if keep {
            return Ok(kept);
        }
        let others = (0..self.rank()).filter(|&axis| !op.covers(axis));
        let reduced = kept.reshape(&others.map(|axis| self.shape()[axis]).collect::<Shape>())?;
        Ok(Self { stamp: kept.stamp, ..reduced })
    }

    /// The sum of all elements.
    pub fn sum(&self) -> Result<Self> {
        self.reduce(Fold::Sum, &(0..self.rank()).collect::<Dims>(), false)
    }

    /// The mean over `axes`, which stay with extent 1 if `keep` is set.
    pub fn mean(&self, axes: &[usize], keep: bool) -> Result<Self> {
        let dtype = self.dtype();
        ensure!(dtype.is_float(), Type, "mean takes floats, not {dtype}; use float() first");
        let sum = self.reduce(Fold::Sum, axes, keep)?;
        let count: usize = axes.iter().filter_map(|&axis| self.shape().get(axis)).product();
        sum.div(&sum.constant(count as f64)?)
    }

    /// Undoes a broadcast from `shape`, by summing.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let added = self.rank() - shape.len();
        let extent = |axis: usize| axis.checked_sub(added).map_or(1, |axis| shape[axis]);
        let axes: Dims = (0..self.rank()).filter(|&i| self.shape()[i] != extent(i)).collect();
        if axes.is_empty() { self.clone() } else { self.reduce(Fold::Sum, &axes, true)? }
            .reshape(shape)
    }
}
