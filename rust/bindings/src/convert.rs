//! From whatever Python passes for a tensor to the engine's values, and back to `Tensor`.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyType};
use replaygrad::{DType, Device, Scalar, Tensor, Value, is_tracing};

use crate::arrays::{self, Ready};
use crate::errors::Outcome;
use crate::tensor::TensorBase;

pub type Object<'py> = Bound<'py, PyAny>;

struct Hooks {
    tensor_class: Py<PyType>,
    /// `TensorBase.__new__`, which skips the conversions of the subclass's own.
    instantiate: Py<PyAny>,
    /// Turns anything else into a tensor or a ready array, or raises.
    prepare: Py<PyAny>,
}

static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[pyfunction]
pub fn register(py: Python<'_>, tensor_class: Py<PyType>, prepare: Py<PyAny>) -> PyResult<()> {
    let instantiate = py.get_type::<TensorBase>().getattr("__new__")?.unbind();
    HOOKS.get_or_init(py, || Hooks { tensor_class, instantiate, prepare });
    Ok(())
}

fn hooks(py: Python<'_>) -> PyResult<&Hooks> {
    HOOKS.get(py).ok_or_else(|| PyRuntimeError::new_err("import replaygrad, not replaygrad._core"))
}

const DTYPES: [DType; 4] = [DType::Bool, DType::I64, DType::F32, DType::F64];

/// Python names a dtype by its place in the order of promotion.
pub fn dtype_of(code: usize) -> PyResult<DType> {
    DTYPES
        .get(code)
        .copied()
        .ok_or_else(|| PyValueError::new_err(format!("no dtype has code {code}")))
}

/// Python names the CPU 0 and the GPU 1. `None` is no device.
pub fn device_of(code: Option<u8>) -> Option<Device> {
    code.map(|code| if code == 0 { Device::Cpu } else { Device::Gpu })
}

pub fn wrap(py: Python<'_>, tensor: Tensor) -> Outcome<Object<'_>> {
    wrap_base(py, TensorBase { tensor, weak: false })
}

fn wrap_base(py: Python<'_>, base: TensorBase) -> Outcome<Object<'_>> {
    let hooks = hooks(py)?;
    Ok(hooks.instantiate.bind(py).call1((&hooks.tensor_class, base))?)
}

pub fn wrap_value<'py>(py: Python<'py>, value: &Value) -> Outcome<Object<'py>> {
    wrap(py, Tensor::new(value)?)
}

/// A Python bool, int or float.
pub fn number(object: &Object<'_>) -> PyResult<Option<Scalar>> {
    Ok(if let Ok(float) = object.cast::<PyFloat>() {
        Some(Scalar::Float(float.value()))
    } else if let Ok(truth) = object.cast::<PyBool>() {
        Some(Scalar::Bool(truth.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        let too_large = |_| PyValueError::new_err("an integer does not fit int64; use a float");
        Some(Scalar::Int(object.extract().map_err(too_large)?))
    } else {
        None
    })
}

/// The value of a tensor, a number, an array, a list, or anything with `__array__`.
pub fn value(object: &Object<'_>) -> Outcome<Value> {
    // Under a trace every array goes through Python, which guards its contents.
    if let Some(value) = direct(object, !is_tracing())? {
        return Ok(value);
    }
    let prepared = hooks(object.py())?.prepare.bind(object.py()).call1((object,))?;
    let unready = || PyValueError::new_err("the data did not convert to a plain array").into();
    direct(&prepared, true)?.ok_or_else(unready)
}

fn direct(object: &Object<'_>, arrays_too: bool) -> Outcome<Option<Value>> {
    if let Ok(base) = object.cast::<TensorBase>() {
        let value = base.get().tensor.read()?;
        return Ok(Some(if base.get().weak { value.into_weak() } else { value }));
    }
    if let Some(number) = number(object)? {
        return Ok(Some(Value::number(number)?));
    }
    let ready = Ready::new(object).filter(|_| arrays_too);
    Ok(ready.map(|ready| ready.slice().to_array()).transpose()?.map(Value::from))
}

pub fn values(objects: &[Object<'_>]) -> Outcome<Vec<Value>> {
    objects.iter().map(value).collect()
}

pub fn optional_value(object: Option<&Object<'_>>) -> Outcome<Option<Value>> {
    object.map(value).transpose()
}

/// A new tensor with the value of `data`, and its history. `order` lays its axes out in memory.
#[pyfunction]
#[pyo3(signature = (data, order=None))]
pub fn to_tensor<'py>(data: &Object<'py>, order: Option<Vec<usize>>) -> Outcome<Object<'py>> {
    let value = value(data)?;
    let tensor =
        order.map_or_else(|| Tensor::new(&value), |order| Tensor::with_order(&value, &order));
    wrap(data.py(), tensor?)
}

/// What the tensor of an array with gaps says to a write.
pub const HAS_GAPS: &str = "it cannot write into an array with such strides; use tensor(array) for \
                            a copy, slice from_numpy(whole), or pass np.ascontiguousarray(array)";

/// A tensor on the memory of an array, or `None` if that cannot be shared.
#[pyfunction]
#[pyo3(signature = (array, read_only = false))]
pub fn from_numpy<'py>(array: &Object<'py>, read_only: bool) -> Outcome<Option<Object<'py>>> {
    let Some(shared) = arrays::share(array)? else { return Ok(None) };
    let tensor = Tensor::sharing_unless(shared, read_only.then_some(HAS_GAPS))?;
    wrap(array.py(), tensor).map(Some)
}

/// The same tensor, made to promote as a Python number does.
#[pyfunction]
pub fn weakened<'py>(tensor: &Bound<'py, TensorBase>) -> Outcome<Object<'py>> {
    wrap_base(tensor.py(), TensorBase { tensor: tensor.get().tensor.clone(), weak: true })
}
