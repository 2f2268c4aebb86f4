//! Weighted sums of a few positions along an axis, as in interpolation and average pooling. It is
//! a [shortcut](super::shortcuts) for a gather, a product and a sum.

use smallvec::smallvec;

use crate::base::Result;
use crate::ir::{Op, Resample};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for Resample {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0b110, outputs: 0 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let transpose = Op::Resample(Self { transposed: !self.transposed, ..*self });
        Ok(smallvec![
            Some(transpose.value(&[cx.grad(), &cx.input(1)?, &cx.input(2)?])?),
            None,
            None
        ])
    }
}

impl Value {
    /// Along `axis`, `result[i] = Σ weights[i, tap] · self[places[i, tap]]`, on the CPU. A place that
    /// is out of range adds nothing, and the weights get no gradient.
    pub fn resample(&self, axis: usize, places: &Self, weights: &Self) -> Result<Self> {
        let old = self.shape().get(axis).copied().unwrap_or(0);
        let op = Op::Resample(Resample { axis, old, transposed: false });
        op.value(&[self, places, &weights.detach().cast(self.dtype())?])
    }
}
