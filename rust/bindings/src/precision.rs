//! The precision of products, and the matrix unit that gains by it.

use pyo3::prelude::*;
use replaygrad::cpu::{MatrixUnit, Target};
use replaygrad::{Error, Precision, PrecisionSettings};

use crate::errors::Outcome;

#[pyfunction]
pub fn get_matmul_precision() -> u8 {
    Precision::of_process() as u8
}

#[pyfunction]
pub fn set_matmul_precision(code: usize) -> Outcome<()> {
    let unknown = || Error::Value(format!("{code} is not the code of a precision"));
    Precision::ALL.get(code).ok_or_else(unknown)?.make_default();
    Ok(())
}

#[pyfunction]
pub fn is_autocast_enabled() -> bool {
    PrecisionSettings::current().autocast
}

#[pyfunction]
pub fn set_autocast(enabled: bool) -> bool {
    PrecisionSettings::set_autocast(enabled)
}

#[pyfunction]
pub fn exact_products(enabled: bool) -> bool {
    PrecisionSettings::set_fixed(enabled.then_some(Precision::Highest)).is_some()
}

#[pyfunction]
pub fn matrix_unit() -> Outcome<Option<&'static str>> {
    Ok(Target::current()?.matrix_unit()?.map(MatrixUnit::name))
}

#[pyfunction]
pub fn describe_matrix_unit() -> Outcome<String> {
    Ok(Target::current()?.describe_matrix_unit()?)
}
