//! Ops that only rearrange: the views, and the update of a region, which is a slice's transpose.

use smallvec::{SmallVec, smallvec};

use super::{Gradients, Op, Primitive, Types};
use crate::autodiff::{self, Backward};
use crate::error::{Result, ensure};
use crate::tensor::{Data, Dims, Layout, Shape, Tuple, Type, Value, broadcast_shapes};

/// Evenly spaced positions along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// How many positions.
    pub len: usize,
    /// The distance between them, at least 1.
    pub step: usize,
}

impl Span {
    /// `len` neighbouring positions from `start`.
    pub fn run(start: usize, len: usize) -> Self {
        Self { start, len, step: 1 }
    }

    pub(super) fn fits(self, extent: usize) -> bool {
        let reach = self.len.saturating_sub(1).saturating_mul(self.step);
        let end = self.start.saturating_add(reach).saturating_add(self.len.min(1));
        (1..=extent.max(1)).contains(&self.step) && end <= extent
    }
}

/// A way to see the same elements differently.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum View {
    /// The same row-major sequence in another shape.
    Reshape(Shape),
    /// Axis `i` of the result is axis `axes[i]` of the input.
    Permute(Dims),
    /// Broadcast to a shape.
    Expand(Shape),
    /// One span for each axis.
    Slice(Vec<Span>),
}

impl View {
    /// A checked [`View::Permute`].
    pub fn permutation(rank: usize, axes: &[usize]) -> Result<Self> {
        ensure!(
            axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
            Value,
            "permute: {} must name each of the tensor's {rank} dimensions once",
            Tuple(axes)
        );
        Ok(Self::Permute(Dims::from_slice(axes)))
    }

    /// The slice that keeps `span` of one axis and all of the others.
    pub fn along(shape: &[usize], axis: usize, span: Span) -> Self {
        let spans = shape.iter().enumerate();
        Self::Slice(spans.map(|(i, &n)| if i == axis { span } else { Span::run(0, n) }).collect())
    }

    pub(crate) fn output_shape(&self, input: &[usize]) -> Shape {
        match self {
            Self::Reshape(shape) | Self::Expand(shape) => shape.clone(),
            Self::Permute(axes) => axes.iter().map(|&axis| input[axis]).collect(),
            Self::Slice(spans) => spans.iter().map(|span| span.len).collect(),
        }
    }

    pub(crate) fn output_type(&self, input: &Type) -> Result<Type> {
        let from = Tuple(&input.shape);
        match self {
            Self::Reshape(shape) => {
                ensure!(
                    Type::new(input.dtype, shape)?.numel() == input.numel(),
                    Value,
                    "reshape: the {} elements of shape {from} do not fill shape {}",
                    input.numel(),
                    Tuple(shape)
                );
            }
            Self::Permute(axes) => drop(Self::permutation(input.shape.len(), axes)?),
            Self::Expand(shape) => {
                ensure!(
                    broadcast_shapes(&input.shape, shape).as_ref() == Some(shape),
                    Value,
                    "expand: shape {from} does not broadcast to {}; only sizes of 1 can grow",
                    Tuple(shape)
                );
            }
            Self::Slice(spans) => {
                ensure!(
                    spans.len() == input.shape.len()
                        && spans.iter().zip(&input.shape).all(|(span, &n)| span.fits(n)),
                    Index,
                    "slice: {spans:?} does not fit shape {from}"
                );
            }
        }
        Type::new(input.dtype, &self.output_shape(&input.shape))
    }

    /// The layout of the result in the input's buffer; `None` if a reshape takes a copy.
    pub(crate) fn apply(&self, input: &Layout) -> Option<Layout> {
        match self {
            Self::Reshape(shape) => input.reshape(shape),
            Self::Permute(axes) => Some(input.permute(axes)),
            Self::Expand(shape) => Some(input.expand(shape)),
            Self::Slice(spans) => {
                let axes = || spans.iter().zip(&input.strides);
                Some(Layout {
                    shape: self.output_shape(&input.shape),
                    strides: axes().map(|(span, stride)| span.step * stride).collect(),
                    offset: input.offset + axes().map(|(span, s)| span.start * s).sum::<usize>(),
                })
            }
        }
    }

    /// [`View::apply`] for a chain of views.
    pub(crate) fn trace_layout(views: &[Self], input: &Layout) -> Option<Layout> {
        views.iter().try_fold(input.clone(), |layout, view| view.apply(&layout))
    }

    /// Whether the result is the input.
    pub(crate) fn is_identity(&self, input: &[usize]) -> bool {
        match self {
            Self::Permute(axes) => axes.is_sorted(),
            _ => &self.output_shape(input)[..] == input,
        }
    }

    /// One view that does what this one and then `next` do, if they are of a kind.
    pub(crate) fn followed_by(&self, next: &Self) -> Option<Self> {
        match (self, next) {
            (Self::Reshape(_), Self::Reshape(_)) | (Self::Expand(_), Self::Expand(_)) => {
                Some(next.clone())
            }
            (Self::Permute(first), Self::Permute(second)) => {
                Some(Self::Permute(second.iter().map(|&axis| first[axis]).collect()))
            }
            (Self::Slice(outer), Self::Slice(inner)) => {
                let within = |(outer, inner): (&Span, &Span)| match inner.len {
                    0 => Span::run(0, 0),
                    len => Span {
                        start: outer.start + inner.start * outer.step,
                        len,
                        step: if len == 1 { 1 } else { outer.step * inner.step },
                    },
                };
                Some(Self::Slice(outer.iter().zip(inner).map(within).collect()))
            }
            _ => None,
        }
    }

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

    /// The permutation that undoes `axes`.
    pub(crate) fn inverse(axes: &[usize]) -> Dims {
        let mut inverse = Dims::from_elem(0, axes.len());
        for (position, &axis) in axes.iter().enumerate() {
            inverse[axis] = position;
        }
        inverse
    }
}

impl Primitive for View {
    fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Expand(_) => "expand",
            Self::Slice(_) => "slice",
        }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![self.output_type(&inputs[0])?])
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| match self {
            Self::Reshape(_) => cx.grad().reshape(&cx.input_type(0).shape),
            Self::Permute(axes) => cx.grad().permute(&Self::inverse(axes)),
            Self::Expand(_) => Ok(cx.grad().clone()),
            Self::Slice(_) => unreachable!("the walk joins the gradients of slices itself"),
        })
    }
}

/// The first input, with a region replaced by the second.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Update {
    /// Always a [`View::Slice`].
    pub region: View,
}

impl Primitive for Update {
    fn name(&self) -> &'static str {
        "update"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let region = self.region.output_type(&inputs[0])?;
        ensure!(region == inputs[1], Value, "update: {} cannot replace {region}", inputs[1]);
        Ok(smallvec![inputs[0].clone()])
    }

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
        let mut result = match &self.data {
            Data::Traced(_) => op.value(&[self])?,
            Data::Concrete(array) => {
                let mut result = [Self::on(Data::Concrete(array.view(view)?), self.device)];
                autodiff::record(op, &[self], &mut result);
                let [result] = result;
                result
            }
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
