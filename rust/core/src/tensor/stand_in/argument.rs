//! What a compiled function is called with, and the way from there to each outside tensor.

use std::borrow::Cow;
use std::ops::Range;

use crate::backend::eager;
use crate::base::{DType, Device, Element, Error, Result, Scalar, Type, ensure};
use crate::ir::Input;
use crate::memory::Array;
use crate::tensor::{Tensor, Tracking};

/// Row-major numbers that a call reads where they are.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
    /// Where the memory starts and ends that the numbers were copied from.
    origin: Option<[usize; 2]>,
}

impl<'a> Slice<'a> {
    /// Fails unless `bytes` is aligned for the dtype and has the length of the shape.
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        let len = shape.iter().try_fold(dtype.size(), |len, &extent| len.checked_mul(extent));
        ensure!(
            len == Some(bytes.len()) && bytes.as_ptr().addr().is_multiple_of(dtype.size()),
            Value,
            "{} bytes are not aligned {dtype} data of shape {shape:?}",
            bytes.len()
        );
        Ok(Self { dtype, shape, bytes, origin: None })
    }

    /// Notes that it is a copy of the memory at `addresses`, which the function may write.
    #[doc(hidden)]
    #[must_use]
    pub fn copied_from(self, addresses: Range<usize>) -> Self {
        Self { origin: Some([addresses.start, addresses.end]), ..self }
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        let own = self.bytes.as_ptr_range();
        let [start, end] = self.origin.unwrap_or([own.start.addr(), own.end.addr()]);
        start..end
    }

    /// A copy.
    pub fn to_array(self) -> Result<Array> {
        Array::from_bytes(&Type::new(self.dtype, self.shape)?, self.bytes)
    }
}

/// The device of a tensor, or `None` for an argument of another kind.
pub(crate) type Whereabouts = Option<Option<Device>>;

/// A run-time input of a compiled function.
#[derive(Clone)]
pub enum Argument<'a> {
    /// A tensor. The function may write into it, and give it a gradient.
    Tensor(Tensor),
    /// Numbers to read. They have no device, and go to the GPU if the function uses them there.
    Slice(Slice<'a>),
    /// One number.
    Float(f64),
}

impl<'a> Argument<'a> {
    /// Row-major numbers.
    pub fn slice<T: Element>(shape: &'a [usize], data: &'a [T]) -> Result<Self> {
        Slice::new(T::DTYPE, shape, bytemuck::cast_slice(data)).map(Self::Slice)
    }

    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub(crate) fn describe(&self) -> Result<(Type, Tracking)> {
        Ok(match self {
            Self::Tensor(tensor) => (tensor.ty(), tensor.tracking()),
            Self::Slice(slice) => (Type::new(slice.dtype, slice.shape)?, Tracking::Off),
            Self::Float(_) => (Type::new(DType::F64, &[])?, Tracking::Off),
        })
    }

    pub(crate) fn whereabouts(&self) -> Whereabouts {
        self.tensor().map(|tensor| tensor.state().storage.device)
    }

    pub(crate) fn is_like(&self, ty: &Type, tracking: Tracking) -> bool {
        let is = |dtype, shape| (dtype, shape, tracking) == (ty.dtype, ty.shape(), Tracking::Off);
        match self {
            Self::Tensor(tensor) => {
                tensor.ty() == *ty && tensor.tracking() == tracking && !tensor.is_observed()
            }
            Self::Slice(slice) => is(slice.dtype, slice.shape),
            Self::Float(_) => is(DType::F64, &[]),
        }
    }
}

/// How a call finds something from outside the function.
#[derive(Clone)]
pub(crate) enum Owner {
    Captured(Tensor),
    Argument(usize),
    GradOf(Box<Owner>),
}

impl Owner {
    /// The tensor, unless it is a gradient that is absent or an argument of another kind.
    pub fn tensor<'a>(&'a self, arguments: &'a [Argument<'_>]) -> Option<Cow<'a, Tensor>> {
        match self {
            Self::Captured(tensor) => Some(Cow::Borrowed(tensor)),
            Self::Argument(index) => arguments.get(*index)?.tensor().map(Cow::Borrowed),
            Self::GradOf(owner) => owner.tensor(arguments)?.own_grad().ok()?.map(Cow::Owned),
        }
    }

    /// Whether it is a gradient that its tensor has, even if there is no memory to write it out.
    pub(crate) fn is_present_grad(&self, arguments: &[Argument<'_>]) -> bool {
        matches!(self, Self::GradOf(owner) if owner.tensor(arguments).is_some_and(|it| it.has_grad()))
    }

    pub(crate) fn find<'a, 'b>(
        &self,
        arguments: &'a [Argument<'b>],
    ) -> Option<Cow<'a, Argument<'b>>> {
        match self {
            Self::Argument(index) => arguments.get(*index).map(Cow::Borrowed),
            _ => Some(Cow::Owned(Argument::Tensor(self.tensor(arguments)?.into_owned()))),
        }
    }

    /// Its numbers, as an input of type `ty` wants them.
    pub fn array(&self, arguments: &[Argument<'_>], ty: &Type, input: &Input) -> Result<Array> {
        let changed = || Error::Value(format!("another thread changed {self} during the call"));
        let array = match &*self.find(arguments).ok_or_else(changed)? {
            &Argument::Float(number) => Array::scalar(Scalar::Float(number), DType::F64)?,
            Argument::Slice(slice) => slice.to_array()?,
            Argument::Tensor(tensor) => tensor.array()?,
        };
        as_input(&array, ty, input)?.ok_or_else(changed)
    }

    /// The address of [`Owner::array`], which is made only if need be, and then goes to `keep`.
    pub fn address(
        &self,
        arguments: &[Argument<'_>],
        ty: &Type,
        input: &Input,
        keep: &mut Vec<Array>,
    ) -> Result<*mut u8> {
        match if let Self::Argument(index) = self { arguments.get(*index) } else { None } {
            Some(Argument::Float(number)) => Ok((&raw const *number).cast_mut().cast()),
            Some(Argument::Slice(slice)) if input.layout.is_row_major() => {
                Ok(slice.bytes.as_ptr().cast_mut())
            }
            _ => {
                keep.push(self.array(arguments, ty, input)?);
                Ok(keep[keep.len() - 1].start())
            }
        }
    }
}

/// The numbers in the layout that an input wants, unless they have another type or device.
pub(crate) fn as_input(array: &Array, ty: &Type, input: &Input) -> Result<Option<Array>> {
    if array.ty() != *ty || array.is_on_gpu() != (input.device == Device::Gpu) {
        return Ok(None);
    }
    // The CPU is given the address of the first element, and the GPU the whole buffer.
    if array.is_on_gpu() && array.layout().offset > 0 {
        return eager::copy(array, &input.layout).map(Some);
    }
    array.arranged(&input.layout).map(Some)
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Captured(tensor) => write!(f, "a captured {} tensor", tensor.ty()),
            Self::Argument(index) => write!(f, "input {index}"),
            Self::GradOf(owner) => write!(f, "the grad of {owner}"),
        }
    }
}
