//! The methods and gradient rules of gather and scatter.

use crate::backend::cpu;
use crate::base::{DType, Device, Result, Scalar, Shape};
use crate::ir::{Gather, Op, Scatter};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for Gather {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0b10, outputs: 0 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| {
            Value::zeros(cx.input_type(0))?.scatter(self.axis, &cx.input(1)?, cx.grad(), true)
        })
    }
}

impl Differentiable for Scatter {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0b10, outputs: 0 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|input| match input {
            0 if self.add => Ok(cx.grad().clone()),
            0 => {
                cx.grad().scatter(self.axis, &cx.input(1)?, &Value::zeros(cx.input_type(2))?, false)
            }
            _ => cx.grad().gather(self.axis, &cx.input(1)?),
        })
    }
}

impl Value {
    /// The indices `[count, rank]` of the elements that are not zero, on the host. It cannot be traced.
    pub fn nonzero(&self) -> Result<Self> {
        Ok(cpu::nonzero(&self.cast(DType::Bool)?.array()?.to_device(Device::Cpu)?)?.into())
    }

    /// Reads along `axis` at `index`, which gives the result its shape. An index that is out of
    /// range is clamped: pass it through [`Value::checked_index`] first.
    pub fn gather(&self, axis: usize, index: &Self) -> Result<Self> {
        Op::Gather(Gather { axis }).value(&[self, index])
    }

    /// The integers from 0 up to `count`, as a constant.
    pub(crate) fn arange(count: usize) -> Result<Self> {
        let ramp =
            cpu::Ramp { origin: Scalar::Int(0), step: Scalar::Int(1), range: 0..count as i64 };
        Ok(cpu::ramps(&[ramp], DType::I64)?.into())
    }

    /// This vector of positions along `axis`, as the index for a value of `shape`.
    fn as_index(&self, shape: &[usize], axis: usize) -> Result<Self> {
        let (mut line, mut shape) = (Shape::from_elem(1, shape.len()), Shape::from_slice(shape));
        (line[axis], shape[axis]) = (self.numel(), self.numel());
        self.reshape(&line)?.broadcast_to(&shape)
    }

    /// The slices along `axis` at a vector of `places`, which are clamped.
    pub(super) fn take(&self, axis: usize, places: &Self) -> Result<Self> {
        self.gather(axis, &places.as_index(self.shape(), axis)?)
    }

    /// The transpose of [`Value::take`] from an axis of `extent`.
    pub(super) fn sum_at(&self, axis: usize, places: &Self, extent: usize) -> Result<Self> {
        let mut ty = self.ty();
        ty.shape[axis] = extent;
        Self::zeros(&ty)?.scatter(axis, &places.as_index(self.shape(), axis)?, self, true)
    }

    /// This value with `values` written, or added, where [`Value::gather`] would read.
    pub fn scatter(&self, axis: usize, index: &Self, values: &Self, add: bool) -> Result<Self> {
        Op::Scatter(Scatter { axis, add }).value(&[self, index, values])
    }
}
