//! The engine's errors as Python exceptions.

use pyo3::exceptions::{
    PyFloatingPointError, PyIndexError, PyMemoryError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::types::PyAnyMethods;
use pyo3::{PyErr, Python, create_exception};
use replaygrad::{Error, RuleError};

create_exception!(
    replaygrad,
    TraceError,
    PyRuntimeError,
    "A compiled function did something that a replay could not repeat."
);

create_exception!(
    replaygrad,
    DeviceError,
    PyRuntimeError,
    "The GPU is absent, lost or out of memory, or cannot take the data; or devices are mixed."
);

create_exception!(
    replaygrad.linalg,
    LinAlgError,
    PyRuntimeError,
    "A matrix is singular or not positive definite, or cannot be factored."
);

/// Either side's error, so that `?` works on both.
pub struct Failure(PyErr);

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// The error that carries it through a backward pass.
    pub fn into_rule_error(self) -> Error {
        Error::Rule(RuleError(std::sync::Arc::new(self.0)))
    }
}

/// The `LinAlgError` that PyTorch's code catches.
pub fn pytorchs_linalg_error(py: Python<'_>, message: &str) -> PyErr {
    let class = py.import("torch.linalg").and_then(|module| module.getattr("LinAlgError"));
    class.and_then(|class| class.call1((message,))).map_or_else(|error| error, PyErr::from_value)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Value(message) => PyValueError::new_err(message),
            Error::Type(message) => PyTypeError::new_err(message),
            Error::Index(message) => PyIndexError::new_err(message),
            Error::Memory(message) => PyMemoryError::new_err(message),
            Error::NonFinite(message) => PyFloatingPointError::new_err(message),
            Error::LinAlg(message) => LinAlgError::new_err(message),
            Error::Trace(message) => TraceError::new_err(message),
            Error::Device(message) => DeviceError::new_err(message),
            Error::Rule(rule) => match rule.0.downcast_ref::<PyErr>() {
                Some(raised) => Python::attach(|py| raised.clone_ref(py)),
                None => PyRuntimeError::new_err(rule.to_string()),
            },
            other => PyRuntimeError::new_err(other.to_string()),
        })
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<pyo3::CastError<'_, '_>> for Failure {
    fn from(error: pyo3::CastError<'_, '_>) -> Self {
        Self(error.into())
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
