//! Ops that only rearrange: the views, and the update of a region, which is a slice's transpose.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{Layout, Result, Type, View, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, axes};

impl Description for View {
    fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Expand(_) => "expand",
            Self::Slice(_) => "slice",
        }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        Ok(smallvec![self.output_type(&inputs[0])?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let (input, output) = (&inputs[0].shape, &outputs[0].shape);
        match self {
            Self::Reshape(_) => axes::reshaped(input, output),
            Self::Permute(order) => {
                let moved = |(to, &from): (usize, &usize)| {
                    Dimension::new(AxisRole::Independent, output[to], [Some(from)], [Some(to)])
                };
                order.iter().enumerate().map(moved).collect()
            }
            Self::Expand(_) => axes::elementwise(inputs, outputs),
            Self::Slice(_) => {
                axes::windowed_along(inputs, outputs, |axis| input[axis] != output[axis])
            }
        }
    }

    fn input_layout(&self, _: usize, shape: &[usize], result: Option<&Layout>) -> Preference {
        let extended = |shape: &[usize]| shape.iter().filter(|&&extent| extent > 1).count();
        match (self, result) {
            (Self::Permute(axes), Some(result)) => {
                Preference::Exactly(result.permute(&Self::inverse(axes)))
            }
            (Self::Reshape(_), Some(result)) => result.reshape(shape).into(),
            // Joining axes that lie in another order would take a copy.
            (Self::Reshape(joined), None) if extended(joined) < extended(shape) => {
                Preference::Exactly(Layout::row_major(shape))
            }
            _ => Preference::Any,
        }
    }

    fn for_part(&self, _: &Dimension, _: usize) -> Part {
        if matches!(self, Self::Permute(_)) { Part::Same } else { Part::Unsupported }
    }
}

/// The first input, with a region replaced by the second.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Update {
    /// Always a [`View::Slice`].
    pub region: View,
}

impl Description for Update {
    fn name(&self) -> &'static str {
        "update"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let region = self.region.output_type(&inputs[0])?;
        ensure!(region == inputs[1], Value, "update: {} cannot replace {region}", inputs[1]);
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::windowed_along(inputs, outputs, |axis| inputs[0].shape[axis] != inputs[1].shape[axis])
    }

    fn with_leading_axis(&self, size: usize) -> Part {
        Part::Changed(Op::Update(Self { region: self.region.with_leading_axis(size) }))
    }

    fn input_layout(&self, _: usize, shape: &[usize], result: Option<&Layout>) -> Preference {
        result.map(|result| Layout::ordered(shape, result.order().into_iter())).into()
    }

    fn for_part(&self, dimension: &Dimension, extent: usize) -> Part {
        let (View::Slice(mut spans), Some(axis)) = (self.region.clone(), dimension.output(0))
        else {
            return Part::Unsupported;
        };
        spans[axis].len = extent;
        Part::Changed(Op::Update(Self { region: View::Slice(spans) }))
    }
}
