//! Sorting, selection by rank, and searching what is sorted.

use std::ops::Range;

use super::{narrowed, promote};
use crate::base::Result;
use crate::ir::{Argsort, Op, SearchSorted};
use crate::value::{Differentiable, Value};

impl Differentiable for Argsort {}

impl Differentiable for SearchSorted {}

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

    /// Where each of `values`, `[.., m]`, would go in these sorted rows, `[.., n]`: before its
    /// equals, or with `right` after them.
    pub fn searchsorted(&self, values: &Self, right: bool) -> Result<Self> {
        let dtype = narrowed(promote(&[self, values]), [self, values].into_iter());
        Op::SearchSorted(SearchSorted { right }).value(&[&self.cast(dtype)?, &values.cast(dtype)?])
    }
}
