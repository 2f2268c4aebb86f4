//! Reversing axes. It is a [shortcut](super::shortcuts) for a gather along each of them.

use smallvec::smallvec;

use super::{Gradients, Op, Primitive, Types};
use crate::autodiff::Backward;
use crate::error::{Result, ensure};
use crate::tensor::{Type, Value};

/// Reverses the axes in a bit set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Flip {
    axes: u32,
}

impl Flip {
    pub fn covers(self, axis: usize) -> bool {
        self.axes >> axis & 1 == 1
    }
}

impl Primitive for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![inputs[0].clone()])
    }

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
