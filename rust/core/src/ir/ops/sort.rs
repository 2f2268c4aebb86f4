//! Sorting, selection by rank, and searching what is sorted. All of them give positions.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{DType, Layout, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, axes};

/// The positions of the elements that a stable sort would put at `count` places from `first` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Argsort {
    pub axis: usize,
    pub descending: bool,
    pub first: usize,
    pub count: usize,
}

impl Description for Argsort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (mut shape, axis) = (inputs[0].shape.clone(), self.axis);
        ensure!(axis < shape.len(), Index, "argsort: there is no dimension {axis}");
        let (end, len) = (self.first + self.count, shape[axis]);
        ensure!(end <= len, Value, "argsort: dimension {axis} has {len} elements, not {end}");
        shape[axis] = self.count;
        Ok(smallvec![Type::new(DType::I64, &shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::resized_along(inputs, outputs, self.axis)
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Argsort(Self { axis: self.axis + 1, ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

/// From sorted rows `[.., n]` and values `[.., m]`: how many elements of its row precede each value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SearchSorted {
    /// The elements that equal a value precede it.
    pub right: bool,
}

impl Description for SearchSorted {
    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn flops(&self, _inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let [rows, values] = [0, 1].map(|i| inputs[i].shape.split_last().map(|split| split.1));
        ensure!(
            rows.is_some() && rows == values,
            Value,
            "searchsorted takes shapes (..., n) and (..., m), not {} and {}",
            Tuple(&inputs[0].shape),
            Tuple(&inputs[1].shape)
        );
        Ok(smallvec![Type::new(DType::I64, &inputs[1].shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let (mut dimensions, last) =
            (axes::elementwise(inputs, outputs), inputs[0].shape.len() - 1);
        dimensions[last].inputs[0] = None;
        dimensions.push(Dimension::new(AxisRole::Reduced, inputs[0].shape[last], [Some(last)], []));
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
