//! Weighted sums of a few positions along an axis, as in interpolation and average pooling.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Preference, expect_count};
use crate::base::{DType, Layout, Result, Type, ensure};
use crate::ir::{Description, Dimension, Types, axes, expect_floats};

/// From data, and places and weights that are both `[new, taps]`: along the axis,
/// `result[i] = Σ weights[i, tap] · data[places[i, tap]]`. A place that is out of range adds nothing.
///
/// That is a product with a sparse matrix, so its gradient is one with the transpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Resample {
    pub axis: usize,
    /// The extent of the axis that the places point into.
    pub old: usize,
    /// The data has the new extent, and the result the old.
    pub transposed: bool,
}

impl Description for Resample {
    fn name(&self) -> &'static str {
        if self.transposed { "resample_backward" } else { "resample" }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        (inputs[0].numel() / inputs[0].shape[self.axis].max(1))
            .saturating_mul(2 * inputs[1].numel())
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("resample", inputs, 3)?;
        let [data, places, weights] = [0, 1, 2].map(|index| &inputs[index]);
        expect_floats("resample", &[data.clone(), weights.clone()])?;
        ensure!(
            places.dtype == DType::I64
                && places.shape.len() == 2
                && places.shape == weights.shape
                && places.numel() > 0,
            Value,
            "resample: the places {places} and the weights {weights} must both be (new, taps)"
        );
        let new = places.shape[0];
        let [from, to] = if self.transposed { [new, self.old] } else { [self.old, new] };
        ensure!(
            data.shape.get(self.axis) == Some(&from) && from > 0,
            Index,
            "resample: {data} has nothing to read along dimension {}",
            self.axis
        );
        let mut shape = data.shape.clone();
        shape[self.axis] = to;
        Ok(smallvec![Type::new(data.dtype, &shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::resized_along(&inputs[..1], outputs, self.axis)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
