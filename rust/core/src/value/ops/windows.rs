//! Sliding windows along an axis.

use crate::base::{Device, Result, Scalar};
use crate::ir::{Op, Windows};
use crate::value::autodiff::Backward;
use crate::value::{Decomposition, Differentiable, Gradients, Value, Values};

impl Decomposition for Windows {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let (input, axis, lengths) = (inputs[0], self.axis, [self.count(), self.size]);
        let step = Value::number(Scalar::Int(self.step as i64))?;
        let starts = Value::arange(lengths[0])?.mul(&step)?.unsqueeze(1)?;
        let places = starts.add(&Value::arange(self.size)?)?.reshape(&[lengths[0] * self.size])?;
        let before = &input.shape()[..axis];
        let result = if self.transposed {
            let joined = [before, places.shape(), &input.shape()[axis + 2..]].concat();
            input.reshape(&joined)?.sum_at(axis, &places, self.extent)?
        } else {
            input
                .take(axis, &places)?
                .reshape(&[before, &lengths, &input.shape()[axis + 1..]].concat())?
        };
        Ok([result].into())
    }

    fn own_rule(&self) -> Option<&dyn Differentiable> {
        Some(self)
    }
}

impl Differentiable for Windows {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Op::from(Self { transposed: !self.transposed, ..*self }).value(&[cx.grad()]))
    }
}

impl Value {
    /// A copy of the windows that [`crate::Tensor::windows`] describes.
    pub(crate) fn windows(&self, axis: usize, size: usize, step: usize) -> Result<Self> {
        Op::from(Windows::along(self.shape(), axis, size, step)).value(&[self])
    }
}
