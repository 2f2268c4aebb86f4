//! What `replaygrad.func` needs of the engine: mapped tensors, and places of their own on the tape.

use pyo3::prelude::*;
use replaygrad::{Randomness, with_grad};

use crate::convert::{Object, value, wrap_value};
use crate::errors::Outcome;

/// One call of a transformed function.
#[pyclass(frozen, module = "replaygrad._core")]
pub struct Transform(replaygrad::Transform);

#[pymethods]
impl Transform {
    /// Returns `body(transform)`, as a `vmap` if it has a `size`. `draws_differ` tells whether its
    /// examples draw their own random numbers, and is `None` if they may draw none.
    #[staticmethod]
    #[pyo3(signature = (body, size = None, draws_differ = None))]
    fn run<'py>(
        body: &Object<'py>,
        size: Option<usize>,
        draws_differ: Option<bool>,
    ) -> PyResult<Object<'py>> {
        let randomness = match draws_differ {
            None => Randomness::Error,
            Some(false) => Randomness::Same,
            Some(true) => Randomness::Different,
        };
        replaygrad::Transform::run(size.map(|size| (size, randomness)), |it| {
            body.call1((Self(it),))
        })
    }

    /// One tensor for the examples along the first dimension of `batch`.
    fn enter<'py>(&self, batch: &Object<'py>) -> Outcome<Object<'py>> {
        with_grad(true, || wrap_value(batch.py(), &self.0.enter(&value(batch)?)?))
    }

    /// The examples of a tensor, along a new first dimension.
    fn leave<'py>(&self, tensor: &Object<'py>) -> Outcome<Object<'py>> {
        wrap_value(tensor.py(), &self.0.leave(&value(tensor)?)?)
    }

    /// Whether a tensor differs between the examples.
    fn maps(&self, tensor: &Object<'_>) -> Outcome<bool> {
        Ok(self.0.maps(&value(tensor)?))
    }

    /// A copy with a place of its own on the tape.
    #[staticmethod]
    fn track<'py>(tensor: &Object<'py>) -> Outcome<Object<'py>> {
        with_grad(true, || wrap_value(tensor.py(), &replaygrad::Transform::track(&value(tensor)?)?))
    }

    /// Zeros like a tensor, for each example of every open `vmap`.
    #[staticmethod]
    fn zeros_like<'py>(tensor: &Object<'py>) -> Outcome<Object<'py>> {
        wrap_value(tensor.py(), &replaygrad::Transform::zeros_like(&value(tensor)?)?)
    }

    /// Whether a gradient from a tensor could reach more than what this call has tracked.
    fn leads_outside(&self, tensor: &Object<'_>) -> Outcome<bool> {
        Ok(self.0.leads_outside(&value(tensor)?))
    }
}

#[pyfunction]
pub fn is_transforming() -> bool {
    replaygrad::is_transforming()
}
