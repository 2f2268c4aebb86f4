//! Another library's tensors, through the C exchange table of DLPack 1.3. It describes a tensor in a
//! few nanoseconds and with no allocation, so each call can afford to look at all that a plan uses.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::num::NonZero;
use std::ops::Range;
use std::ptr::NonNull;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use replaygrad::{Array, DType, MAX_RANK, Shape, Tensor, Type, Value};
use smallvec::SmallVec;

use crate::convert::Object;
use crate::errors::Outcome;
use crate::openmp::OpenMp;

const CAPSULE: &CStr = c"dlpack_exchange_api";
const VERSION: Version = Version { major: 1, minor: 3 };
const CPU: i32 = 1;
const INT: u8 = 0;
const FLOAT: u8 = 2;
const BOOL: u8 = 6;

#[repr(C)]
struct Version {
    major: u32,
    minor: u32,
}

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::Bool => BOOL,
            DType::I64 => INT,
            DType::F32 | DType::F64 => FLOAT,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    fn ours(self) -> Option<DType> {
        [DType::F32, DType::I64, DType::F64, DType::Bool]
            .into_iter()
            .find(|&it| Self::of(it) == self)
    }
}

/// `DLTensor`.
#[repr(C)]
struct Header {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, and after it what its header points to.
#[repr(C)]
struct Managed {
    version: Version,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    header: Header,
    shape_and_strides: SmallVec<[i64; 8]>,
    _memory: Array,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: `Library::export` made it from a box, and its owner calls this once.
    drop(unsafe { Box::from_raw(managed) });
}

/// `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: Version,
    _unused: [*const c_void; 3],
    adopt: Option<unsafe extern "C" fn(*mut Managed, *mut *mut PyObject) -> c_int>,
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut Header) -> c_int>,
}

/// Where the elements of a tensor are.
#[derive(Clone, PartialEq, Eq)]
pub struct Placement {
    start: usize,
    pub dtype: DataType,
    shape: Shape,
    strides: Shape,
}

impl Placement {
    pub fn addresses(&self) -> Range<usize> {
        let steps = self.shape.iter().zip(&self.strides);
        let last: usize = steps.map(|(extent, step)| extent.saturating_sub(1) * step).sum();
        self.start..self.start + (last + 1) * usize::from(self.dtype.bits / 8)
    }

    /// The strides, unless they are those of row-major order.
    pub fn odd_strides(&self) -> Option<&Shape> {
        let mut expected = 1;
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let fits = |(&extent, &stride): (&usize, &usize)| {
            let fits = extent == 1 || stride == expected;
            expected *= extent;
            fits
        };
        (!axes.all(fits)).then_some(&self.strides)
    }

    /// An array on that very memory, if it is dense and of one of our dtypes.
    fn share(&self, keeper: &Object<'_>) -> Outcome<Option<Array>> {
        let Some(dtype) = self.dtype.ours() else { return Ok(None) };
        let ty = Type::new(dtype, &self.shape)?;
        if ty.numel() == 0 {
            return Ok(Some(Array::from_bytes(&ty, &[])?));
        }
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(self.start));
        let Some(start) = start.filter(|_| self.start.is_multiple_of(dtype.size())) else {
            return Ok(None);
        };
        let keeper = Box::new(keeper.clone().unbind());
        // SAFETY: the library vouches for the memory, and the keeper holds it. Its owner can still
        // move it, so `Library::is_at` is asked before each later use.
        Ok(unsafe { Array::from_foreign_strided(&ty, &self.strides, start, keeper) })
    }
}

/// A library of tensors, and the functions of its own that an exchange with it needs.
#[pyclass(frozen, module = "replaygrad._core")]
pub struct Library {
    adopt: unsafe extern "C" fn(*mut Managed, *mut *mut PyObject) -> c_int,
    describe: unsafe extern "C" fn(*mut PyObject, *mut Header) -> c_int,
    /// Returns a dense copy of a tensor, in one of our dtypes.
    widen: Py<PyAny>,
    /// Counts a write into each tensor of a sequence.
    pub note_writes: Py<PyAny>,
    /// Puts results on the library's tape: see `Loan::link`.
    pub link: Py<PyAny>,
    pub openmp: Option<OpenMp>,
}

#[pymethods]
impl Library {
    #[new]
    fn new(
        table: &Bound<'_, PyCapsule>,
        widen: Py<PyAny>,
        note_writes: Py<PyAny>,
        link: Py<PyAny>,
        gomp_parallel: Option<NonZero<usize>>,
    ) -> PyResult<Self> {
        let table = table.pointer_checked(Some(CAPSULE))?.cast::<Table>();
        // SAFETY: a capsule of this name holds a table that lives as long as the process. Every
        // version of it starts with its number, and the rest is read only for the one that we know.
        let functions = unsafe {
            let table = table.as_ptr();
            ((*table).version.major == VERSION.major).then(|| ((*table).adopt, (*table).describe))
        };
        let Some((Some(adopt), Some(describe))) = functions else {
            return Err(PyTypeError::new_err(
                "this DLPack table is not of version 1, or not whole",
            ));
        };
        // SAFETY: the package has looked this address up in the library's runtime.
        let openmp = gomp_parallel.map(|address| unsafe { OpenMp::at(address.get()) });
        Ok(Self { adopt, describe, widen, note_writes, link, openmp })
    }
}

