//! The stream of random numbers behind a generator.

use pyo3::prelude::*;
use replaygrad::{DType, Type, ops};

use crate::convert::{Object, device_of, dtype_of, wrap, wrap_value};
use crate::errors::Outcome;

#[pyclass(frozen, module = "replaygrad._core")]
pub struct Generator(ops::Generator);

#[pymethods]
impl Generator {
    #[new]
    fn new(seed: u64) -> Outcome<Self> {
        Ok(Self(ops::Generator::new(seed)?))
    }

    fn seed(&self, seed: u64) -> Outcome<()> {
        Ok(self.0.seed(seed)?)
    }

    fn window(&self, start: usize, total: usize) -> Outcome<Self> {
        Ok(Self(self.0.window(start, total)?))
    }

    /// The state from which to draw numbers of this type. The stream moves on past them.
    fn reserve<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<usize>,
        dtype: usize,
    ) -> Outcome<Object<'py>> {
        wrap_value(py, &self.0.reserve(&Type::new(dtype_of(dtype)?, &shape)?)?)
    }

    fn state<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.0.state().clone())
    }

    fn uniform<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<usize>,
        dtype: usize,
        device: Option<u8>,
    ) -> Outcome<Object<'py>> {
        let (ty, device) = (Type::new(dtype_of(dtype)?, &shape)?, device_of(device));
        wrap_value(py, &self.0.uniform_on(&ty, device)?)
    }

    /// Without a bound, they have 63 bits and are drawn on the host.
    fn integers<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<usize>,
        below: Option<i64>,
        device: Option<u8>,
    ) -> Outcome<Object<'py>> {
        let numbers = match below {
            Some(below) => self.0.integers_on(&shape, below, device_of(device))?,
            None => self.0.uniform(&Type::new(DType::I64, &shape)?)?.placed(device_of(device))?,
        };
        wrap_value(py, &numbers)
    }

    fn permutation<'py>(&self, py: Python<'py>, count: usize) -> Outcome<Object<'py>> {
        wrap_value(py, &self.0.permutation(count)?)
    }

    fn normal<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<usize>,
        dtype: usize,
        device: Option<u8>,
    ) -> Outcome<Object<'py>> {
        let (ty, device) = (Type::new(dtype_of(dtype)?, &shape)?, device_of(device));
        wrap_value(py, &self.0.normal_on(&ty, device)?)
    }
}
