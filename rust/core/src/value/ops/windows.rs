//! Sliding windows along an axis. They are a [shortcut](super::shortcuts) for a gather, whose index
//! would be larger than its result.

use crate::base::Result;
use crate::ir::{Op, Windows};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Value};

impl Differentiable for Windows {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Op::Windows(Self { transposed: !self.transposed, ..*self }).value(&[cx.grad()]))
    }
}

impl Value {
    /// A copy of the windows that [`crate::Tensor::windows`] describes.
    pub(crate) fn windows(&self, axis: usize, size: usize, step: usize) -> Result<Self> {
        Op::Windows(Windows::along(self.shape(), axis, size, step)).value(&[self])
    }
}
