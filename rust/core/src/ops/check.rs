//! The check that stops a step before it writes NaN or infinity into the weights.

use super::{Op, Primitive, Shared, Types, expect_floats};
use crate::error::Result;
use crate::tensor::{Type, Value};

/// Fails unless every input is finite. With `norm`, their joint sum of squares must be finite too.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct CheckFinite {
    /// What to call each input in the error.
    pub names: Shared<String>,
    pub norm: bool,
}

impl Primitive for CheckFinite {
    fn name(&self) -> &'static str {
        "check_finite"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        inputs.chunks(1).try_for_each(|input| expect_floats("check_finite", input))?;
        Ok(Types::new())
    }

    fn can_fail(&self) -> bool {
        true
    }
}

/// Gives [`crate::Error::NonFinite`], naming the first value that holds NaN or infinity. With `norm`,
/// it also does if the sum of all their squares overflows. Under a trace, each replay makes the check.
pub fn check_finite(named: &[(String, Value)], norm: bool) -> Result<()> {
    let (names, values): (Vec<String>, Vec<&Value>) =
        named.iter().map(|(name, value)| (name.clone(), value)).unzip();
    Op::CheckFinite(CheckFinite { names: names.into(), norm }).apply(&values).map(drop)
}
