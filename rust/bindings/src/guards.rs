//! The fast check that the Python state which a trace read is as it was.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyCode, PyComplex, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple,
};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::arrays::bytes_of;
use crate::convert::Object;

/// Rises whenever a module or an optimizer changes, so that their guards can be skipped otherwise.
static CHANGES: AtomicU64 = AtomicU64::new(1);

#[pyfunction]
pub fn note_change() {
    CHANGES.fetch_add(1, Relaxed);
}

pub fn changes() -> u64 {
    CHANGES.load(Relaxed)
}

/// Whether a trace could not tell the two apart: numbers, strings, tuples and arrays by value, and
/// all else by identity.
#[pyfunction]
#[inline]
pub fn same(found: &Object<'_>, expected: &Object<'_>) -> bool {
    found.is(expected) || same_value(found, expected).unwrap_or(false)
}

fn same_value(found: &Object<'_>, expected: &Object<'_>) -> PyResult<bool> {
    if let (Ok(a), Ok(b)) = (found.cast::<PyUntypedArray>(), expected.cast::<PyUntypedArray>()) {
        if a.shape() != b.shape() || !a.dtype().is_equiv_to(&b.dtype()) {
            return Ok(false);
        }
        return match (bytes_of(a), bytes_of(b)) {
            (Some(a), Some(b)) => Ok(a == b),
            _ => same_bytes(found, expected),
        };
    }
    if !found.get_type().is(expected.get_type()) {
        return Ok(false);
    }
    if let (Ok(a), Ok(b)) = (found.cast::<PyFloat>(), expected.cast::<PyFloat>()) {
        return Ok(a.value().to_bits() == b.value().to_bits());
    }
    if let (Ok(a), Ok(b)) = (found.cast::<PyTuple>(), expected.cast::<PyTuple>()) {
        return Ok(a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(&a, &b)));
    }
    if let Ok(constants) =
        found.cast::<PyCode>().map(|it| it.getattr(intern!(it.py(), "co_consts")))
    {
        // Another thread's trace may have swapped in a copy with hooks, which ends with its original.
        return Ok(constants?.get_item(-1)?.get_item(0)?.is(expected));
    }
    let is_plain = found.is_instance_of::<PyInt>()
        || found.is_instance_of::<PyString>()
        || found.is_instance_of::<PyBytes>()
        || found.is_instance_of::<PyComplex>();
    if is_plain {
        return found.eq(expected);
    }
    static SCALAR: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    Ok(found.is_instance(SCALAR.import(found.py(), "numpy", "generic")?)?
        && same_bytes(found, expected)?)
}

fn same_bytes(a: &Object<'_>, b: &Object<'_>) -> PyResult<bool> {
    let name = intern!(a.py(), "tobytes");
    a.call_method0(name)?.eq(b.call_method0(name)?)
}

/// How a guard reads its owner.
#[derive(Clone, Copy)]
enum Access {
    Attribute,
    /// Of a dict or a list, past any override of a subclass.
    Item,
    Length,
    /// All the elements, in order.
    Elements,
    /// What a function returns for the arguments in the key.
    Call,
    /// Whether the items of a dict that the key names are all empty dicts.
    Empty,
}

pub struct Guard {
    access: Access,
    owner: Py<PyAny>,
    key: Py<PyAny>,
    /// The elements; or the one value, or none if the attribute or item must be absent.
    expected: Vec<Py<PyAny>>,
}

/// The access, the owner, the key, and a tuple that holds the expected value or is empty.
pub type GuardSpec<'py> = (String, Py<PyAny>, Py<PyAny>, Bound<'py, PyTuple>);

/// An item of a dict or a list.
pub fn item<'py>(container: &Object<'py>, key: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    match container.cast::<PyDict>() {
        Ok(dict) => dict.get_item(key),
        Err(_) => Ok(container.cast::<PyList>()?.get_item(key.extract()?).ok()),
    }
}

impl Guard {
    pub fn new((access, owner, key, expected): GuardSpec<'_>) -> PyResult<Self> {
        let access = match access.as_str() {
            "attribute" => Access::Attribute,
            "item" => Access::Item,
            "length" => Access::Length,
            "elements" => Access::Elements,
            "call" => Access::Call,
            "empty" => Access::Empty,
            _ => return Err(PyValueError::new_err(format!("{access:?} is not a kind of guard"))),
        };
        let expected = match (access, expected.iter().next()) {
            (Access::Elements, Some(elements)) => elements.extract()?,
            (_, expected) => expected.into_iter().map(Bound::unbind).collect(),
        };
        Ok(Self { access, owner, key, expected })
    }

    /// A read that raises counts as absent, unless it was interrupted, as by Ctrl-C.
    pub fn holds(&self, py: Python<'_>) -> PyResult<bool> {
        let (owner, key) = (self.owner.bind(py), self.key.bind(py));
        let found = match self.access {
            Access::Attribute => key
                .cast::<PyString>()
                .map_err(PyErr::from)
                .and_then(|name| owner.getattr(name))
                .map(Some),
            Access::Item => item(owner, key),
            Access::Call => owner.call1(key.cast::<PyTuple>()?).map(Some),
            Access::Empty => {
                let is_empty = |it: Object<'_>| it.cast::<PyDict>().is_ok_and(|it| it.is_empty());
                let holds = |name| item(owner, &name).ok().flatten().is_some_and(is_empty);
                Ok(Some(
                    PyBool::new(py, key.cast::<PyTuple>()?.iter().all(holds)).to_owned().into_any(),
                ))
            }
            Access::Length => owner.len().map(|len| Some(PyInt::new(py, len).into_any())),
            Access::Elements if owner.is_exact_instance_of::<PyDict>() => {
                return Ok(self.expects(owner.cast::<PyDict>()?.iter().map(|item| item.0)));
            }
            Access::Elements => match owner.cast_exact::<PyList>() {
                Ok(list) => return Ok(self.expects(list.iter())),
                Err(_) => match owner.try_iter().and_then(Iterator::collect::<PyResult<Vec<_>>>) {
                    Ok(elements) => return Ok(self.expects(elements.into_iter())),
                    Err(error) => Err(error),
                },
            },
        };
        match found {
            Err(error) if !error.is_instance_of::<PyException>(py) => Err(error),
            found => Ok(self.expects(found.ok().flatten().into_iter())),
        }
    }

    fn expects<'py>(&self, found: impl ExactSizeIterator<Item = Object<'py>>) -> bool {
        found.len() == self.expected.len()
            && found
                .zip(&self.expected)
                .all(|(found, expected)| same(&found, expected.bind(found.py())))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        [&self.owner, &self.key]
            .into_iter()
            .chain(&self.expected)
            .try_for_each(|held| visit.call(held))
    }
}
