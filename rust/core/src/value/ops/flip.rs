//! Reversing axes.

use crate::base::{Device, Result, Scalar, ensure};
use crate::ir::{Flip, Op};
use crate::value::autodiff::Backward;
use crate::value::{Decomposition, Differentiable, Gradients, Value, Values};

impl Decomposition for Flip {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let reverse = |value: Value, axis: usize| {
            let extent = value.shape()[axis];
            let last = Value::number(Scalar::Int(extent as i64 - 1))?;
            value.take(axis, &last.sub(&Value::arange(extent)?)?)
        };
        let mut axes = (0..inputs[0].rank()).filter(|&axis| self.covers(axis));
        Ok([axes.try_fold(inputs[0].clone(), reverse)?].into())
    }

    fn own_rule(&self) -> Option<&dyn Differentiable> {
        Some(self)
    }
}

impl Differentiable for Flip {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Op::from(*self).value(&[cx.grad()]))
    }
}

impl Value {
    /// The elements in reverse order along each of `axes`.
    pub fn flip(&self, axes: &[usize]) -> Result<Self> {
        let mut op = Flip { axes: 0 };
        for &axis in axes {
            ensure!(axis < self.rank(), Index, "flip: there is no dimension {axis}");
            op.axes ^= 1 << axis;
        }
        Op::from(op).value(&[self])
    }
}
