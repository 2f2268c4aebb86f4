//! The methods and gradient rules of pairwise distances.

use super::{narrowed, one_for_zero, promote, unless_zero};
use crate::base::{Result, broadcast_shapes};
use crate::ir::{Distances, DistancesBackward, Fold, Op, Order, misfit};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for Distances {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::ALL
    }

    fn guards_saves(&self) -> bool {
        false
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (a, b, grad, distances) = (cx.input(0)?, cx.input(1)?, cx.grad(), cx.output(0)?);
        let p = self.order.p();
        cx.each(|input| match input {
            0 => a.cdist_backward(&b, grad, &distances, p),
            _ => b.cdist_backward(&a, &grad.transposed()?, &distances.transposed()?, p),
        })
    }
}

impl Differentiable for DistancesBackward {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::INPUTS
    }

    /// Second derivatives are products for order 2. For the others they store the differences.
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (a, b, grad, distances) = (cx.input(0)?, cx.input(1)?, cx.input(2)?, cx.input(3)?);
        let (outer, rank) = (cx.grad(), a.rank());
        let sum = |value: Value, axis: usize, keep: bool| value.reduce(Fold::Sum, &[axis], keep);
        let lengths = one_for_zero(&distances)?;
        let bend = if self.order.p().is_finite() { self.order.p() - 1.0 } else { 0.0 };
        let weights = unless_zero(&distances, &grad.div(&lengths)?)?.scale(bend)?;
        let (by_a, by_b, by_grad);
        if self.order == Order::Two {
            by_a = outer.mul(&sum(weights.clone(), rank - 1, true)?)?;
            by_b = weights.transposed()?.matmul(outer)?;
            let own = sum(outer.mul(&a)?, rank - 1, true)?;
            by_grad = own.sub(&outer.matmul(&b.transposed()?)?)?.div(&lengths)?;
        } else {
            let differences = a.unsqueeze(rank - 1)?.sub(&b.unsqueeze(rank - 2)?)?;
            let slopes = self.order.slopes(&differences, &distances.unsqueeze(rank)?)?;
            let terms = slopes.mul(&outer.unsqueeze(rank - 1)?)?;
            let ratios = lengths.unsqueeze(rank)?.div(&one_for_zero(&differences)?)?;
            let bent = terms.mul(&ratios)?.mul(&weights.unsqueeze(rank)?)?;
            (by_a, by_b) = (sum(bent.clone(), rank - 1, false)?, sum(bent, rank - 2, false)?);
            by_grad = sum(terms, rank, false)?;
        }
        cx.each(|input| match input {
            0 => Ok(by_a.clone()),
            1 => by_b.neg(),
            2 => unless_zero(&distances, &by_grad),
            _ => by_grad.mul(&weights)?.neg(),
        })
    }
}

impl Value {
    /// The `p`-norms `[.., m, n]` of the differences between these rows, `[.., m, d]`, and those of
    /// `other`, `[.., n, d]`. The leading axes broadcast.
    pub fn cdist(&self, other: &Self, p: f64) -> Result<Self> {
        let dtype = narrowed(promote(&[self, other]), [self, other].into_iter());
        let (a, b) = (self.shape().split_last_chunk::<2>(), other.shape().split_last_chunk::<2>());
        let fitted = a.zip(b).filter(|(a, b)| a.1[1] == b.1[1]);
        let stack = fitted
            .and_then(|(a, b)| broadcast_shapes(a.0, b.0))
            .ok_or_else(|| misfit(self.shape(), other.shape()))?;
        let stacked = |x: &Self| {
            x.cast(dtype)?.broadcast_to(&[&stack[..], &x.shape()[x.rank() - 2..]].concat())
        };
        let op = Distances { order: Order::new("cdist", p)? };
        Op::Distances(op).value(&[&stacked(self)?, &stacked(other)?])
    }

    /// The gradient of these rows, from the `grad` of their `distances` to the rows of `other`.
    pub fn cdist_backward(
        &self,
        other: &Self,
        grad: &Self,
        distances: &Self,
        p: f64,
    ) -> Result<Self> {
        let op = DistancesBackward { order: Order::new("cdist", p)? };
        Op::DistancesBackward(op).value(&[self, other, grad, distances])
    }
}
