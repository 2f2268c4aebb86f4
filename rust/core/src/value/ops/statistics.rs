//! The methods and gradient rules of norms and variances.

use smallvec::smallvec;

use crate::base::{Dims, Result, ensure};
use crate::ir::{Fold, Map, Norm, Op, Order, Reduce, Variance};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Order {
    /// The derivative of a `norm` by each of its elements `x`, before any ties share it. It is 0 at
    /// an element that is 0. Where the norm is 0 it is only finite, and the caller masks it.
    pub(crate) fn slopes(self, x: &Value, norm: &Value) -> Result<Value> {
        let (sign, size) = (|| Map::Sign.of(&[x]), || Map::Abs.of(&[x]));
        match self {
            Self::Zero => Value::zeros(&x.ty()),
            Self::One => sign(),
            Self::Two => x.div(&one_for_zero(norm)?),
            Self::Largest | Self::Smallest => Map::Eq.of(&[&size()?, norm])?.mul(&sign()?),
            Self::Other(_) => {
                let (p, norm) = (self.p(), one_for_zero(norm)?);
                let (size, power) = (is_zero(x)?.select(&norm, &size()?)?, x.constant(p - 1.0)?);
                // Only for these orders does a ratio that underflows have a power that counts.
                let ratio = match 0.0 < p && p < 1.0 {
                    true => size.pow(&power)?.div(&norm.pow(&power)?)?,
                    false => size.div(&norm)?.pow(&power)?,
                };
                ratio.mul(&sign()?)
            }
        }
    }
}

fn is_zero(value: &Value) -> Result<Value> {
    Map::Eq.of(&[value, &value.constant(0.0)?])
}

/// A divisor that keeps all derivatives finite.
pub(crate) fn one_for_zero(value: &Value) -> Result<Value> {
    is_zero(value)?.select(&value.constant(1.0)?, value)
}

/// `value`, and 0 where `norm` is 0.
pub(crate) fn unless_zero(norm: &Value, value: &Value) -> Result<Value> {
    is_zero(norm)?.select(&value.constant(0.0)?, value)
}

/// The sum over `axes`, which says which axes an op reduces.
fn sum_over(op: &str, axes: &[usize], rank: usize) -> Result<Reduce> {
    let mut sum = Reduce { fold: Fold::Sum, axes: 0 };
    for &axis in axes {
        ensure!(axis < rank.max(1), Index, "{op}: there is no dimension {axis}");
        ensure!(!sum.covers(axis), Value, "{op}: dimension {axis} is named twice");
        sum.axes |= u32::from(axis < rank) << axis;
    }
    Ok(sum)
}

impl Differentiable for Norm {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::ALL
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (x, norm) = (cx.input(0)?, cx.output(0)?);
        let (slopes, mut grad) = (self.order.slopes(&x, &norm)?, unless_zero(&norm, cx.grad())?);
        if self.is_extreme() {
            let axes: Dims = (0..x.rank()).filter(|&axis| self.over.covers(axis)).collect();
            grad = grad.div(&one_for_zero(&slopes.norm(1.0, &axes)?.detach())?)?;
        }
        cx.each(|_| slopes.mul(&grad))
    }
}

impl Differentiable for Variance {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::ALL
    }

    fn guards_saves(&self) -> bool {
        false
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let x = cx.input(0)?;
        let count = self.over.count(x.shape());
        let through_dispersion = |grad: &Value| {
            // After a write through `.data`, the saved mean is no longer that of `x`.
            let outputs = match x.stamp.as_ref().is_none_or(|stamp| stamp.is_untouched()) {
                true => smallvec![cx.output(0)?, cx.output(1)?],
                false => Op::Variance(*self).apply(&[&x])?,
            };
            let (centred, dispersion) = (x.sub(&outputs[1])?, outputs[0].clone());
            let share = grad.div(&x.constant(self.divisor(count))?)?;
            match self.root {
                true => centred
                    .div(&one_for_zero(&dispersion)?)?
                    .mul(&unless_zero(&dispersion, &share)?),
                false => centred.mul(&share.scale(2.0)?),
            }
        };
        let through_mean =
            |grad: &Value| grad.div(&x.constant(count as f64)?)?.broadcast_to(x.shape());
        cx.each(|_| match (cx.grad_of(0), cx.grad_of(1)) {
            (Some(dispersion), Some(mean)) => {
                through_dispersion(dispersion)?.add(&through_mean(mean)?)
            }
            (None, Some(mean)) => through_mean(mean),
            _ => through_dispersion(cx.grad()),
        })
    }
}

impl Value {
    /// The `p`-norm over `axes`, which stay with extent 1. Its gradient is 0 at zero.
    pub fn norm(&self, p: f64, axes: &[usize]) -> Result<Self> {
        let (order, over) = (Order::new("norm", p)?, sum_over("norm", axes, self.rank())?);
        Op::Norm(Norm { order, over }).value(&[self])
    }

    /// The variance over `axes`, or its `root`, and the mean. The axes stay with extent 1, and the
    /// divisor is the count less `correction`.
    pub fn variance(&self, axes: &[usize], correction: f64, root: bool) -> Result<[Self; 2]> {
        let (over, correction) = (sum_over("var", axes, self.rank())?, correction.into());
        let outputs = Op::Variance(Variance { over, correction, root }).apply(&[self])?;
        Ok([outputs[0].clone(), outputs[1].clone()])
    }
}
