//! The methods of the checks of data.

use crate::backend::cpu;
use crate::base::Result;
use crate::ir::{CheckFinite, CheckIndex, Op, Require};
use crate::value::{Data, Differentiable, Value, recorder};

impl Differentiable for CheckFinite {}

/// Gives [`crate::Error::NonFinite`], naming the first value that holds NaN or infinity. With `norm`,
/// it also does if the sum of all their squares overflows. Under a trace, each replay makes the check.
pub fn check_finite(named: &[(String, Value)], norm: bool) -> Result<()> {
    // Each device checks its own values.
    for on_gpu in [false, true] {
        let own = named.iter().filter(|(_, value)| value.is_on_gpu() == on_gpu);
        let (names, values): (Vec<String>, Vec<&Value>) =
            own.map(|(name, value)| (name.clone(), value)).unzip();
        if !values.is_empty() {
            Op::CheckFinite(CheckFinite { names: names.into(), norm }).apply(&values)?;
        }
    }
    Ok(())
}

impl Differentiable for CheckIndex {}

impl Differentiable for Require {}

impl Value {
    /// Whether eager mode can see at once that these are integers in `0..extent`.
    #[doc(hidden)]
    pub fn is_known_below(&self, extent: usize) -> Result<bool> {
        match &self.data {
            Data::Concrete(array) if !recorder::is_tracing() => cpu::are_all_below(array, extent),
            _ => Ok(false),
        }
    }

    /// These indices, once they are known to lie in `0..extent`. With `wraps`, negative ones count
    /// from the end. The error names `user`. Under a trace, each replay makes the check.
    pub fn checked_index(&self, user: &str, extent: usize, wraps: bool) -> Result<Self> {
        // Eager mode has nothing to copy if each index is as it should be.
        if self.is_known_below(extent)? {
            return Ok(Self { stamp: None, weak: false, ..self.clone() });
        }
        Op::CheckIndex(CheckIndex { user: user.into(), extent, wraps }).value(&[self])
    }

    /// Gives [`crate::Error::Value`] with `message` unless every element is true. Under a trace,
    /// each replay makes the check.
    pub fn require(&self, message: &str) -> Result<()> {
        Op::Require(Require { message: message.into(), is_linalg: false }).apply(&[self]).map(drop)
    }
}
