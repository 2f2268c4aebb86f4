//! Python functions as hooks on a tensor's gradient.

use std::any::Any;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use replaygrad::{Hook, Tensor, Value};

use crate::convert::{value, wrap_value};
use crate::errors::{Failure, Outcome};

pub struct PythonHook(pub Py<PyAny>);

impl Hook for PythonHook {
    fn call(&self, grad: &Value) -> replaygrad::Result<Value> {
        let call = |py: Python<'_>| {
            let given = wrap_value(py, grad)?;
            let result = self.0.bind(py).call1((&given,))?;
            // A hook that returns nothing may have changed the gradient in place.
            value(if result.is_none() { &given } else { &result })
        };
        Python::attach(|py| call(py).map_err(Failure::into_rule_error))
    }
}

/// Shows Python's collector the hooks of a tensor, since a hook often refers to its own tensor.
pub fn traverse(tensor: &Tensor, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
    let mut outcome = Ok(());
    tensor.visit_own_hooks(&mut |hook| {
        if let (Some(PythonHook(function)), Ok(())) = ((hook as &dyn Any).downcast_ref(), &outcome)
        {
            outcome = visit.call(function);
        }
    });
    outcome
}

#[pyclass(frozen, module = "replaygrad._core")]
pub struct HookHandle(pub replaygrad::HookHandle);

#[pymethods]
impl HookHandle {
    fn remove(&self) -> Outcome<()> {
        Ok(self.0.remove()?)
    }
}
