//! Tracing a Python function to a plan.

use std::collections::BTreeMap;

use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use replaygrad::Executable;

use crate::convert::{Object, wrap};
use crate::errors::{Failure, Outcome};
use crate::leaves::{Arguments, Converted, Leaf};
use crate::tensor::TensorBase;

#[pyclass(frozen, module = "replaygrad._core")]
pub struct Plan(pub Executable);

#[pymethods]
impl Plan {
    /// Instructions by kind; then temporaries, buffers, and unpooled, arena and held bytes.
    fn stats(&self) -> (BTreeMap<&'static str, usize>, [usize; 5]) {
        let s = self.0.stats();
        (
            s.instructions,
            [
                s.allocations,
                s.buffers,
                s.unpooled_bytes,
                s.arena_bytes,
                s.constant_bytes + s.code_bytes,
            ],
        )
    }

    fn flops(&self) -> u64 {
        self.0.flops()
    }

    fn allows_rounding(&self) -> bool {
        self.0.allows_rounding()
    }

    fn explain(&self) -> String {
        self.0.explain()
    }

    fn is_equivalent(&self, other: &Self) -> bool {
        self.0.is_equivalent(&other.0)
    }
}

/// Traces `function`, which takes the leaves, with stand-ins for tensors, arrays and floats, and
/// returns a list of tensors. It may be called more than once.
#[pyfunction]
pub fn trace<'py>(
    leaves: Vec<Object<'py>>,
    origins: Vec<Converted>,
    function: &Object<'py>,
) -> Outcome<Plan> {
    let (py, kinds) = (function.py(), Leaf::converted(&leaves, &origins));
    let arguments: Arguments<'_> = kinds.iter().filter_map(Leaf::argument).collect();
    // The engine may answer an error by another trace, which must not lose a Ctrl-C.
    let mut interrupt: Option<PyErr> = None;
    let executable = replaygrad::compile(&arguments, |stand_ins| {
        if let Some(interrupt) = &interrupt {
            return Err(interrupt.clone_ref(py).into());
        }
        let (mut stand_ins, mut given) = (stand_ins.iter(), Vec::<Object<'py>>::new());
        for (kind, leaf) in kinds.iter().zip(&leaves) {
            given.push(match kind {
                Leaf::Static(_) => leaf.clone(),
                Leaf::Repeat(place) => given[*place].clone(),
                _ => wrap(py, stand_ins.next().expect("each argument has one").clone())?,
            });
        }
        let results = function.call1((given,)).inspect_err(|error| {
            interrupt = (!error.is_instance_of::<PyException>(py)).then(|| error.clone_ref(py));
        });
        let results: Vec<Bound<'_, TensorBase>> = results?.extract()?;
        Outcome::Ok(results.iter().map(|result| result.get().tensor.clone()).collect())
    });
    interrupt.map_or(executable.map(Plan), |interrupt| Err(interrupt.into()))
}

#[pyfunction]
pub fn is_tracing() -> bool {
    replaygrad::is_tracing()
}

#[pyfunction]
pub fn untraced<'py>(function: &Object<'py>) -> PyResult<Object<'py>> {
    replaygrad::untraced(|| function.call0())
}

#[pyfunction]
pub fn add_float_argument(py: Python<'_>) -> Outcome<Object<'_>> {
    wrap(py, replaygrad::add_float_argument()?)
}

#[pyfunction]
pub fn add_tensor_argument<'py>(py: Python<'py>, tensor: &TensorBase) -> Outcome<Object<'py>> {
    wrap(py, replaygrad::add_tensor_argument(&tensor.tensor)?)
}

#[pyfunction]
pub fn argument_count() -> Outcome<usize> {
    Ok(replaygrad::argument_count()?)
}

/// Traces the backward pass from the results. If that fails, only a pass through them will raise.
#[pyfunction]
pub fn prepare_backward(py: Python<'_>, results: Vec<Bound<'_, TensorBase>>) -> PyResult<()> {
    let results: Vec<_> = results.iter().map(|result| result.get().tensor.clone()).collect();
    let Err(error) = replaygrad::prepare_backward(&results) else { return Ok(()) };
    let error = PyErr::from(Failure::from(error));
    let can_wait =
        error.is_instance_of::<PyException>(py) && !error.is_instance_of::<PyMemoryError>(py);
    if can_wait && replaygrad::is_tracing() { Ok(()) } else { Err(error) }
}

#[pyfunction]
pub fn refuse_backward(reason: &str) -> Outcome<()> {
    Ok(replaygrad::refuse_backward(reason)?)
}
