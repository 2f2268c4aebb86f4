//! Sorting, selection by rank, and searching what is sorted. All of them give positions.

use std::ops::Range;

use smallvec::smallvec;

use super::elementwise::promote;
use super::transfer::narrowed;
use super::{Op, Primitive, Types};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tuple, Type, Value};

/// The positions of the elements that a stable sort would put at `count` places from `first` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Argsort {
    pub axis: usize,
    pub descending: bool,
    pub first: usize,
    pub count: usize,
}

impl Primitive for Argsort {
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
}

/// From rising rows `[.., n]` and values `[.., m]`: how many elements of its row precede each value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SearchSorted {
    /// The elements that equal a value precede it.
    pub right: bool,
}

impl Primitive for SearchSorted {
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
}

impl Value {
    /// The positions that sort `axis`. Equal elements keep their order, and NaN counts as largest.
    pub fn argsort(&self, axis: usize, descending: bool) -> Result<Self> {
        self.ranked(axis, descending, 0..self.shape().get(axis).copied().unwrap_or(0))
    }

    /// The part of [`Value::argsort`] at `ranks` along `axis`, for which the rest is not sorted.
    pub fn ranked(&self, axis: usize, descending: bool, ranks: Range<usize>) -> Result<Self> {
        let (first, count) = (ranks.start, ranks.len());
        Op::Argsort(Argsort { axis, descending, first, count }).value(&[self])
    }

    /// Where each of `values`, `[.., m]`, would go in these rising rows, `[.., n]`: before its
    /// equals, or with `right` after them.
    pub fn searchsorted(&self, values: &Self, right: bool) -> Result<Self> {
        let dtype = narrowed(promote(&[self, values]), [self, values].into_iter());
        Op::SearchSorted(SearchSorted { right }).value(&[&self.cast(dtype)?, &values.cast(dtype)?])
    }
}
