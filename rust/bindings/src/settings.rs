//! Threads, the instruction set, the default dtype, and the counters of the process.

use pyo3::prelude::*;
use replaygrad::{DType, cpu};

use crate::convert::dtype_of;
use crate::errors::Outcome;

#[pyfunction]
pub fn get_num_threads() -> Outcome<usize> {
    Ok(cpu::thread_count()?)
}

#[pyfunction]
pub fn set_num_threads(count: usize) -> Outcome<()> {
    Ok(cpu::set_thread_count(count)?)
}

#[pyfunction]
pub fn instruction_set() -> Outcome<&'static str> {
    Ok(cpu::Target::current()?.isa().name())
}

#[pyfunction]
pub fn measure_peak(dtype: usize) -> Outcome<f64> {
    Ok(cpu::measure_peak(dtype_of(dtype)?)?)
}

#[pyfunction]
pub fn get_default_dtype() -> u8 {
    DType::default_float() as u8
}

#[pyfunction]
pub fn set_default_dtype(dtype: usize) -> Outcome<()> {
    Ok(dtype_of(dtype)?.make_default()?)
}

/// Allocations, reuses and idle bytes.
#[pyfunction]
pub fn pool_stats() -> (u64, u64, usize) {
    let stats = replaygrad::pool_stats();
    (stats.allocations, stats.reuses, stats.idle_bytes)
}

#[pyfunction]
pub fn before_fork() {
    replaygrad::before_fork();
}

#[pyfunction]
pub fn after_fork(in_child: bool) {
    replaygrad::after_fork(in_child);
}
