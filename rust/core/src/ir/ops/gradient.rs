//! The backward pass of a composite that has no gradient rule of its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Composite, Description, Part, Preference, Types, expect_count};
use crate::base::{Layout, Result, Type, ensure};
use crate::ir::{AxisRole, Dimension, Shared, Site};

/// From the inputs of a composite, its outputs, and the gradient of each output that is `seeded`: the
/// gradient of each input that is `needed`. It is a composite itself, so it has a gradient in turn.
/// Only a kernel reads the outputs; the decomposition computes them again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gradient {
    pub of: Arc<Composite>,
    /// One for each input.
    pub needed: Shared<bool>,
    /// One for each output.
    pub seeded: Shared<bool>,
}

impl Gradient {
    /// The inputs of the composite, its outputs, and the seeds, of its own inputs.
    pub fn split<'a, T>(&self, inputs: &'a [T]) -> [&'a [T]; 3] {
        let (forward, rest) = inputs.split_at(self.needed.len());
        let (outputs, seeds) = rest.split_at(self.seeded.len());
        [forward, outputs, seeds]
    }

    pub fn input_count(&self) -> usize {
        self.needed.len() + self.seeded.len() + count_set(&self.seeded)
    }

    /// Which of its inputs is an output of the composite.
    pub fn output_at(&self, output: usize) -> usize {
        self.needed.len() + output
    }

    /// Which of its inputs is the gradient of an output, if that is seeded.
    pub fn seed_at(&self, output: usize) -> Option<usize> {
        let first = self.needed.len() + self.seeded.len();
        self.seeded[output].then(|| first + count_set(&self.seeded[..output]))
    }

    /// Which of its outputs is the gradient of an input, if that is needed.
    pub fn grad_at(&self, input: usize) -> Option<usize> {
        self.needed[input].then(|| count_set(&self.needed[..input]))
    }
}

fn count_set(flags: &[bool]) -> usize {
    flags.iter().filter(|&&flag| flag).count()
}

/// The items whose flags are set.
pub(crate) fn flagged<T>(
    items: impl IntoIterator<Item = T>,
    flags: &[bool],
) -> impl Iterator<Item = T> {
    items.into_iter().zip(flags).filter_map(|(item, flag)| flag.then_some(item))
}

impl Description for Gradient {
    fn name(&self) -> &'static str {
        // Those that have kernels are counted by name.
        match self.of.description().name() {
            "attention" => "attention_backward",
            "standardize" => "standardize_backward",
            "batch_norm" | "instance_norm" | "group_norm" => "norm_backward",
            "lstm" => "lstm_backward",
            "gru" => "gru_backward",
            "rnn_tanh" | "rnn_relu" => "rnn_backward",
            _ => "backward",
        }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let name = self.of.description().name();
        expect_count(name, inputs, self.input_count())?;
        let [inputs, outputs, seeds] = self.split(inputs);
        ensure!(
            self.of.description().infer(inputs)?[..] == *outputs
                && flagged(outputs, &self.seeded).eq(seeds),
            Value,
            "{name}: a gradient does not fit its output"
        );
        Ok(flagged(inputs, &self.needed).cloned().collect())
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        let (forward, [inputs, outputs, _]) = (self.of.description(), self.split(inputs));
        let backward = |dimension: Dimension| {
            let padded = |sites: &[Option<Site>], count: usize| {
                (0..count).map(|index| sites.get(index).copied().flatten()).collect::<Vec<_>>()
            };
            let (of_inputs, of_outputs) = (
                padded(&dimension.inputs, inputs.len()),
                padded(&dimension.outputs, outputs.len()),
            );
            let (seeds, grads) = (
                flagged(of_outputs.clone(), &self.seeded),
                flagged(of_inputs.clone(), &self.needed),
            );
            let (seeds, grads) = (seeds.collect::<Vec<_>>(), grads.collect::<Vec<_>>());
            // The gradient of an input that lacks the dimension is a sum over it.
            let is_shared = seeds.iter().chain(&grads).all(Option::is_some);
            let is_independent = dimension.role == AxisRole::Independent && is_shared;
            Dimension {
                role: if is_independent { AxisRole::Independent } else { AxisRole::Windowed },
                extent: dimension.extent,
                inputs: of_inputs.into_iter().chain(of_outputs).chain(seeds).collect(),
                outputs: grads.into(),
            }
        };
        forward.axis_roles(inputs, outputs).into_iter().map(backward).collect()
    }

    fn flops(&self, inputs: &[Type], _: &[Type]) -> usize {
        let [inputs, outputs, _] = self.split(inputs);
        // The gradient of a recurrent weight is a product of its own.
        let passes = if matches!(*self.of, Composite::Recurrent(_)) { 1 } else { 2 };
        self.of.description().flops(inputs, outputs).saturating_mul(passes)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }

    fn for_part(&self, dimension: &Dimension, extent: usize) -> Part {
        match self.of.description().for_part(dimension, extent) {
            Part::Same => Part::Same,
            _ => Part::Unsupported,
        }
    }
}
