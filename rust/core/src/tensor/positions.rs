//! Indexed reads and writes of a large outside tensor under a trace, by positions in its memory.
//!
//! A graph would write `table[rows, 3]` by scattering into a copy of the column and copying that
//! back. One scatter into the whole storage, seen as a vector, can run in place instead.

use std::ops::Range;

use super::Tensor;
use crate::base::{DType, Device, Layout, Result, Scalar, View};
use crate::ir::Map;
use crate::memory::{Array, Buffer};
use crate::value::{Storage, Value, mapped, recorder};

/// Positions cost an integer for each element that moves, so they pay only for a small share.
const LARGEST_SHARE: usize = 16;
/// A copy of fewer elements takes under a microsecond.
const FEWEST_ELEMENTS: usize = 4096;

impl Tensor {
    /// Where this local tensor lies in its storage, if `index` should go by positions.
    pub(super) fn sparse_region(&self, index: &Value) -> Option<Layout> {
        let state = self.state();
        let storage = &state.storage;
        let is_on_cpu = storage.device != Some(Device::Gpu) && !index.is_on_gpu();
        let least = index.numel().saturating_mul(LARGEST_SHARE).max(FEWEST_ELEMENTS);
        let pays = recorder::is_tracing()
            && !mapped::is_transforming()
            && storage.is_proxy
            && storage.layout.is_dense()
            && storage.layout.numel() >= least;
        View::trace_layout(&state.views, &storage.layout)
            .filter(|it| pays && is_on_cpu && it.numel() > 0)
    }
}

impl Storage {
    /// Its elements in the order of memory.
    pub(super) fn load_flat(&self) -> Result<Value> {
        self.load().permute(&self.layout.order())?.reshape(&[self.layout.numel()])
    }

    /// The inverse of [`Storage::load_flat`].
    pub(super) fn replace_flat(&self, flat: &Value) -> Result<()> {
        let order = self.layout.order();
        let ordered = flat.reshape(&self.layout.permute(&order).shape)?;
        self.replace(&ordered.permute(&View::inverse(&order))?)
    }
}

/// A vector of the positions in memory that `index` names along the merged `axes` of `region`.
pub(super) fn positions(region: &Layout, axes: &Range<usize>, index: &Value) -> Result<Value> {
    let number = |n: usize| Value::number(Scalar::Int(n as i64));
    let strides = [&region.strides[..axes.start], &[0], &region.strides[axes.end..]].concat();
    let others =
        Layout { shape: index.shape().into(), strides: strides.into(), offset: region.offset };
    let starts = Buffer::collect((0..others.numel()).map(|i| others.position(i) as i64))?;
    let starts = Array::new(starts, DType::I64, Layout::row_major(index.shape()));

    let last = region.shape[axes.clone()].iter().product::<usize>() - 1;
    let raised = Map::Maximum.of(&[index, &number(0)?])?;
    let (mut rest, mut total) = (Map::Minimum.of(&[&raised, &number(last)?])?, number(0)?);
    for axis in axes.clone().rev() {
        let extent = number(region.shape[axis])?;
        let digit = Map::Remainder.of(&[&rest, &extent])?;
        total = total.add(&digit.mul(&number(region.strides[axis])?)?)?;
        rest = Map::FloorDiv.of(&[&rest, &extent])?;
    }
    total.add(&starts.into())?.reshape(&[index.numel()])
}
