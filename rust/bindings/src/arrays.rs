//! The memory of NumPy arrays, in both directions. A reference to an array keeps its memory in place,
//! unless the user opts out of NumPy's own safety with `resize(refcheck=False)`.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use replaygrad::{Array, DType, Device, MAX_RANK, Shape, Slice, Type};

use crate::errors::Outcome;

/// The bytes of an array that is C-contiguous.
pub fn bytes_of<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [u8]> {
    let len = array.len() * array.dtype().itemsize();
    // SAFETY: a contiguous array has that many bytes from its data pointer, which the reference keeps
    // alive. Python code may write them meanwhile; kernels take any bits, and read an index once.
    array.is_c_contiguous().then(|| unsafe {
        let start = (*array.as_array_ptr()).fields.data.cast::<u8>();
        std::slice::from_raw_parts(
            if len == 0 { NonNull::<u64>::dangling().as_ptr().cast() } else { start },
            len,
        )
    })
}

/// A plain array that the engine can read as it lies.
pub struct Ready<'a> {
    dtype: DType,
    /// A copy, because another thread may reshape the array.
    shape: Shape,
    bytes: &'a [u8],
    /// The addresses of the array that Python made this one from.
    pub origin: Option<Range<usize>>,
}

impl<'a> Ready<'a> {
    /// `None` for anything that Python must convert first.
    pub fn new(object: &'a Bound<'_, PyAny>) -> Option<Self> {
        let array = object.cast_exact::<PyUntypedArray>().ok()?;
        let descriptor = array.dtype();
        let dtype = match (descriptor.kind(), descriptor.itemsize()) {
            (b'f', 4) => DType::F32,
            (b'f', 8) => DType::F64,
            (b'i', 8) => DType::I64,
            (b'b', 1) => DType::Bool,
            _ => return None,
        };
        let bytes = bytes_of(array)?;
        let is_plain = descriptor.is_native_byteorder() != Some(false)
            && bytes.as_ptr().addr().is_multiple_of(dtype.size());
        is_plain.then(|| Self {
            dtype,
            shape: Shape::from_slice(array.shape()),
            bytes,
            origin: None,
        })
    }

    pub fn slice(&self) -> Slice<'_> {
        let slice = Slice::new(self.dtype, &self.shape, self.bytes);
        let slice = slice.expect("its size and alignment are checked");
        self.origin.clone().map_or(slice, |origin| slice.copied_from(origin))
    }
}

/// An array on the very memory of a NumPy array, if that is ready and writable.
pub fn share(object: &Bound<'_, PyAny>) -> Outcome<Option<Array>> {
    let Some(ready) = Ready::new(object).filter(|ready| ready.shape.len() <= MAX_RANK) else {
        return Ok(None);
    };
    // SAFETY: it is an array.
    let header = unsafe { &*object.cast::<PyUntypedArray>()?.as_array_ptr() };
    let is_writable = header.fields.flags & NPY_ARRAY_WRITEABLE != 0 && !ready.bytes.is_empty();
    let Some(start) = NonNull::new(header.fields.data.cast()).filter(|_| is_writable) else {
        return Ok(None);
    };
    let (ty, keeper) = (Type::new(ready.dtype, &ready.shape)?, Box::new(object.clone().unbind()));
    // SAFETY: the memory is aligned, writable and of this size, and the keeper holds its array.
    Ok(Some(unsafe { Array::from_foreign(&ty, start, keeper) }))
}

/// Notes that the function under trace may have read the memory of a NumPy array by now.
#[pyfunction]
pub fn note_array_read(start: usize, end: usize) -> Outcome<()> {
    Ok(replaygrad::note_array_read(start..end)?)
}

/// Copies an array's numbers into a new NumPy array, from `numpy.empty`, so that NumPy reports a
/// lack of memory.
pub fn to_numpy<'py>(py: Python<'py>, array: &Array) -> Outcome<Bound<'py, PyAny>> {
    static EMPTY: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    let row_major = array.to_device(Device::Cpu)?.to_row_major()?;
    let bytes = row_major.as_bytes().expect("it is row-major");
    let arguments = (array.shape(), array.dtype().to_string());
    let result = EMPTY.import(py, "numpy", "empty")?.call1(arguments)?;
    let empty = result.cast::<PyUntypedArray>()?;
    assert_eq!(bytes_of(empty).map(<[u8]>::len), Some(bytes.len()));
    // SAFETY: the new array has that many bytes, and nobody else has it yet.
    let to = unsafe {
        std::slice::from_raw_parts_mut((*empty.as_array_ptr()).fields.data.cast(), bytes.len())
    };
    replaygrad::cpu::copy_from(to, bytes);
    Ok(result)
}
