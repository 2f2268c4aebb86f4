//! Ops that only rearrange: the views, and the update of a region, which is a slice's transpose.

use smallvec::smallvec;

use crate::base::{Result, Type, View, ensure};
use crate::ir::{Primitive, Types};

impl Primitive for View {
    fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Expand(_) => "expand",
            Self::Slice(_) => "slice",
        }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![self.output_type(&inputs[0])?])
    }
}

/// The first input, with a region replaced by the second.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Update {
    /// Always a [`View::Slice`].
    pub region: View,
}

impl Primitive for Update {
    fn name(&self) -> &'static str {
        "update"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let region = self.region.output_type(&inputs[0])?;
        ensure!(region == inputs[1], Value, "update: {} cannot replace {region}", inputs[1]);
        Ok(smallvec![inputs[0].clone()])
    }
}
