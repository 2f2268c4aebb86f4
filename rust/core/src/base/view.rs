//! Views: ways to see the same elements differently, and the layouts that they lead to.

use serde::{Deserialize, Serialize};

use super::{Dims, Layout, Result, Shape, Tuple, Type, broadcast_shapes, ensure};

/// Evenly spaced positions along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    pub(crate) fn fits(self, extent: usize) -> bool {
        let reach = self.len.saturating_sub(1).saturating_mul(self.step);
        let end = self.start.saturating_add(reach).saturating_add(self.len.min(1));
        (1..=extent.max(1)).contains(&self.step) && end <= extent
    }
}

/// A way to see the same elements differently.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    /// The same view of each of `size` tensors that lie along a first axis. An expansion must add
    /// no axes.
    pub(crate) fn with_leading_axis(&self, size: usize) -> Self {
        let behind = |shape: &Shape| [size].into_iter().chain(shape.iter().copied()).collect();
        match self {
            Self::Reshape(shape) => Self::Reshape(behind(shape)),
            Self::Expand(shape) => Self::Expand(behind(shape)),
            Self::Permute(axes) => {
                Self::Permute([0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect())
            }
            Self::Slice(spans) => Self::Slice([&[Span::run(0, size)], &spans[..]].concat()),
        }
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

    /// The permutation that undoes `axes`.
    pub(crate) fn inverse(axes: &[usize]) -> Dims {
        let mut inverse = Dims::from_elem(0, axes.len());
        for (position, &axis) in axes.iter().enumerate() {
            inverse[axis] = position;
        }
        inverse
    }
}
