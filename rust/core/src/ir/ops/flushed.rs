//! The arithmetic of an optimizer's update, which takes subnormals for zero. It is an op of its own,
//! so that no pass mistakes it for the exact one.

use serde::{Deserialize, Serialize};

use super::{Op, Preference};
use crate::base::{Layout, Result, Type};
use crate::ir::{Description, Dimension, Map, Types, axes};

/// An elementwise op whose subnormal operands and results count as zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Flushed(pub Map);

impl Description for Flushed {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        self.0.flops(inputs, outputs)
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        self.0.infer(inputs)
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}

impl Op {
    /// For a single elementwise op: what it computes, and whether it takes subnormals for zero.
    pub(crate) fn elementwise(&self) -> Option<(Map, bool)> {
        match *self {
            Self::Map(map) => Some((map, false)),
            Self::Flushed(Flushed(map)) => Some((map, true)),
            _ => None,
        }
    }
}
