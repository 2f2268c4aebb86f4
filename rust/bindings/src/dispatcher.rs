//! The call of a compiled function: find the entry whose guards hold, and replay its plan.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use replaygrad::{Error, Workspace};
use smallvec::SmallVec;

use crate::convert::{Object, wrap};
use crate::effects::{self, HeldLock};
use crate::entry::{Admission, Entry, Miss};
use crate::errors::{Failure, Outcome, pytorchs_linalg_error};
use crate::exchange::Loan;
use crate::leaves::{Arguments, Converted, Leaf};

/// The base of Python's compiled function, which supplies `_call_slowly`, `_lock` and
/// `_on_nonfinite`.
#[pyclass(frozen, subclass, module = "replaygrad._core")]
pub struct Dispatcher {
    /// The one that was used last comes first.
    #[pyo3(get, name = "_entries")]
    entries: Py<PyList>,
    workspace: Workspace,
    replays: AtomicU64,
    /// The count of replays from which every call goes to `_call_slowly`.
    audit_at: AtomicU64,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        let entries = PyList::empty(_args.py()).unbind();
        Self {
            entries,
            workspace: Workspace::default(),
            replays: AtomicU64::new(0),
            audit_at: AtomicU64::new(u64::MAX),
        }
    }

    #[getter]
    fn _replays(&self) -> u64 {
        self.replays.load(Relaxed)
    }

    #[getter(_audit_at)]
    fn audit_at(&self) -> u64 {
        self.audit_at.load(Relaxed)
    }

    #[setter(_audit_at)]
    fn set_audit_at(&self, replays: u64) {
        self.audit_at.store(replays, Relaxed);
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Object<'py>> {
        let py = this.py();
        let is_audit_due = this.get()._replays() >= this.get().audit_at();
        if kwargs.is_none_or(|kwargs| kwargs.is_empty())
            && !is_audit_due
            && !replaygrad::is_tracing()
            && !replaygrad::is_transforming()
        {
            let leaves: SmallVec<[Object<'py>; 4]> = args.iter().collect();
            if let Some(result) =
                replay(this, this.get().entries.bind(py), py.None().bind(py), &leaves, &[])?
            {
                return Ok(result);
            }
        }
        Ok(this.call_method1(intern!(py, "_call_slowly"), (args, kwargs))?)
    }

    /// The result in a tuple of one, or `None` if none of `entries` can serve the call.
    fn _replay<'py>(
        this: &Bound<'py, Self>,
        entries: &Bound<'py, PyList>,
        structure: &Object<'py>,
        leaves: Vec<Object<'py>>,
        origins: Vec<Converted>,
    ) -> Outcome<Option<(Object<'py>,)>> {
        Ok(replay(this, entries, structure, &leaves, &origins)?.map(|result| (result,)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.entries)
    }
}

fn replay<'py>(
    this: &Bound<'py, Dispatcher>,
    entries: &Bound<'py, PyList>,
    structure: &Object<'py>,
    objects: &[Object<'py>],
    origins: &[Converted],
) -> Outcome<Option<Object<'py>>> {
    let (py, leaves) = (this.py(), Leaf::converted(objects, origins));
    let mut arguments: Arguments<'_> = leaves.iter().filter_map(Leaf::argument).collect();
    let (given, mut lock) = (arguments.len(), None);
    for (place, object) in entries.iter().enumerate() {
        let entry = object.cast::<Entry>()?.get();
        arguments.truncate(given);
        if (entry.program.is_some() || entry.exchange.is_some()) && lock.is_none() {
            lock = Some(HeldLock::acquire(this)?);
        }
        let Admission { state, loan } =
            match entry.admit(structure, objects, &leaves, &mut arguments) {
                Ok(admission) => admission,
                Err(Miss::Interrupted(error)) => return Err(error.into()),
                Err(_) => continue,
            };
        if place > 0 && entries.get_item(place).is_ok_and(|found| found.is(&object)) {
            entries.del_item(place)?;
            entries.insert(0, &object)?;
        }
        let (plan, workspace) = (&entry.plan.get().0, &this.get().workspace);
        let unseed = loan.as_ref().map(Loan::seed).transpose()?.flatten();
        let (call, exchange) =
            (|| plan.call(workspace, &arguments), entry.exchange.as_ref().map(Py::get));
        let outcome = py.detach(|| exchange.map_or_else(call, |it| it.run(call)));
        if let Some(unseed) = unseed.filter(|_| !matches!(outcome, Ok(Some(_)))) {
            unseed.call0()?;
        }
        let results = match outcome {
            Ok(Some(results)) => results,
            // Another thread changed a tensor after the guards were checked.
            Ok(None) => continue,
            Err(error @ Error::NonFinite(_)) => {
                let error = PyErr::from(Failure::from(error));
                return Ok(Some(this.call_method1(intern!(py, "_on_nonfinite"), (error,))?));
            }
            Err(Error::LinAlg(message)) if exchange.is_some() => {
                return Err(pytorchs_linalg_error(py, &message).into());
            }
            Err(error) => return Err(error.into()),
        };
        this.get().replays.fetch_add(1, Relaxed);
        let (rebuild, mut results) = (entry.rebuild.as_ref(), results);
        let mut tensors = match loan {
            Some(loan) => loan.close(results)?,
            None if rebuild.is_none() => return results.pop().map(|it| wrap(py, it)).transpose(),
            None => results.into_iter().map(|it| wrap(py, it)).collect::<Outcome<Vec<_>>>()?,
        };
        let Some(rebuild) = rebuild else { return Ok(tensors.pop()) };
        return Ok(Some(match state {
            Some(state) => effects::commit(rebuild.bind(py), &tensors, &state)?,
            None => rebuild.bind(py).call1((tensors,))?,
        }));
    }
    Ok(None)
}
