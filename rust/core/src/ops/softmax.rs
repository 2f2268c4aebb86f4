//! Softmax and its logarithm.

use smallvec::smallvec;

use super::composite::fused_rule;
use super::{Fold, Gradients, Op, Primitive, Saves, Types, expect_floats};
use crate::autodiff::Backward;
use crate::error::{Result, ensure};
use crate::tensor::{Type, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        5 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, axis) = (self.name(), self.axis);
        expect_floats(name, inputs)?;
        ensure!(axis < inputs[0].shape.len(), Index, "{name}: there is no dimension {axis}");
        Ok(smallvec![inputs[0].clone()])
    }

    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::OUTPUTS
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (g, y) = (cx.grad(), cx.output(0)?);
        fused_rule(g, || {
            cx.each(|_| match self.log {
                true => g.sub(&y.exp()?.mul(&g.reduce(Fold::Sum, &[self.axis], true)?)?),
                false => through_softmax(g, &y, self.axis),
            })
        })
    }
}

/// The gradient of the logits, given that of their `probabilities`.
pub(super) fn through_softmax(grad: &Value, probabilities: &Value, axis: usize) -> Result<Value> {
    let mean = grad.mul(probabilities)?.reduce(Fold::Sum, &[axis], true)?;
    grad.sub(&mean)?.mul(probabilities)
}

impl Value {
    /// Softmax along `axis`, or its logarithm.
    pub fn softmax(&self, axis: usize, log: bool) -> Result<Self> {
        if self.rank() == 0 {
            return self.unsqueeze(0)?.softmax(axis, log)?.reshape(&[]);
        }
        Op::Softmax(Softmax { axis, log }).value(&[self])
    }
}
