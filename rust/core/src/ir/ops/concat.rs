//! Joining tensors.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{Layout, Result, Span, Tuple, Type, View, ensure};
use crate::ir::{Description, Dimension, Types, axes};

/// Joins its inputs along an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Concat {
    pub axis: usize,
}

impl Concat {
    /// Where each input lies in the result.
    pub fn regions<'a>(
        self,
        inputs: impl Iterator<Item = &'a [usize]>,
    ) -> impl Iterator<Item = View> {
        inputs.scan(0, move |start, shape| {
            *start += shape[self.axis];
            Some(View::along(
                shape,
                self.axis,
                Span::run(*start - shape[self.axis], shape[self.axis]),
            ))
        })
    }
}

impl Description for Concat {
    fn name(&self) -> &'static str {
        "cat"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (first, axis) = (&inputs[0], self.axis);
        ensure!(
            axis < first.shape.len(),
            Index,
            "cat: shape {} has no dimension {axis}",
            Tuple(&first.shape)
        );
        let mut shape = first.shape.clone();
        shape[axis] = 0;
        for input in inputs {
            let pairs = input.shape.iter().zip(&first.shape).enumerate();
            ensure!(
                (input.dtype, input.shape.len()) == (first.dtype, shape.len())
                    && pairs.into_iter().all(|(i, (a, b))| i == axis || a == b),
                Value,
                "cat: shapes {} and {} may differ only in dimension {axis}",
                Tuple(&first.shape),
                Tuple(&input.shape)
            );
            shape[axis] = shape[axis].saturating_add(input.shape[axis]);
        }
        Ok(smallvec![Type::new(first.dtype, &shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::resized_along(inputs, outputs, self.axis)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Concat(Self { axis: self.axis + 1 }))
    }

    fn input_layout(&self, _: usize, shape: &[usize], result: Option<&Layout>) -> Preference {
        result.map(|result| Layout::ordered(shape, result.order().into_iter())).into()
    }
}
