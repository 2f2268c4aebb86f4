//! The methods of arrays and buffers that copy, and so run a kernel on one of the devices.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::cpu::{Address, copy_bytes};
use super::eager;
use super::gpu::transfer;
use crate::base::{
    DType, Device, Dims, Element, Error, Layout, Result, Scalar, Tuple, Type, View, ensure,
    with_element,
};
use crate::memory::{Array, Buffer};

impl Buffer {
    pub fn copy_of(bytes: &[u8]) -> Result<Arc<Self>> {
        let buffer = Self::unfilled(bytes.len())?;
        // SAFETY: the new buffer has this length, and nobody else has it yet.
        unsafe { copy_bytes(bytes, Address(buffer.start())) };
        Ok(buffer)
    }

    /// Readies a filled buffer for a write in place, by leaving snapshots with the old memory.
    pub fn unshare(this: &mut Arc<Self>) -> Result<()> {
        if !this.is_foreign() && !Self::is_exclusive(this) {
            *this = match this.resident() {
                Some(resident) => resident.duplicate(this.len())?,
                None => Self::copy_of(this.as_bytes())?,
            };
        }
        Ok(())
    }
}

impl Array {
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

    /// A 0-d array.
    pub fn scalar(value: Scalar, dtype: DType) -> Result<Self> {
        with_element!(dtype, T => Self::from_slice(&[], &[T::from_scalar(value)]))
    }

    /// The same numbers in the memory of a device, copied only if need be.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        match (self.is_on_gpu(), device) {
            (false, Device::Gpu) => transfer::upload(self),
            (true, Device::Cpu) => transfer::download(self),
            _ => Ok(self.clone()),
        }
    }

    /// Applies a view that fits this array's shape.
    pub(crate) fn view(&self, view: &View) -> Result<Self> {
        match view.apply(self.layout()) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => self.to_row_major()?.view(view),
        }
    }

    /// Applies `change`, which keeps a shape, to the elements without their repeats along broadcast
    /// axes, and broadcasts its result.
    pub(crate) fn map_distinct(&self, change: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        change(&self.distinct())?.view(&View::Expand(self.layout().shape.clone()))
    }

    /// The same numbers with the strides of a dense `layout`, copied only if they differ.
    pub(crate) fn arranged(&self, layout: &Layout) -> Result<Self> {
        if self.layout().same_strides(layout) {
            Ok(self.clone())
        } else {
            eager::copy(self, layout)
        }
    }

    /// The same numbers in a dense `layout`, filling a pooled buffer from its start.
    pub(crate) fn owned_as(&self, layout: &Layout) -> Result<Self> {
        let fills = self.layout().offset == 0 && self.buffer().len() == self.ty().bytes();
        if fills && !self.buffer().is_foreign() {
            self.arranged(layout)
        } else {
            eager::copy(self, layout)
        }
    }

    /// The same numbers in dense memory that nothing else reads, its address, and its strides. The
    /// caller may write there for as long as it keeps the array, and uses that for nothing else.
    #[doc(hidden)]
    pub fn into_writable(self) -> Result<(Self, *mut u8, Dims)> {
        let layout = match self.layout() {
            layout if layout.is_row_major() => Layout::row_major(self.shape()),
            layout => layout.compact(),
        };
        let (dtype, owned) = (self.dtype(), self.to_device(Device::Cpu)?.owned_as(&layout)?);
        drop(self);
        let mut buffer = owned.into_buffer();
        Buffer::unshare(&mut buffer)?;
        let (start, strides) = (buffer.start(), layout.strides.clone());
        Ok((Self::new(buffer, dtype, layout), start, strides))
    }

    /// The same numbers, in memory that cannot overlap `buffer`.
    pub(crate) fn disjoint_from(&self, buffer: &Arc<Buffer>) -> Result<Self> {
        let may_overlap = self.buffer().is_foreign() && buffer.is_foreign();
        if may_overlap || Arc::ptr_eq(self.buffer(), buffer) {
            self.map_distinct(|distinct| eager::copy(distinct, &distinct.layout().compact()))
        } else {
            Ok(self.clone())
        }
    }

    /// The same numbers in row-major order, copied only if need be.
    pub fn to_row_major(&self) -> Result<Self> {
        self.arranged(&Layout::row_major(self.shape()))
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let elements = self.to_device(Device::Cpu)?.to_row_major()?.as_slice().map(<[T]>::to_vec);
        elements.ok_or_else(|| Error::Type(format!("cannot read {} as {}", self.dtype(), T::DTYPE)))
    }

    /// A copy as an `ndarray` array.
    pub fn to_ndarray<T: Element>(&self) -> Result<ndarray::ArrayD<T>> {
        ndarray::ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|error| Error::Value(error.to_string()))
    }

    /// The only element.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(
            self.layout().numel() == 1,
            Value,
            "only a tensor of one element converts to a number, and this one has shape {}; \
             reduce it first, or use numpy()",
            Tuple(self.shape())
        );
        Ok(if self.is_on_gpu() { transfer::download(self)?.first() } else { self.first() })
    }
}
