//! Reversing axes. It is a [shortcut](super::shortcuts) for a gather along each of them.

use crate::base::{Result, ensure};
use crate::ir::{Flip, Op};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Value};

impl Differentiable for Flip {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Op::Flip(*self).value(&[cx.grad()]))
    }
}

impl Value {
    /// The elements in reverse order along each of `axes`, on the CPU.
    pub fn flip(&self, axes: &[usize]) -> Result<Self> {
        let mut op = Flip { axes: 0 };
        for &axis in axes {
            ensure!(axis < self.rank(), Index, "flip: there is no dimension {axis}");
            op.axes ^= 1 << axis;
        }
        Op::Flip(op).value(&[self])
    }
}
