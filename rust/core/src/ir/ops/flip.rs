//! Reversing axes.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Preference, expect_count};
use crate::base::{Layout, Result, Type};
use crate::ir::{Description, Dimension, Types, axes};

/// Reverses the axes in a bit set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Flip {
    #[serde(with = "crate::ir::attributes::axis_list")]
    pub axes: u32,
}

impl Flip {
    pub fn covers(self, axis: usize) -> bool {
        self.axes >> axis & 1 == 1
    }
}

impl Description for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("flip", inputs, 1)?;
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| self.covers(axis))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
