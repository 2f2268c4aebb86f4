//! The changes to Python's state that follow a replay, as part of its commit.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::Object;

/// How often `rebuild` is tried. It fails only if a signal handler raises in it.
const ATTEMPTS: usize = 8;

/// A dispatcher's lock, which is held until this is dropped.
pub struct HeldLock<'py>(Object<'py>);

impl<'py> HeldLock<'py> {
    pub fn acquire(dispatcher: &Object<'py>) -> PyResult<Self> {
        let lock = dispatcher.call_method0(intern!(dispatcher.py(), "_lock"))?;
        lock.call_method0(intern!(lock.py(), "acquire"))?;
        Ok(Self(lock))
    }
}

impl Drop for HeldLock<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.call_method0(intern!(self.0.py(), "release")) {
            error.write_unraisable(self.0.py(), Some(&self.0));
        }
    }
}

/// Builds the result, and makes every effect. The plan has run, so an error waits until the end.
pub fn commit<'py>(
    rebuild: &Object<'py>,
    tensors: &[Object<'py>],
    state: &Object<'py>,
) -> PyResult<Object<'py>> {
    let (mut first_error, mut attempts) = (None, 1);
    let (result, effects): (Object<'py>, Vec<Bound<'py, PyTuple>>) = loop {
        match rebuild.call1((tensors, state)) {
            Ok(built) => break built.extract()?,
            Err(error) if attempts == ATTEMPTS => return Err(first_error.unwrap_or(error)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
        attempts += 1;
    };
    for effect in &effects {
        let made = effect.get_item(0).and_then(|it| it.call1(effect.get_slice(1, effect.len())));
        first_error = first_error.or(made.err());
    }
    first_error.map_or(Ok(result), Err)
}
