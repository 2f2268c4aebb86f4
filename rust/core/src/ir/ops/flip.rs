//! Reversing axes. It is a [shortcut](super::shortcuts) for a gather along each of them.

use smallvec::smallvec;

use crate::base::{Result, Type};
use crate::ir::{Primitive, Types};

/// Reverses the axes in a bit set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Flip {
    pub axes: u32,
}

impl Flip {
    pub fn covers(self, axis: usize) -> bool {
        self.axes >> axis & 1 == 1
    }
}

impl Primitive for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![inputs[0].clone()])
    }
}
