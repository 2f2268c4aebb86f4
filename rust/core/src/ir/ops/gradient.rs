//! The backward pass of a composite that has no gradient rule of its own.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Composite, Description, Part, Preference, Types, expect_count};
use crate::base::{Layout, Result, Type, ensure};
use crate::ir::{AxisRole, Dimension, Shared, Site};

/// From the inputs of a composite, and then the gradient of each output that is `seeded`: the gradient
/// of each input that is `needed`. It is a composite itself, so it has a gradient in turn.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gradient {
    pub of: Arc<Composite>,
    /// One for each input.
    pub needed: Shared<bool>,
    /// One for each output.
    pub seeded: Shared<bool>,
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
        "backward"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let name = self.of.description().name();
        expect_count(
            name,
            inputs,
            self.needed.len() + self.seeded.iter().filter(|&&it| it).count(),
        )?;
        let (inputs, seeds) = inputs.split_at(self.needed.len());
        let outputs = self.of.description().infer(inputs)?;
        ensure!(
            flagged(&outputs, &self.seeded).eq(seeds),
            Value,
            "{name}: a gradient does not fit its output"
        );
        Ok(flagged(inputs, &self.needed).cloned().collect())
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        let (forward, inputs) = (self.of.description(), &inputs[..self.needed.len()]);
        let outputs = forward.infer(inputs).expect("they were accepted");
        let backward = |dimension: Dimension| {
            let padded = |sites: &[Option<Site>], count: usize| {
                (0..count).map(|index| sites.get(index).copied().flatten()).collect::<Vec<_>>()
            };
            let (of_inputs, of_outputs) = (
                padded(&dimension.inputs, inputs.len()),
                padded(&dimension.outputs, outputs.len()),
            );
            let (seeds, grads) =
                (flagged(of_outputs, &self.seeded), flagged(of_inputs.clone(), &self.needed));
            let (seeds, grads) = (seeds.collect::<Vec<_>>(), grads.collect::<Vec<_>>());
            // The gradient of an input that lacks the dimension is a sum over it.
            let is_shared = seeds.iter().chain(&grads).all(Option::is_some);
            let is_independent = dimension.role == AxisRole::Independent && is_shared;
            Dimension {
                role: if is_independent { AxisRole::Independent } else { AxisRole::Windowed },
                extent: dimension.extent,
                inputs: of_inputs.into_iter().chain(seeds).collect(),
                outputs: grads.into(),
            }
        };
        forward.axis_roles(inputs, &outputs).into_iter().map(backward).collect()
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
