//! Counter-based random numbers.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Preference, expect_count};
use crate::base::{DType, Layout, Result, Shape, Type, ensure};
use crate::ir::{Description, Dimension, Types};

/// From a state `[seed, counter]`: numbers of this dtype and shape, in row-major order. Floats are
/// uniform in `[0, 1)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Random {
    pub dtype: DType,
    pub shape: Shape,
    pub integers: Integers,
}

impl Random {
    pub fn new(ty: &Type, integers: Integers) -> Self {
        Self { dtype: ty.dtype, shape: ty.shape.clone(), integers }
    }
}

/// What becomes of the 63 bits that are drawn for each integer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Integers {
    Whole,
    Below(NonZero<u64>),
    /// They shuffle the positions of the result.
    Shuffled,
}

impl Description for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("random", inputs, 1)?;
        expect_random_state(&inputs[0])?;
        ensure!(self.dtype != DType::Bool, Type, "random numbers cannot be bool; compare floats");
        Ok(smallvec![Type::new(self.dtype, &self.shape)?])
    }

    fn axis_roles(&self, _: &[Type], _: &[Type]) -> Vec<Dimension> {
        // Each number depends on its position in the whole.
        Vec::new()
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

pub(super) fn expect_random_state(input: &Type) -> Result<()> {
    let state = Type::new(DType::I64, &[2])?;
    ensure!(*input == state, Value, "a random state is {state}, not {input}");
    Ok(())
}

/// [`Random`] for a device without 64-bit integers. It takes the state in eight pieces of 16 bits.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Draw(pub Random);

impl Description for Draw {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, _inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![Type::new(self.0.dtype, &self.0.shape)?])
    }

    fn axis_roles(&self, _: &[Type], _: &[Type]) -> Vec<Dimension> {
        // Each number depends on its position in the whole.
        Vec::new()
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
