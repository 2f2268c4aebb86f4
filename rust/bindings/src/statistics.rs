//! The engine's norms, variances and distances. Reduced axes stay, with extent 1.

use pyo3::prelude::*;

use crate::convert::{Object, value, wrap_value};
use crate::errors::Outcome;

#[pyfunction]
pub fn norm<'py>(input: &Object<'py>, p: f64, axes: Vec<usize>) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.norm(p, &axes)?)
}

/// The variance or its root, and the mean.
#[pyfunction]
pub fn variance<'py>(
    input: &Object<'py>,
    axes: Vec<usize>,
    correction: f64,
    root: bool,
) -> Outcome<(Object<'py>, Object<'py>)> {
    let [dispersion, mean] = value(input)?.variance(&axes, correction, root)?;
    Ok((wrap_value(input.py(), &dispersion)?, wrap_value(input.py(), &mean)?))
}

#[pyfunction]
pub fn cdist<'py>(a: &Object<'py>, b: &Object<'py>, p: f64) -> Outcome<Object<'py>> {
    wrap_value(a.py(), &value(a)?.cdist(&value(b)?, p)?)
}
