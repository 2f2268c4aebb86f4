//! Counter-based random numbers. The generator's state is a tensor, so a replay draws what eager
//! mode draws, and a failed step draws nothing.

use std::num::NonZero;

use smallvec::smallvec;

use crate::base::{DType, Result, Type, ensure};
use crate::ir::{Primitive, Types};

/// From a state `[seed, counter]`: numbers of type `ty`, in row-major order, and the next state.
/// Floats are uniform in `[0, 1)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Random {
    pub ty: Type,
    pub integers: Integers,
}

/// What becomes of the 63 bits that are drawn for each integer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Integers {
    Whole,
    Below(NonZero<u64>),
    /// They shuffle the positions of the result.
    Shuffled,
}

impl Primitive for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let state = Type::new(DType::I64, &[2])?;
        ensure!(inputs[0] == state, Value, "a random state is {state}, not {}", inputs[0]);
        ensure!(
            self.ty.dtype != DType::Bool,
            Type,
            "random numbers cannot be bool; compare floats"
        );
        Ok(smallvec![self.ty.clone(), state])
    }
}

/// The GPU's half of [`Random`], whose state stays on the CPU. From that state, in eight pieces of 16
/// bits, it gives the same floats, or the same integers modulo `below`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Draw {
    pub ty: Type,
    pub below: usize,
}

impl Primitive for Draw {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, _inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![self.ty.clone()])
    }
}
