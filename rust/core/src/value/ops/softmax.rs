//! The methods and gradient rules of softmax.

use crate::base::Result;
use crate::ir::{Fold, Op, Softmax};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value, fused_rule};

impl Differentiable for Softmax {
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
pub(crate) fn through_softmax(grad: &Value, probabilities: &Value, axis: usize) -> Result<Value> {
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
