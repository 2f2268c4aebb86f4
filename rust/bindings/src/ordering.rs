//! The engine's ops that run along one axis: scans, sorting and searching.

use pyo3::prelude::*;

use crate::convert::{Object, value, wrap_value};
use crate::errors::Outcome;

#[pyfunction]
pub fn cumsum<'py>(input: &Object<'py>, axis: usize) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.cumsum(axis)?)
}

#[pyfunction]
pub fn cumprod<'py>(input: &Object<'py>, axis: usize) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.cumprod(axis)?)
}

/// The positions that a sort would put at the ranks from `start` up to `end`.
#[pyfunction]
pub fn argsort<'py>(
    input: &Object<'py>,
    axis: usize,
    descending: bool,
    start: usize,
    end: usize,
) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.ranked(axis, descending, start..end)?)
}

#[pyfunction]
pub fn searchsorted<'py>(
    rows: &Object<'py>,
    values: &Object<'py>,
    right: bool,
) -> Outcome<Object<'py>> {
    wrap_value(rows.py(), &value(rows)?.searchsorted(&value(values)?, right)?)
}
