//! Immutable, differentiable results: what ops take and give, and gradient rules are written in.

use std::sync::Arc;

use super::Stamp;
use super::autodiff::Edge;
use super::mapped::Mapped;
use super::recorder::{self, Traced};
use crate::base::{DType, Device, Result, Scalar, Type};
use crate::memory::Array;

/// Numbers, or a place in the graph under trace that will compute them.
#[derive(Clone)]
pub(crate) enum Data {
    Concrete(Array),
    Traced(Traced),
    /// Either of those, for each example of a `vmap`.
    Mapped(Arc<Mapped>),
}

impl Data {
    pub fn ty(&self) -> Type {
        match self {
            Self::Concrete(array) => array.ty(),
            Self::Traced(traced) => traced.ty.clone(),
            Self::Mapped(mapped) => mapped.ty.clone(),
        }
    }

    fn array(&self) -> Result<&Array> {
        match self {
            Self::Concrete(array) => Ok(array),
            Self::Traced(traced) => Err(recorder::unreadable(traced.trace)),
            Self::Mapped(_) => self.shared()?.array(),
        }
    }
}

/// An immutable tensor value. Its methods are the ops: eager, they run at once; under a trace, they
/// append to the graph. In both modes they note on the tape what the gradient needs.
#[derive(Clone)]
pub struct Value {
    pub(crate) data: Data,
    /// Where its gradient flows, if it needs one.
    pub(crate) edge: Option<Edge>,
    /// Where it was read from, and when.
    pub(crate) stamp: Option<Stamp>,
    /// A bare number, which takes on the dtype of a tensor of its category.
    pub(crate) weak: bool,
    pub(crate) device: Option<Device>,
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        let device = array.is_on_gpu().then_some(Device::Gpu);
        Self::on(Data::Concrete(array), device)
    }
}

impl Value {
    #[inline]
    pub(crate) fn on(data: Data, device: Option<Device>) -> Self {
        Self { data, edge: None, stamp: None, weak: false, device }
    }

    /// A bare number, which promotes as a Python number does in PyTorch.
    pub fn number(value: Scalar) -> Result<Self> {
        Ok(Self { weak: true, ..Array::scalar(value, value.dtype())?.into() })
    }

    /// A bare float.
    pub fn float(value: f64) -> Result<Self> {
        Self::number(Scalar::Float(value))
    }

    /// One number in every element. It takes no memory until it is stored.
    pub fn full(ty: &Type, value: Scalar) -> Result<Self> {
        Self::from(Array::scalar(value, ty.dtype)?).broadcast_to(&ty.shape)
    }

    /// Zero in every element.
    pub fn zeros(ty: &Type) -> Result<Self> {
        Self::full(ty, Scalar::Int(0))
    }

    /// A value whose numbers nothing reads. Views of it, and `Op::record_only`, write the tape at no
    /// cost, for an op that gets its numbers in another way.
    pub(crate) fn placeholder_of(
        ty: &Type,
        device: Option<Device>,
        edge: Option<Edge>,
    ) -> Result<Self> {
        Ok(Self { edge, device, ..Self::zeros(ty)? })
    }

    /// A value of the same type and history, which holds no memory.
    #[doc(hidden)]
    pub fn placeholder(&self) -> Result<Self> {
        Self::placeholder_of(&self.ty(), self.device, self.edge.clone())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match &self.data {
            Data::Concrete(array) => array.dtype(),
            Data::Traced(traced) => traced.ty.dtype,
            Data::Mapped(mapped) => mapped.ty.dtype,
        }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.data {
            Data::Concrete(array) => array.shape(),
            Data::Traced(traced) => &traced.ty.shape,
            Data::Mapped(mapped) => &mapped.ty.shape,
        }
    }

    /// The dtype and shape.
    pub fn ty(&self) -> Type {
        self.data.ty()
    }

    /// Its [`Device`], if it has been given one.
    pub fn device(&self) -> Option<Device> {
        self.device
    }

    #[inline]
    pub(crate) fn is_on_gpu(&self) -> bool {
        self.device == Some(Device::Gpu)
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether a gradient flows back through it.
    pub fn requires_grad(&self) -> bool {
        self.edge.is_some()
    }

    /// The same numbers, cut off from the tape.
    pub fn detach(&self) -> Self {
        Self { edge: None, ..self.clone() }
    }

    /// The same value, made to promote as a bare number does.
    pub fn into_weak(self) -> Self {
        Self { weak: true, ..self }
    }

    /// The numbers. A traced value has none.
    pub fn array(&self) -> Result<&Array> {
        self.data.array()
    }
}
