//! Indexed reads and writes that cost what they move, however large the tensor is.
//!
//! Several indexed axes count as one, in row-major order. A reshape would merge them, but that copies
//! the tensor unless they are evenly spaced in memory. So in eager mode on the CPU, each index becomes
//! a distance in memory, and the axes become one of stride 1 that reaches all of those. For axes of
//! extents (2, 3) and strides (24, 1), index 4 is (1, 1), which is position 25 on an axis of 27.

use std::ops::Range;

use super::Tensor;
use super::positions::positions;
use crate::backend::cpu;
use crate::base::{DType, Layout, Result, Shape, Tuple, Type, View, ensure};
use crate::ir::{Description, Gather, Op, Scatter};
use crate::memory::{Array, Buffer};
use crate::value::{Data, Value, autodiff, recorder};

impl Tensor {
    /// [`Value::gather`] along the one axis into which `axes` merge.
    pub fn gather(&self, axes: Range<usize>, index: &Value) -> Result<Value> {
        let (data, op) = (self.read()?, Gather { axis: axes.start });
        let merged = merged(data.shape(), &axes)?;
        let this = self.local()?;
        if let Some(region) = this.sparse_region(index).filter(|it| it.reshape(&merged).is_none()) {
            let input = data.placeholder()?.reshape(&merged)?;
            op.infer(&[input.ty(), index.ty()])?;
            let storage = this.state().storage.clone();
            let found = storage.load_flat()?.gather(0, &positions(&region, &axes, index)?)?;
            return Ok(as_gathered(op, [&input, index], found.reshape(index.shape())?));
        }
        let is_copied = |array: &&Array| array.layout().reshape(&merged).is_none();
        let Some(array) = on_host(&data).filter(is_copied).filter(|_| on_host(index).is_some())
        else {
            return data.reshape(&merged)?.gather(op.axis, index);
        };
        let input = data.placeholder()?.reshape(&merged)?;
        op.infer(&[input.ty(), index.ty()])?;
        let (layout, distances) = as_distances(array.layout(), &axes, index.array()?)?;
        let spanned = Value::on(Data::Concrete(array.with_layout(layout)), data.device);
        let distances = Value { data: Data::Concrete(distances), ..index.clone() };
        Ok(as_gathered(op, [&input, index], spanned.gather(op.axis, &distances)?))
    }

    /// [`Value::scatter`] in place, along the one axis into which `axes` merge.
    pub fn scatter(
        &self,
        axes: Range<usize>,
        index: &Value,
        values: &Value,
        add: bool,
    ) -> Result<()> {
        let (this, op) = (self.local()?, Scatter { axis: axes.start, add });
        let (shape, storage) = (this.shape(), this.state().storage.clone());
        let merged = merged(&shape, &axes)?;
        let changed = || {
            let old = this.placeholder()?.reshape(&merged)?;
            Op::Scatter(op).record_only(&[&old, index, values])?.reshape(&shape)
        };
        let is_plain = |it: &Layout| it.is_row_major() && it.numel() == storage.layout.numel();
        let sparse = this.sparse_region(index).filter(|it| !is_plain(it) && !values.is_on_gpu());
        if let Some(region) = sparse {
            return this.write_by(&changed()?, false, || {
                let places = positions(&region, &axes, index)?;
                let sources = values.detach().reshape(places.shape())?;
                storage.replace_flat(&storage.load_flat()?.scatter(0, &places, &sources, add)?)?;
                this.count_write();
                Ok(())
            });
        }
        let region = View::trace_layout(&this.state().views, &storage.layout);
        let is_on_host = on_host(&storage.load()).is_some();
        let (Some(region), Some(places), Some(sources), true) =
            (region, on_host(index), on_host(values), is_on_host)
        else {
            return this.update(|old| {
                old.reshape(&merged)?.scatter(op.axis, index, values, add)?.reshape(&shape)
            });
        };
        this.write_by(&changed()?, false, || {
            let (region, places) = match region.reshape(&merged) {
                Some(region) => (region, places.clone()),
                None => as_distances(&region, &axes, places)?,
            };
            storage.write_in_place([&places, sources], |buffer, given| {
                cpu::scatter_into(op, &given[0], &given[1], buffer, &region)
            })?;
            this.count_write();
            Ok(())
        })
    }
}

/// `found`, with the place on the tape of a gather from these inputs.
fn as_gathered(op: Gather, inputs: [&Value; 2], found: Value) -> Value {
    let mut result = [found];
    autodiff::record(Op::Gather(op), &inputs, &mut result);
    let [result] = result;
    result
}

/// The numbers, if an eager op would read them on the CPU.
fn on_host(value: &Value) -> Option<&Array> {
    let Data::Concrete(array) = &value.data else { return None };
    (!array.is_on_gpu() && !recorder::is_tracing()).then_some(array)
}

fn merged(shape: &[usize], axes: &Range<usize>) -> Result<Shape> {
    ensure!(
        !axes.is_empty() && axes.end <= shape.len(),
        Index,
        "cannot index dimensions {axes:?} of shape {}",
        Tuple(shape)
    );
    let extent = shape[axes.clone()].iter().product();
    Ok([&shape[..axes.start], &[extent], &shape[axes.end..]].concat().into())
}

/// The layout with `axes` as one axis of stride 1, and the position on that of each index. Indices
/// are clamped first, so no position falls between the elements.
fn as_distances(layout: &Layout, axes: &Range<usize>, index: &Array) -> Result<(Layout, Array)> {
    let [shape, strides] = [&layout.shape, &layout.strides].map(|it| it[axes.clone()].into());
    let indexed = Layout { shape, strides, offset: 0 };
    let with = |all: &[usize], one| [&all[..axes.start], &[one], &all[axes.end..]].concat().into();
    let spanned = Layout {
        shape: with(&layout.shape, indexed.end()),
        strides: with(&layout.strides, 1),
        offset: layout.offset,
    };
    let last = indexed.numel() as i64 - 1;
    let distances = index.map_distinct(|distinct| {
        let (distinct, ty) = (distinct.to_row_major()?, Type::new(DType::I64, distinct.shape())?);
        let indices = distinct.as_slice::<i64>().expect("the op has checked the dtype").iter();
        let buffer =
            Buffer::collect(indices.map(|&i| indexed.position(i.clamp(0, last) as usize) as i64))?;
        Ok(Array::new(buffer, ty.dtype, Layout::row_major(&ty.shape)))
    })?;
    Ok((spanned, distances))
}
