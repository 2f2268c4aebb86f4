//! Concrete, immutable, strided data.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Buffer;
use crate::base::{DType, Element, Layout, Result, Scalar, Type, with_element};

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

    /// As [`Array::from_foreign`], for memory whose axes lie in any order. It gives `None` if the
    /// `strides`, which count elements, leave gaps or overlap.
    ///
    /// # Safety
    /// As for [`Array::from_foreign`], if the strides are dense.
    #[doc(hidden)]
    pub unsafe fn from_foreign_strided(
        ty: &Type,
        strides: &[usize],
        start: NonNull<u8>,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Option<Self> {
        let layout = Layout { shape: ty.shape.clone(), strides: strides.into(), offset: 0 };
        // SAFETY: the caller's contract.
        let buffer = || unsafe { Buffer::foreign(start, ty.bytes(), keeper) };
        layout.is_dense().then(|| Self::new(buffer(), ty.dtype, layout))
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
        self.buffer.is_on_gpu()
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
        (repeats && self.layout.numel() > 0 && !self.is_on_gpu()).then(|| self.first())
    }

    /// The first element of an array on the host.
    pub(crate) fn first(&self) -> Scalar {
        let bytes = &self.buffer.as_bytes()[self.layout.offset * self.dtype.size()..];
        with_element!(self.dtype, T => {
            bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).to_scalar()
        })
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
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.uniform().filter(|_| self.layout.numel() == 1) {
            Some(item) => write!(f, "{item}"),
            None => write!(f, "{}", self.ty()),
        }
    }
}
