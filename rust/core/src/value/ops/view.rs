//! The methods and gradient rules of views and updates of a region.

use smallvec::SmallVec;

use crate::base::{Dims, Result, Shape, Span, View};
use crate::ir::{Op, Update};
use crate::value::autodiff::{self, Backward};
use crate::value::{Data, Differentiable, Gradients, Value, mapped};

impl View {
    /// `whole`, changed so that this view of it is `part`. An expansion must add no elements.
    pub(crate) fn invert(&self, whole: &Value, part: &Value) -> Result<Value> {
        match self {
            Self::Expand(_) if part.numel() == 0 => Ok(whole.clone()),
            Self::Reshape(_) | Self::Expand(_) => part.reshape(whole.shape()),
            Self::Permute(axes) => part.permute(&Self::inverse(axes)),
            Self::Slice(_) if self.is_identity(whole.shape()) => Ok(part.clone()),
            Self::Slice(spans) => whole.with_region(spans, part),
        }
    }
}

impl Differentiable for View {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| match self {
            Self::Reshape(_) => cx.grad().reshape(&cx.input_type(0).shape),
            Self::Permute(axes) => cx.grad().permute(&Self::inverse(axes)),
            Self::Expand(_) => Ok(cx.grad().clone()),
            Self::Slice(_) => unreachable!("the walk joins the gradients of slices itself"),
        })
    }
}

impl Differentiable for Update {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|input| match input {
            0 => self.region.invert(cx.grad(), &Value::zeros(cx.input_type(1))?),
            _ => cx.grad().view(&self.region),
        })
    }
}

impl Value {
    /// The same elements through `view`. Only a reshape can copy, when strides cannot express it.
    pub fn view(&self, view: &View) -> Result<Self> {
        view.output_type(&self.ty())?;
        if view.is_identity(self.shape()) {
            return Ok(self.clone());
        }
        let op = Op::View(view.clone());
        let noted = |data: Data, op: Op| {
            let mut result = [self.beside(data)];
            autodiff::record(op, &[self], &mut result);
            let [result] = result;
            result
        };
        let mut result = match &self.data {
            Data::Traced(_) => op.value(&[self])?,
            Data::Concrete(array) => noted(Data::Concrete(array.view(view)?), op),
            Data::Mapped(layer) => noted(mapped::view(self, layer, view)?, op),
        };
        result.stamp = self.stamp.as_ref().map(|stamp| stamp.viewed(view));
        Ok(result)
    }

    /// The same row-major sequence in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.view(&View::Reshape(Shape::from_slice(shape)))
    }

    /// Axis `i` of the result is axis `axes[i]` of this value.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.view(&View::Permute(Dims::from_slice(axes)))
    }

    /// Broadcasts to `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.view(&View::Expand(Shape::from_slice(shape)))
    }

    /// Swaps the last two axes of a value that has them.
    pub(crate) fn transposed(&self) -> Result<Self> {
        let mut axes: Dims = (0..self.rank()).collect();
        axes.swap(self.rank() - 2, self.rank() - 1);
        self.permute(&axes)
    }

    /// Inserts an axis of extent 1, at a position up to the rank.
    pub(crate) fn unsqueeze(&self, axis: usize) -> Result<Self> {
        let mut shape: SmallVec<[usize; 8]> = self.shape().into();
        shape.insert(axis, 1);
        self.reshape(&shape)
    }

    /// This value with the region of `spans` replaced by `part`.
    pub fn with_region(&self, spans: &[Span], part: &Self) -> Result<Self> {
        Op::Update(Update { region: View::Slice(spans.to_vec()) }).value(&[self, part])
    }
}
