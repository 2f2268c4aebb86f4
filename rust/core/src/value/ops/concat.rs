//! The methods and gradient rules of joining.

use super::narrowed;
use crate::base::{Error, Result, Tuple, Type, View, ensure};
use crate::ir::{Concat, Op};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Value, recorder};

impl Differentiable for Concat {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let regions: Vec<View> = self.regions(cx.input_types().iter().map(Type::shape)).collect();
        cx.each(|input| cx.grad().view(&regions[input]))
    }
}

impl Value {
    /// Joins values of one shape along a new `axis`.
    pub fn stack(values: &[Self], axis: usize) -> Result<Self> {
        for (first, other) in values.iter().zip(&values[values.len().min(1)..]) {
            let [a, b] = [first, other].map(|value| Tuple(value.shape()));
            ensure!(a.0 == b.0, Value, "stack takes tensors of one shape, not {a} and {b}");
        }
        let fits = values.first().is_none_or(|first| axis <= first.rank());
        ensure!(fits, Index, "stack: there is no dimension {axis}");
        // One view of the result costs eager mode less than a view of each part. A plan's passes
        // know more from the parts.
        if let Some(first) = values.first().filter(|it| axis < it.rank() && !recorder::is_open()) {
            let mut shape = first.shape().to_vec();
            shape.insert(axis, values.len());
            return Self::concat(values, axis)?.reshape(&shape);
        }
        let parts = values.iter().map(|value| value.unsqueeze(axis));
        Self::concat(&parts.collect::<Result<Vec<_>>>()?, axis)
    }

    /// Joins values along `axis`, in the widest of their dtypes.
    pub fn concat(values: &[Self], axis: usize) -> Result<Self> {
        let dtype =
            values.iter().map(Self::dtype).max().map(|dtype| narrowed(dtype, values.iter()));
        let dtype = dtype.ok_or_else(|| Error::Value("cat needs at least one tensor".into()))?;
        let values = values.iter().map(|value| value.cast(dtype)).collect::<Result<Vec<_>>>()?;
        Op::Concat(Concat { axis }).value(&values.iter().collect::<Vec<_>>())
    }
}
