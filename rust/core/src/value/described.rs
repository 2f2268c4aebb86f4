//! Ops as plain data with named attributes, for the bindings.
#![allow(unsafe_code)]

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Value;
use crate::base::{Result, bail};
use crate::ir::Op;

/// An op with its attributes. It is written and read through `serde`, in a form that any release may
/// change.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DescribedOp(pub(crate) Op);

impl DescribedOp {
    /// The name that a plan's listing gives it.
    pub fn name(&self) -> &'static str {
        self.0.description().name()
    }

    /// Applies a composite. An input that is a single number takes the dtype of the first.
    pub fn apply_composite(self, inputs: &[Value]) -> Result<Vec<Value>> {
        let (Op::Composite(_), [first, ..]) = (&self.0, inputs) else {
            bail!(Type, "{} is no composite, or has no inputs", self.name());
        };
        let convert = |input: &Value| {
            input.cast(if input.rank() == 0 { first.dtype() } else { input.dtype() })
        };
        let inputs = inputs.iter().map(convert).collect::<Result<SmallVec<[Value; 8]>>>()?;
        let residuals = self.0.description().residuals();
        let mut outputs = self.0.apply(&inputs.iter().collect::<SmallVec<[_; 8]>>())?.into_vec();
        outputs.truncate(outputs.len() - residuals);
        Ok(outputs)
    }

    /// Applies any op.
    ///
    /// # Safety
    /// There must be as many inputs as a traced node of this op has. Kernels rely on that, and the
    /// type rules of primitives check only the rest.
    pub unsafe fn apply(self, inputs: &[Value]) -> Result<Vec<Value>> {
        match self.0 {
            Op::View(view) => Ok(vec![inputs[0].view(&view)?]),
            op => Ok(op.apply(&inputs.iter().collect::<Vec<_>>())?.into_vec()),
        }
    }
}
