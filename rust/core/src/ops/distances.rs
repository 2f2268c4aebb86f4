//! The distances between all pairs of rows of two matrices, without an array of their differences.

use smallvec::smallvec;

use super::elementwise::promote;
use super::spread::{one_for_zero, unless_zero};
use super::transfer::narrowed;
use super::{Fold, Gradients, Op, Order, Primitive, Saves, Types, expect_floats};
use crate::autodiff::Backward;
use crate::error::{Error, Result, ensure};
use crate::tensor::{Tuple, Type, Value, broadcast_shapes};

fn misfit(a: &[usize], b: &[usize]) -> Error {
    Error::Value(format!(
        "cdist takes shapes (..., m, d) and (..., n, d) whose first dimensions broadcast, not {} \
         and {}",
        Tuple(a),
        Tuple(b)
    ))
}

/// From `[stack.., m, d]` and `[stack.., n, d]`, the distances `[stack.., m, n]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Distances {
    pub order: Order,
}

impl Primitive for Distances {
    fn name(&self) -> &'static str {
        "cdist"
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel().saturating_mul(3 * inputs[0].shape[inputs[0].shape.len() - 1])
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("cdist", inputs)?;
        let (a, b) = (&inputs[0].shape, &inputs[1].shape);
        match (a.split_last_chunk(), b.split_last_chunk()) {
            (Some((stack, &[m, d])), Some((other, &[n, depth])))
                if (stack, d) == (other, depth) =>
            {
                Ok(smallvec![Type::new(inputs[0].dtype, &[stack, &[m, n]].concat())?])
            }
            _ => Err(misfit(a, b)),
        }
    }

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

/// From both inputs of [`Distances`], the gradient of its result, and that result: the gradient of
/// its first input. As in PyTorch, each tie for an infinite order gets all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DistancesBackward {
    pub order: Order,
}

impl Primitive for DistancesBackward {
    fn name(&self) -> &'static str {
        "cdist_backward"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        Distances { order: self.order }.flops(inputs, &inputs[3..])
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let distances = &Distances { order: self.order }.infer(inputs)?[0];
        let fits = inputs[2..].iter().all(|input| input == distances);
        ensure!(fits, Value, "cdist_backward: the gradient and the distances must be {distances}");
        Ok(smallvec![inputs[0].clone()])
    }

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
