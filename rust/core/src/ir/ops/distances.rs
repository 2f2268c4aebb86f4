//! The distances between all pairs of rows of two matrices, without an array of their differences.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Part, Preference};
use crate::base::{Error, Layout, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Order, Site, Types, axes, expect_floats};

pub(crate) fn misfit(a: &[usize], b: &[usize]) -> Error {
    Error::Value(format!(
        "cdist takes shapes (..., m, d) and (..., n, d) whose first dimensions broadcast, not {} \
         and {}",
        Tuple(a),
        Tuple(b)
    ))
}

/// The dimensions of the distances, `[stack.., m, n]`.
fn pairs(inputs: &[Type], distances: &[Type]) -> Vec<Dimension> {
    let (mut dimensions, last) = (axes::elementwise(inputs, distances), inputs[0].shape.len() - 1);
    dimensions[last - 1].inputs[1] = None;
    dimensions[last].inputs[0] = None;
    dimensions[last].inputs[1] = Some(Site { axis: last - 1, stride: 1 });
    dimensions
}

/// From `[stack.., m, d]` and `[stack.., n, d]`, the distances `[stack.., m, n]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Distances {
    pub order: Order,
}

impl Description for Distances {
    fn name(&self) -> &'static str {
        "cdist"
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel().saturating_mul(3 * inputs[0].shape[inputs[0].shape.len() - 1])
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("cdist", inputs)?;
        let (a, b) = (&inputs[0].shape, &inputs[1].shape);
        match (a.split_last_chunk(), b.split_last_chunk()) {
            (Some((stack, &[m, d])), Some((other, &[n, depth])))
                if (stack, d) == (other, depth) =>
            {
                Ok(smallvec![Type::new(inputs[0].dtype, &[stack, &[m, n]].concat())?])
            }
            _ => Err(misfit(a, b)),
        }
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let mut dimensions = pairs(inputs, outputs);
        let (a, last) = (&inputs[0].shape, inputs[0].shape.len() - 1);
        dimensions.push(Dimension::new(AxisRole::Reduced, a[last], [Some(last); 2], []));
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

/// From both inputs of [`Distances`], the gradient of its result, and that result: the gradient of
/// its first input. As in PyTorch, each tie for an infinite order gets all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DistancesBackward {
    pub order: Order,
}

impl Description for DistancesBackward {
    fn name(&self) -> &'static str {
        "cdist_backward"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        Distances { order: self.order }.flops(inputs, &inputs[3..])
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let distances = &Distances { order: self.order }.infer(inputs)?[0];
        let fits = inputs[2..].iter().all(|input| input == distances);
        ensure!(fits, Value, "cdist_backward: the gradient and the distances must be {distances}");
        Ok(smallvec![inputs[0].clone()])
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        let mut dimensions = pairs(inputs, &inputs[3..]);
        let (a, last) = (&inputs[0].shape, inputs[0].shape.len() - 1);
        dimensions[last].role = AxisRole::Reduced;
        dimensions[last].outputs.clear();
        dimensions.push(Dimension::new(
            AxisRole::Independent,
            a[last],
            [Some(last); 2],
            [Some(last)],
        ));
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
