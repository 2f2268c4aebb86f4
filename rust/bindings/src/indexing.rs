//! The engine's ops that work by position, and the checks that go with them.

use pyo3::prelude::*;
use replaygrad::Value;

use crate::convert::{Object, value, values, wrap_value};
use crate::errors::Outcome;

#[pyfunction]
pub fn gather<'py>(data: &Object<'py>, axis: usize, index: &Object<'py>) -> Outcome<Object<'py>> {
    wrap_value(data.py(), &value(data)?.gather(axis, &value(index)?)?)
}

#[pyfunction]
pub fn scatter<'py>(
    data: &Object<'py>,
    axis: usize,
    index: &Object<'py>,
    source: &Object<'py>,
    add: bool,
) -> Outcome<Object<'py>> {
    wrap_value(data.py(), &value(data)?.scatter(axis, &value(index)?, &value(source)?, add)?)
}

#[pyfunction]
pub fn flip<'py>(data: &Object<'py>, axes: Vec<usize>) -> Outcome<Object<'py>> {
    wrap_value(data.py(), &value(data)?.flip(&axes)?)
}

#[pyfunction]
pub fn resample<'py>(
    data: &Object<'py>,
    axis: usize,
    places: &Object<'py>,
    weights: &Object<'py>,
) -> Outcome<Object<'py>> {
    wrap_value(data.py(), &value(data)?.resample(axis, &value(places)?, &value(weights)?)?)
}

#[pyfunction]
pub fn nonzero<'py>(mask: &Object<'py>) -> Outcome<Object<'py>> {
    wrap_value(mask.py(), &value(mask)?.nonzero()?)
}

#[pyfunction]
pub fn cat<'py>(py: Python<'py>, parts: Vec<Object<'py>>, axis: usize) -> Outcome<Object<'py>> {
    wrap_value(py, &Value::concat(&values(&parts)?, axis)?)
}

#[pyfunction]
pub fn stack<'py>(py: Python<'py>, parts: Vec<Object<'py>>, axis: usize) -> Outcome<Object<'py>> {
    wrap_value(py, &Value::stack(&values(&parts)?, axis)?)
}

#[pyfunction]
pub fn is_known_below(index: &Object<'_>, extent: usize) -> Outcome<bool> {
    Ok(value(index)?.is_known_below(extent)?)
}

#[pyfunction]
pub fn checked_index<'py>(
    user: &str,
    index: &Object<'py>,
    extent: usize,
    wraps: bool,
) -> Outcome<Object<'py>> {
    wrap_value(index.py(), &value(index)?.checked_index(user, extent, wraps)?)
}

#[pyfunction]
pub fn require(condition: &Object<'_>, message: &str) -> Outcome<()> {
    Ok(value(condition)?.require(message)?)
}
