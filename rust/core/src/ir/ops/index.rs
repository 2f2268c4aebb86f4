//! Reading and writing at positions that a tensor gives.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{DType, Layout, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, axes};

/// Checks an index tensor for an axis of `data`. The other axes may be shorter than those of `data`.
fn check_index(op: &str, data: &Type, index: &Type, axis: usize) -> Result<()> {
    ensure!(
        index.dtype == DType::I64,
        Type,
        "{op}: the index must be int64, not {}; use long()",
        index.dtype
    );
    let pairs = || index.shape.iter().zip(&data.shape).enumerate();
    ensure!(
        axis < data.shape.len()
            && index.shape.len() == data.shape.len()
            && pairs().all(|(i, (used, extent))| i == axis || used <= extent),
        Value,
        "{op}: an index of shape {} does not fit shape {}; it needs as many dimensions, and none \
         larger apart from dimension {axis}",
        Tuple(&index.shape),
        Tuple(&data.shape)
    );
    ensure!(
        data.shape[axis] > 0 || index.numel() == 0,
        Index,
        "{op}: dimension {axis} is empty, so no index is in range"
    );
    Ok(())
}

/// `result[.., i, ..] = data[.., index[.., i, ..], ..]`. It clamps each index to the axis, so that it
/// cannot fail; [`CheckIndex`](super::CheckIndex) is what refuses a wrong one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gather {
    pub axis: usize,
}

impl Description for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        check_index("gather", &inputs[0], &inputs[1], self.axis)?;
        Ok(smallvec![Type::new(inputs[0].dtype, &inputs[1].shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let is_cropped = |axis| axis != self.axis && inputs[0].shape[axis] != inputs[1].shape[axis];
        let mut dimensions = axes::windowed_along(inputs, outputs, is_cropped);
        dimensions[self.axis].inputs[0] = None;
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Gather(Self { axis: self.axis + 1 }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

/// From data, an index and values of the index's shape: the data with each value written or added
/// where [`Gather`] would read. Of several writes to one place, the last stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scatter {
    pub axis: usize,
    pub add: bool,
}

impl Description for Scatter {
    fn name(&self) -> &'static str {
        if self.add { "scatter_add" } else { "scatter" }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, [data, index, values]) = (self.name(), [0, 1, 2].map(|i| &inputs[i]));
        check_index(name, data, index, self.axis)?;
        ensure!(
            values.dtype == data.dtype,
            Type,
            "{name}: cannot put {values} into {data}; convert it"
        );
        ensure!(
            values.shape == index.shape,
            Value,
            "{name}: {values} does not fit the index {index}"
        );
        Ok(smallvec![data.clone()])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let (axis, index) = (self.axis, &inputs[1].shape);
        let mixes = |other| other == axis || inputs[0].shape[other] != index[other];
        let mut dimensions = axes::windowed_along(inputs, outputs, mixes);
        dimensions[axis].inputs.truncate(1);
        let written = [None, Some(axis), Some(axis)];
        dimensions.push(Dimension::new(AxisRole::Windowed, index[axis], written, []));
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Changed(Op::Scatter(Self { axis: self.axis + 1, ..*self }))
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