impl Library {
    /// Lets `read` see the start, the dtype, the shape and the strides of one of its tensors.
    fn look<R>(
        &self,
        tensor: &Object<'_>,
        read: impl FnOnce(usize, DataType, &[i64], &[i64]) -> R,
    ) -> PyResult<R> {
        let mut header = std::mem::MaybeUninit::<Header>::zeroed();
        // SAFETY: the function takes any tensor of the library, and the callers check the class.
        if unsafe { (self.describe)(tensor.as_ptr(), header.as_mut_ptr()) } != 0 {
            return Err(PyErr::fetch(tensor.py()));
        }
        // SAFETY: it has been filled.
        let header = unsafe { header.assume_init() };
        let rank = usize::try_from(header.rank).unwrap_or(usize::MAX);
        if header.device[0] != CPU || rank > MAX_RANK {
            let message = format!("a tensor must be on the CPU, with up to {MAX_RANK} dimensions");
            return Err(PyValueError::new_err(message));
        }
        let list = |start| {
            // SAFETY: each list has `rank` numbers, and stays until Python code runs again.
            if rank == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, rank) } }
        };
        let start = header.data.expose_provenance() + header.byte_offset as usize;
        Ok(read(start, header.dtype, list(header.shape), list(header.strides)))
    }

    pub fn placement(&self, tensor: &Object<'_>) -> PyResult<Placement> {
        let sizes = |list: &[i64]| list.iter().map(|&size| size as usize).collect();
        self.look(tensor, |start, dtype, shape, strides| Placement {
            start,
            dtype,
            shape: sizes(shape),
            strides: sizes(strides),
        })
    }

    pub fn is_at(&self, tensor: &Object<'_>, place: &Placement) -> bool {
        let are = |found: &[i64], known: &[usize]| {
            found.iter().map(|&it| it as usize).eq(known.iter().copied())
        };
        let compare = |start, dtype, shape: &[i64], strides: &[i64]| {
            (start, dtype) == (place.start, place.dtype)
                && are(shape, &place.shape)
                && are(strides, &place.strides)
        };
        self.look(tensor, compare).unwrap_or(false)
    }

    /// A tensor on the memory at `place`, which `keeper` holds, if that can be shared.
    pub fn share(place: &Placement, keeper: &Object<'_>) -> Outcome<Option<Tensor>> {
        Ok(place.share(keeper)?.map(Tensor::sharing).transpose()?)
    }

    /// A tensor with the numbers of `tensor`, and whether it is on the same memory.
    pub fn borrow(&self, tensor: &Object<'_>, place: &Placement) -> Outcome<(Tensor, bool)> {
        match Self::share(place, tensor)? {
            Some(shared) => Ok((shared, true)),
            None => Ok((self.copy(tensor, place)?, false)),
        }
    }

    /// A tensor on a copy of the numbers of `tensor`.
    pub fn copy(&self, tensor: &Object<'_>, place: &Placement) -> Outcome<Tensor> {
        let copy = self.widen.bind(tensor.py()).call1((tensor,))?;
        let shared = Self::share(&self.placement(&copy)?, &copy)?;
        let shared = shared.ok_or_else(|| PyValueError::new_err("a tensor's copy is not dense"))?;
        shared.note_copy_of(place.addresses());
        Ok(shared)
    }

    /// One of the library's tensors with these numbers. It takes their memory, if nothing shares that.
    pub fn export<'py>(&self, py: Python<'py>, value: Value) -> Outcome<Object<'py>> {
        let array = value.array()?.clone();
        drop(value);
        let (memory, start, strides) = array.into_writable()?;
        let (rank, dtype) = (strides.len(), DataType::of(memory.dtype()));
        let sizes = memory.shape().iter().chain(&strides).map(|&size| size as i64).collect();
        let managed = Box::leak(Box::new(Managed {
            version: VERSION,
            context: std::ptr::null_mut(),
            deleter: delete,
            flags: 0,
            header: Header {
                data: start.cast(),
                device: [CPU, 0],
                rank: rank as i32,
                dtype,
                shape: std::ptr::null(),
                strides: std::ptr::null(),
                byte_offset: 0,
            },
            shape_and_strides: sizes,
            _memory: memory,
        }));
        let (shape, strides) = managed.shape_and_strides.split_at(rank);
        (managed.header.shape, managed.header.strides) = (shape.as_ptr(), strides.as_ptr());
        let mut object = std::ptr::null_mut();
        // SAFETY: the library takes the box, and gives a new reference or sets an error.
        unsafe {
            (self.adopt)(managed, &raw mut object);
            Ok(Bound::from_owned_ptr_or_err(py, object)?)
        }
    }
}
