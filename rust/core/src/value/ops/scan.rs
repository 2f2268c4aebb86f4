//! The methods and gradient rules of running sums, products and recurrences.

use smallvec::smallvec;

use crate::base::{DType, Result, Scalar, Span, View};
use crate::ir::{Op, Running, Scan};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Scan {
    /// Moves each element one place up the axis, and puts `first` in the gap.
    fn delayed(self, value: &Value, first: i64) -> Result<Value> {
        let len = value.shape()[self.axis];
        let part = |len| value.view(&View::along(value.shape(), self.axis, Span::run(0, len)));
        let gap = Value::full(&part(len.min(1))?.ty(), Scalar::Int(first))?;
        Value::concat(&[gap, part(len.saturating_sub(1))?], self.axis)
    }
}

impl Differentiable for Scan {
    fn saves(&self, _needed: &[bool]) -> Saves {
        match self.running {
            Running::Sum => Saves::NOTHING,
            Running::Product => Saves::ALL,
            Running::Linked => Saves { inputs: 0b10, outputs: 0b1 },
        }
    }

    fn guards_saves(&self) -> bool {
        false
    }

    /// Nothing is divided, so the derivatives of a product are exact at zeros too.
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let links = match self.running {
            Running::Sum => {
                let transposed = Op::Scan(Self { reverse: !self.reverse, ..*self });
                return Ok(smallvec![Some(transposed.value(&[cx.grad()])?)]);
            }
            Running::Product => cx.input(0)?,
            Running::Linked => cx.input(1)?,
        };
        let (carried, y) = (cx.grad().recurrence(&links, self.axis, !self.reverse)?, cx.output(0)?);
        cx.each(|input| match (self.running, input) {
            (Running::Product, _) => carried.mul(&self.delayed(&y, 1)?),
            (_, 0) => Ok(carried.clone()),
            _ if self.reverse => y.mul(&self.delayed(&carried, 0)?),
            _ => carried.mul(&self.delayed(&y, 0)?),
        })
    }
}

impl Value {
    fn scan(&self, running: Running, axis: usize) -> Result<Self> {
        let numbers = self.cast(self.dtype().max(DType::I64))?;
        Op::Scan(Scan { running, axis, reverse: false }).value(&[&numbers])
    }

    /// The running sums along `axis`. Bools are summed as integers.
    pub fn cumsum(&self, axis: usize) -> Result<Self> {
        self.scan(Running::Sum, axis)
    }

    /// The running products along `axis`. Bools are multiplied as integers.
    pub fn cumprod(&self, axis: usize) -> Result<Self> {
        self.scan(Running::Product, axis)
    }

    /// `y[i] = self[i] + links[i] · y[i - 1]` along `axis`, or in `reverse`
    /// `y[i] = self[i] + links[i + 1] · y[i + 1]`.
    pub fn recurrence(&self, links: &Self, axis: usize, reverse: bool) -> Result<Self> {
        Op::Scan(Scan { running: Running::Linked, axis, reverse }).value(&[self, links])
    }
}
