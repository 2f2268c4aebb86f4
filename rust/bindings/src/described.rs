//! Ops by name, with their attributes as Python data.
#![allow(unsafe_code)]

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use replaygrad::Value;
use replaygrad::ops::DescribedOp;

use crate::convert::{Object, value, values, wrap_value};
use crate::errors::Outcome;

fn read(description: &Object<'_>) -> PyResult<DescribedOp> {
    pythonize::depythonize(description)
        .map_err(|error| PyValueError::new_err(format!("{description} is no op: {error}")))
}

fn wrap_all<'py>(py: Python<'py>, values: &[Value]) -> Outcome<Vec<Object<'py>>> {
    values.iter().map(|value| wrap_value(py, value)).collect()
}

/// The outputs of a composite, which `name` and `attributes` give as its Rust struct does. An input
/// that is None is left out.
#[pyfunction]
#[pyo3(signature = (name, /, *inputs, **attributes))]
pub fn composite<'py>(
    name: &Bound<'py, PyString>,
    inputs: &Bound<'py, PyTuple>,
    attributes: Option<&Bound<'py, PyDict>>,
) -> Outcome<Vec<Object<'py>>> {
    let (py, [op, composite]) = (name.py(), [(); 2].map(|()| PyDict::new(name.py())));
    composite.set_item(name, attributes)?;
    op.set_item(intern!(py, "Composite"), composite)?;
    let inputs = inputs.iter().filter(|input| !input.is_none()).map(|input| value(&input));
    wrap_all(py, &read(&op)?.apply_composite(&inputs.collect::<Outcome<Vec<_>>>()?)?)
}

/// The outputs of an op that is described as `outline` does, for as many inputs as the op takes.
#[pyfunction]
pub fn apply<'py>(
    description: &Object<'py>,
    inputs: Vec<Object<'py>>,
) -> Outcome<Vec<Object<'py>>> {
    // SAFETY: the module is private, and the package passes each op its own number of inputs.
    let outputs = unsafe { read(description)?.apply(&values(&inputs)?)? };
    wrap_all(description.py(), &outputs)
}

/// The axes of `tensor` that the trace so far ties to `axis` of `other`.
#[pyfunction]
pub fn tied_axes(tensor: &Object<'_>, other: &Object<'_>, axis: usize) -> Outcome<Vec<usize>> {
    Ok(value(tensor)?.axes_tied_to(&value(other)?, axis)?)
}
