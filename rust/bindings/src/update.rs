//! The scope of an optimizer's update.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::convert::Object;

#[pyfunction]
#[pyo3(signature = (function, /, *args, **kwargs))]
pub fn call_as_update<'py>(
    function: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    replaygrad::ops::as_update(|| function.call(args, kwargs))
}
