//! Ops that run along one axis and keep its length: running sums and sorting.

use smallvec::smallvec;

use super::{Gradients, Op, Primitive, Types};
use crate::autodiff::Backward;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Type, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    pub axis: usize,
    /// Give the positions that would sort the axis, and not its running sums.
    pub sorts: bool,
    /// Sum from the end, or sort from the largest.
    pub reverse: bool,
}

impl Primitive for Scan {
    fn name(&self) -> &'static str {
        if self.sorts { "argsort" } else { "cumsum" }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, input, axis) = (self.name(), &inputs[0], self.axis);
        ensure!(axis < input.shape.len(), Index, "{name}: there is no dimension {axis}");
        ensure!(self.sorts || input.dtype != DType::Bool, Type, "cumsum takes numbers");
        Ok(smallvec![Type::new(if self.sorts { DType::I64 } else { input.dtype }, &input.shape)?])
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Op::Scan(Self { reverse: !self.reverse, ..*self }).value(&[cx.grad()]))
    }
}

impl Value {
    /// The running sums along `axis`. Bools are summed as integers.
    pub fn cumsum(&self, axis: usize) -> Result<Self> {
        let numbers = self.cast(self.dtype().max(DType::I64))?;
        Op::Scan(Scan { axis, sorts: false, reverse: false }).value(&[&numbers])
    }

    /// The positions that sort `axis`. Equal elements keep their order, and NaN counts as largest.
    pub fn argsort(&self, axis: usize, descending: bool) -> Result<Self> {
        Op::Scan(Scan { axis, sorts: true, reverse: descending }).value(&[self])
    }
}
