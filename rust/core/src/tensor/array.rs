//! Concrete, immutable, strided data.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Buffer, DType, Device, Element, Layout, Scalar, Tuple, Type, with_element};
use crate::backend::eager;
use crate::backend::gpu::transfer;
use crate::error::{Error, Result, ensure};
use crate::ops::View;

/// Numbers in the host's memory or the GPU's. Cloning shares them.
#[derive(Clone)]
pub struct Array {
    buffer: Arc<Buffer>,
    dtype: DType,
    layout: Layout,
}

impl Array {
    /// Kernels rely on this check: every position of an array lies inside its buffer.
    pub(crate) fn new(buffer: Arc<Buffer>, dtype: DType, layout: Layout) -> Self {
        assert!(layout.end() * dtype.size() <= buffer.len(), "a layout leaves its buffer");
        Self { buffer, dtype, layout }
    }

    /// An array in a dense layout, for a kernel to fill.
    pub(crate) fn unfilled(dtype: DType, layout: Layout) -> Result<Self> {
        Ok(Self::new(Buffer::unfilled(layout.numel() * dtype.size())?, dtype, layout))
    }

    /// Copies the bytes of row-major data, in native byte order.
    pub fn from_bytes(ty: &Type, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() == ty.bytes(), Value, "{} bytes cannot fill {ty}", bytes.len());
        Ok(Self::new(Buffer::copy_of(bytes)?, ty.dtype, Layout::row_major(&ty.shape)))
    }

    /// Copies row-major data.
    pub fn from_slice<T: Element>(shape: &[usize], data: &[T]) -> Result<Self> {
        Self::from_bytes(&Type::new(T::DTYPE, shape)?, bytemuck::cast_slice(data))
    }

    /// Copies an `ndarray` view with any strides.
    pub fn from_ndarray<T: Element>(view: ndarray::ArrayViewD<'_, T>) -> Result<Self> {
        match view.as_slice() {
            Some(data) => Self::from_slice(view.shape(), data),
            None => Self::from_slice(view.shape(), &view.iter().copied().collect::<Vec<T>>()),
        }
    }

    /// Uses row-major memory in place. A tensor made of the array reads and writes that memory.
    ///
    /// # Safety
    /// While `keeper` lives, `start` must be aligned for the dtype and valid for reads and writes
    /// of `ty.bytes()` bytes, and no slice from [`Array::as_slice`] may be alive during a write.
    pub unsafe fn from_foreign(
        ty: &Type,
        start: NonNull<u8>,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Self {
        // SAFETY: the caller's contract.
        let buffer = unsafe { Buffer::foreign(start, ty.bytes(), keeper) };
        Self::new(buffer, ty.dtype, Layout::row_major(&ty.shape))
    }

    /// A 0-d array.
    pub fn scalar(value: Scalar, dtype: DType) -> Result<Self> {
        with_element!(dtype, T => Self::from_slice(&[], &[T::from_scalar(value)]))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The dtype and shape.
    pub fn ty(&self) -> Type {
        Type { dtype: self.dtype, shape: self.layout.shape.clone() }
    }

    /// Whether the numbers are in the GPU's memory.
    #[inline]
    pub fn is_on_gpu(&self) -> bool {
        self.buffer.resident().is_some()
    }

    /// The same numbers in the memory of a device, copied only if need be.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        match (self.is_on_gpu(), device) {
            (false, Device::Gpu) => transfer::upload(self),
            (true, Device::Cpu) => transfer::download(self),
            _ => Ok(self.clone()),
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub(crate) fn into_buffer(self) -> Arc<Buffer> {
        self.buffer
    }

    /// The address of the first element.
    pub(crate) fn start(&self) -> *mut u8 {
        self.buffer.start().wrapping_add(self.layout.offset * self.dtype.size())
    }

    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self::new(self.buffer.clone(), self.dtype, layout)
    }

    /// Applies a view that fits this array's shape.
    pub(crate) fn view(&self, view: &View) -> Result<Self> {
        match view.apply(&self.layout) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => self.to_row_major()?.view(view),
        }
    }

    /// Applies `change`, which keeps a shape, to the elements without their repeats along broadcast
    /// axes, and broadcasts its result.
    pub(crate) fn map_distinct(&self, change: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        change(&self.distinct())?.view(&View::Expand(self.layout.shape.clone()))
    }

    /// The elements without their repeats along broadcast axes.
    pub(crate) fn distinct(&self) -> Self {
        let narrow =
            |(extent, stride): (usize, usize)| if stride == 0 { extent.min(1) } else { extent };
        self.with_layout(Layout {
            shape: self.layout.axes().map(narrow).collect(),
            ..self.layout.clone()
        })
    }

    /// The number that every element repeats, if they all share one position on the host.
    pub(crate) fn uniform(&self) -> Option<Scalar> {
        let repeats = self.layout.axes().all(|(extent, step)| extent == 1 || step == 0);
        let first = || Layout { offset: self.layout.offset, ..Layout::row_major(&[]) };
        (repeats && self.layout.numel() > 0 && !self.is_on_gpu())
            .then(|| self.with_layout(first()).item().ok())?
    }

    /// The same numbers with the strides of a dense `layout`, copied only if they differ.
    pub(crate) fn arranged(&self, layout: &Layout) -> Result<Self> {
        if self.layout.same_strides(layout) { Ok(self.clone()) } else { eager::copy(self, layout) }
    }

    /// The same numbers in a dense `layout`, filling a pooled buffer from its start.
    pub(crate) fn owned_as(&self, layout: &Layout) -> Result<Self> {
        let fills = self.layout.offset == 0 && self.buffer.len() == self.ty().bytes();
        if fills && !self.buffer.is_foreign() {
            self.arranged(layout)
        } else {
            eager::copy(self, layout)
        }
    }

    /// If it is a large, dense part of a pooled buffer on the host: the same memory as a buffer of
    /// its own, which a storage can take with no copy. That keeps the whole alive.
    pub(crate) fn as_part(&self) -> Option<Self> {
        /// A smaller copy takes no time to speak of.
        const LEAST_BYTES: usize = 1 << 20;
        let (start, bytes) = (self.layout.offset * self.dtype.size(), self.ty().bytes());
        let is_pooled = !self.is_on_gpu() && !self.buffer.is_foreign();
        (is_pooled && self.layout.is_dense() && (LEAST_BYTES..self.buffer.len()).contains(&bytes))
            .then(|| {
                Self::new(
                    Buffer::part(&self.buffer, start..start + bytes),
                    self.dtype,
                    self.layout.rebased(),
                )
            })
    }

    /// The same numbers in row-major order, copied only if need be.
    pub fn to_row_major(&self) -> Result<Self> {
        self.arranged(&Layout::row_major(self.shape()))
    }

    /// The bytes of the elements, if they lie on the host in row-major order.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if self.is_on_gpu() {
            return None;
        }
        let (bytes, size) = (self.buffer.as_bytes(), self.dtype.size());
        let start = (self.layout.offset * size).min(bytes.len());
        self.layout.is_row_major().then(|| &bytes[start..start + self.layout.numel() * size])
    }

    /// The elements, if they are of type `T` and lie on the host in row-major order.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        self.as_bytes().filter(|_| T::DTYPE == self.dtype).map(bytemuck::cast_slice)
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let elements = self.to_device(Device::Cpu)?.to_row_major()?.as_slice().map(<[T]>::to_vec);
        elements.ok_or_else(|| Error::Type(format!("cannot read {} as {}", self.dtype, T::DTYPE)))
    }

    /// A copy as an `ndarray` array.
    pub fn to_ndarray<T: Element>(&self) -> Result<ndarray::ArrayD<T>> {
        ndarray::ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|error| Error::Value(error.to_string()))
    }

    /// The only element.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(
            self.layout.numel() == 1,
            Value,
            "only a tensor of one element converts to a number, and this one has shape {}; \
             reduce it first, or use numpy()",
            Tuple(self.shape())
        );
        if self.is_on_gpu() {
            return transfer::download(self)?.item();
        }
        let bytes = &self.buffer.as_bytes()[self.layout.offset * self.dtype.size()..];
        Ok(with_element!(self.dtype, T => {
            bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).to_scalar()
        }))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.uniform().filter(|_| self.layout.numel() == 1) {
            Some(item) => write!(f, "{item}"),
            None => write!(f, "{}", self.ty()),
        }
    }
}
