//! Counter-based random numbers.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Part, Preference, expect_count};
use crate::base::{DType, Layout, Result, Shape, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types};

/// From a state `[seed, counter]`: numbers of this dtype and shape, in row-major order. Floats are
/// uniform in `[0, 1)`.
///
/// So that a pipeline can draw slab by slab, lowering may add an input: for each row, the counters that the
/// rows before it use.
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

    /// The counters that each row uses, if rows can be drawn one by one.
    pub fn counters_per_row(&self) -> Option<usize> {
        let bytes = self.shape.get(1..)?.iter().product::<usize>() * self.dtype.size();
        (self.integers != Integers::Shuffled && bytes.is_multiple_of(8)).then_some(bytes / 8)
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
        let starts = self.shape.first().map(|&rows| Type::new(DType::I64, &[rows])).transpose()?;
        let has_starts = starts.is_some() && inputs.get(1) == starts.as_ref();
        expect_count("random", inputs, 1 + usize::from(has_starts))?;
        expect_random_state(&inputs[0])?;
        ensure!(self.dtype != DType::Bool, Type, "random numbers cannot be bool; compare floats");
        Ok(smallvec![Type::new(self.dtype, &self.shape)?])
    }

    fn flops(&self, _: &[Type], outputs: &[Type]) -> usize {
        // The share of one f32 in Threefry's rounds.
        4 * outputs[0].numel() * self.dtype.size()
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        // Each number depends on its position in the whole, unless that is given.
        let rows = |starts: &Type| {
            Dimension::new(AxisRole::Independent, starts.shape[0], [None, Some(0)], [Some(0)])
        };
        inputs.get(1).map(rows).into_iter().collect()
    }

    fn for_part(&self, _: &Dimension, extent: usize) -> Part {
        let shape = [extent].into_iter().chain(self.shape[1..].iter().copied()).collect();
        Part::Changed(Self { shape, ..self.clone() }.into())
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
