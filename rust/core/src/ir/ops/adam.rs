//! The Adam update of one parameter, as one pass over its memory.

use serde::{Deserialize, Serialize};

use super::{Preference, expect_count};
use crate::base::{DType, Layout, Result, Type, ensure};
use crate::ir::{Description, Dimension, Types, axes, expect_floats};

/// Adam, with PyTorch's formulas. As an op it takes the four tensors of
/// [`AdamState`](crate::ops::AdamState), the gradient and the five numbers of
/// [`AdamTuning`](crate::ops::AdamTuning), and gives the next four tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
pub struct Adam {
    /// Shrink the weights directly, as AdamW does, and not through the gradient.
    pub decoupled: bool,
    /// Climb the gradient.
    pub maximize: bool,
}

impl Description for Adam {
    fn name(&self) -> &'static str {
        "adam"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        14 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("Adam", inputs, 10)?;
        let tensors = [0, 1, 2, 4].map(|index| inputs[index].clone());
        expect_floats("Adam", &tensors)?;
        ensure!(
            tensors.iter().all(|tensor| *tensor == inputs[0]),
            Value,
            "Adam: the state or gradient does not fit the {} parameter; make a new optimizer",
            inputs[0]
        );
        let is_number = |input: &Type| input.dtype == DType::F64 && input.shape.is_empty();
        ensure!(
            inputs[3].dtype.is_float()
                && inputs[3].shape.is_empty()
                && inputs[5..].iter().all(is_number),
            Value,
            "Adam: the step count and each hyperparameter must be a single number"
        );
        Ok(inputs[..4].iter().cloned().collect())
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeState
    }
}

/// [`Adam`] for a matrix whose gradient has many equal rows. In place of the gradient it takes its distinct
/// rows, and last a column that names one of those for each row of the matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AdamByRows(pub Adam);

impl Description for AdamByRows {
    fn name(&self) -> &'static str {
        "adam"
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        self.0.flops(inputs, outputs)
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("Adam", inputs, 11)?;
        let [table, rows, slots] = [0, 4, 10].map(|index| &inputs[index]);
        let fits = matches!((table.shape(), rows.shape(), slots.shape()),
            ([count, width], [1..=usize::MAX, own], [named, 1]) if (count, width) == (named, own));
        ensure!(
            fits && (rows.dtype, slots.dtype) == (table.dtype, DType::I64),
            Value,
            "Adam: {rows} and {slots} are not the rows of a gradient of {table}"
        );
        self.0.infer(&[&inputs[..4], &inputs[..1], &inputs[5..10]].concat())
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let mut dimensions = axes::elementwise(inputs, outputs);
        dimensions[0].inputs[4] = None;
        dimensions
    }

    fn input_layout(&self, _: usize, shape: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Exactly(Layout::row_major(shape))
    }
}
