//! Softmax cross-entropy, which gives its own slope in the same pass over the logits.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::Preference;
use crate::base::{DType, Error, Layout, Result, Type, bail, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, axes, expect_floats};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Targets {
    /// One class for each row. A row whose label is `ignore` counts for nothing, and so does one
    /// that [`CountLabels`] refuses.
    Labels { ignore: i64 },
    /// A weight for each row and class.
    Probabilities,
}

/// From logits `[rows, classes]` and targets: each row's loss `[rows, 1]`, its derivative by the
/// logits, and the total weight of its target `[rows, 1]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CrossEntropy {
    pub targets: Targets,
}

impl Description for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        5 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("cross_entropy", &inputs[..1])?;
        let (logits, target) = (&inputs[0], &inputs[1]);
        let &[rows, 1..=usize::MAX] = &logits.shape[..] else {
            bail!(Value, "cross_entropy: {logits} is not rows by at least one class");
        };
        let fits = match self.targets {
            Targets::Labels { .. } => *target == Type::new(DType::I64, &[rows])?,
            Targets::Probabilities => target == logits,
        };
        ensure!(fits, Value, "cross_entropy: {target} is no target for {logits}");
        let column = Type::new(logits.dtype, &[rows, 1])?;
        Ok(smallvec![column.clone(), logits.clone(), column])
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        let (logits, of_target) =
            (&inputs[0].shape, (self.targets == Targets::Probabilities).then_some(1));
        vec![
            Dimension::new(AxisRole::Independent, logits[0], [Some(0); 2], [Some(0); 3]),
            Dimension::new(AxisRole::Windowed, logits[1], [Some(1), of_target], [None, Some(1)]),
        ]
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

/// Counts the labels `[rows]` that are not `ignore`, and fails if one of those names no class. Apart
/// from the loss, it lets the backward pass of a row begin before the loss of every row is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CountLabels {
    pub classes: usize,
    pub ignore: i64,
    /// That of the count, a float.
    pub dtype: DType,
}

impl CountLabels {
    pub fn refusal(self, row: usize, label: i64) -> Error {
        Error::Index(format!(
            "cross_entropy: label {label} in row {row} is out of range for {} classes; labels run \
             from 0 to {}",
            self.classes,
            self.classes - 1
        ))
    }
}

impl Description for CountLabels {
    fn name(&self) -> &'static str {
        "count_labels"
    }

    fn infer(&self, _inputs: &[Type]) -> Result<Types> {
        let count = Type::new(self.dtype, &[])?;
        expect_floats("cross_entropy", std::slice::from_ref(&count))?;
        Ok(smallvec![count])
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        axes::aligned(&inputs[0].shape, inputs, &[], |_| AxisRole::Summed)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }

    fn can_fail(&self) -> bool {
        true
    }
}
