//! The profiler, and the phases that it sorts ops into.

use pyo3::exceptions::PyValueError;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use replaygrad::Type;
use replaygrad::profile::{self, Phase};

use crate::convert::Object;
use crate::errors::Outcome;

const PHASES: [(&str, Phase); 4] = [
    ("forward", Phase::Forward),
    ("loss", Phase::Loss),
    ("backward", Phase::Backward),
    ("optimizer", Phase::Optimizer),
];

#[pyfunction]
#[pyo3(signature = (phase, function, /, *args, **kwargs))]
pub fn call_in_phase<'py>(
    phase: &str,
    function: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    let Some((_, phase)) = PHASES.iter().find(|named| named.0 == phase) else {
        return Err(PyValueError::new_err(format!("{phase:?} is not a phase")));
    };
    phase.scope(|| function.call(args, kwargs))
}

#[pyfunction]
pub fn start_profile() -> Outcome<()> {
    Ok(profile::start()?)
}

type Total = (&'static str, String, &'static str, Vec<String>, Vec<String>, u64, u64, u64, f64);

/// The totals, the events and the seconds that have passed, as `_core.pyi` describes them.
#[pyfunction]
pub fn stop_profile(py: Python<'_>) -> Outcome<(Vec<Total>, Bound<'_, PyBytes>, f64)> {
    let profile = profile::stop()?;
    let names = |types: &[Type]| types.iter().map(Type::to_string).collect();
    let totals =
        profile.totals.iter().map(|profile::Total { work, phase, calls, time, .. }| {
            let phase = PHASES.iter().find(|named| named.1 == *phase).map_or("", |named| named.0);
            let (title, inputs, outputs) =
                (work.title.clone(), names(&work.inputs), names(&work.outputs));
            (
                work.kind,
                title,
                phase,
                inputs,
                outputs,
                work.flops,
                work.bytes,
                *calls,
                time.as_secs_f64(),
            )
        });
    let words = profile.events.iter().flat_map(|e| [e.total as u64, e.start, e.duration]);
    let events: Vec<u8> = words.flat_map(u64::to_ne_bytes).collect();
    Ok((totals.collect(), PyBytes::new(py, &events), profile.elapsed.as_secs_f64()))
}

/// Calls a function with each of its tasks on this thread. Returns their seconds, for each fork and join.
#[pyfunction]
pub fn time_tasks(function: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<f64>>> {
    let mut outcome = Ok(());
    let jobs = replaygrad::cpu::time_tasks(|| outcome = function.call0().map(drop));
    outcome.map(|()| {
        jobs.iter().map(|tasks| tasks.iter().map(Duration::as_secs_f64).collect()).collect()
    })
}
