//! Gather and scatter.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use super::copy::{self, Stack, coalesce};
use super::reduce::{Folding, Sum};
use super::tasks::Cuts;
use super::{Address, Kernel, Operand, Request};
use crate::error::Result;
use crate::ops::{Gather, Op, Primitive, Scatter};
use crate::profile::{self, Phase, Work};
use crate::tensor::{Array, Buffer, Element, Layout, with_element};

/// A walk over the elements of an index, of the values that go with them, and of the places in the
/// data that they name.
struct Walk<T> {
    /// The values, the index, and the data without its indexed axis.
    stacks: [Stack; 3],
    shape: [usize; 2],
    /// The last position of the indexed axis, and its stride.
    last: i64,
    step: usize,
    /// Over the rows of all matrices.
    tasks: Cuts,
    _element: PhantomData<T>,
}

impl<T: Element> Walk<T> {
    fn new(values: &Layout, index: &Layout, data: &Layout, axis: usize, writes_data: bool) -> Self {
        let mut flat = Layout { shape: index.shape.clone(), ..data.clone() };
        flat.strides[axis] = 0;
        let merged = coalesce(&[values, index, &flat]);
        let (shape, rank) = (&merged[0].shape, merged[0].rank());
        let rows: usize = shape[..rank - 1].iter().product();
        // Two tasks may write the data only if they differ along an axis that is not the indexed one.
        let unit = match (writes_data, merged[2].strides[0]) {
            (false, _) => 1,
            (true, 0) => rows,
            (true, _) => rows / shape[0].max(1),
        };
        Self {
            stacks: [0, 1, 2].map(|i| Stack::new(&merged[i], rank - 2)),
            shape: [shape[rank - 2], shape[rank - 1]],
            last: data.shape[axis] as i64 - 1,
            step: data.strides[axis],
            tasks: Cuts::for_work(
                if index.numel() == 0 { 0 } else { rows },
                unit.max(1),
                index.numel(),
            ),
            _element: PhantomData,
        }
    }

    /// Calls `visit` with the address of each value and of its place in the data.
    ///
    /// # Safety
    /// The addresses must be valid for the layouts.
    #[inline(always)]
    unsafe fn run(
        &self,
        [values, index, data]: [Address; 3],
        visit: impl Fn(*mut T, *mut T) + Sync,
    ) {
        let [height, width] = self.shape;
        self.tasks.run(|rows| {
            let starts = |matrix: usize| {
                let [values_at, index_at, data_at] = &self.stacks;
                let index = index_at.matrix::<i64>(index, matrix);
                (values_at.matrix::<T>(values, matrix), index, data_at.matrix::<T>(data, matrix))
            };
            if rows.is_empty() {
                return;
            }
            let (mut matrix, mut row) = (rows.start / height, rows.start % height);
            let mut corners = starts(matrix);
            let (last, step) = (self.last, self.step);
            for _ in rows {
                if row == height {
                    (matrix, row) = (matrix + 1, 0);
                    corners = starts(matrix);
                }
                let (values, index, data) =
                    (corners.0.from(row, 0), corners.1.from(row, 0), corners.2.from(row, 0));
                row += 1;
                // SAFETY: the caller's contract. Each index is read once, and clamped to the axis.
                let read = |i| unsafe { index.at(0, i).read_volatile() };
                let offset = |i| read(i).min(last).max(0) as usize * step;
                if [values.strides[1], index.strides[1], data.strides[1]] == [1, 0, 1] {
                    // One index moves a whole row, as in an embedding.
                    let place = data.start.wrapping_add(offset(0));
                    (0..width)
                        .for_each(|i| visit(values.start.wrapping_add(i), place.wrapping_add(i)));
                } else {
                    (0..width).for_each(|i| {
                        visit(values.at(0, i), data.at(0, i).wrapping_add(offset(i)))
                    });
                }
            }
        });
    }
}

pub(super) fn select_gather(op: Gather, request: &mut Request) -> Box<dyn Kernel> {
    if !request.input(1).is_broadcast() {
        request.outputs[0].layout = request.input(1).compact();
    }
    with_element!(request.inputs[0].dtype, T => {
        Box::new(Walk::<T>::new(request.output(), request.input(1), request.input(0), op.axis, false))
    })
}

impl<T: Element> Kernel for Walk<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // SAFETY: the caller's contract, and each value belongs to one task.
        unsafe {
            self.run([operands[2], operands[1], operands[0]], |value, place| *value = *place)
        };
        Ok(())
    }
}

struct Scatterer<T> {
    copy: Box<dyn Kernel>,
    scatter: InPlace<T>,
}

/// Scatters into the data where it lies. Its operands are the index, the values and the data.
struct InPlace<T> {
    walk: Walk<T>,
    add: bool,
}

/// Scatters into a region of a buffer that nobody else is using, and that neither array overlaps.
pub(crate) fn scatter_into(
    op: Scatter,
    index: &Array,
    values: &Array,
    buffer: &Buffer,
    region: &Layout,
) -> Result<()> {
    let [index_at, values_at] =
        [index, values].map(|it| Operand { dtype: it.dtype(), layout: it.layout().rebased() });
    let operands =
        [Operand { dtype: values.dtype(), layout: region.rebased() }, index_at, values_at];
    op.infer(&operands.each_ref().map(Operand::ty))?;
    let size = values.dtype().size();
    assert!(region.end() * size <= buffer.len() && !region.is_broadcast());
    let addresses =
        [index.start(), values.start(), buffer.start().wrapping_add(region.offset * size)]
            .map(Address);
    let start = profile::is_on().then(Instant::now);
    with_element!(values.dtype(), T => {
        let walk = Walk::<T>::new(&operands[2].layout, &operands[1].layout, &operands[0].layout, op.axis, true);
        // SAFETY: the types fit the op, and each layout lies inside its buffer.
        unsafe { InPlace { walk, add: op.add }.run(&addresses)? }
    });
    if let Some(start) = start {
        let work = Work::of(Some(&Op::Scatter(op)), &operands, &operands[..1]);
        profile::note(&Arc::new(work), Phase::current(), [start, Instant::now()]);
    }
    Ok(())
}

pub(super) fn select_scatter(op: Scatter, request: &mut Request) -> Box<dyn Kernel> {
    let layout = copy::layout_of_changed(request, 2);
    let copy = copy::select(request.target, &request.inputs[0], &layout);
    request.outputs[0].layout = layout;
    with_element!(request.inputs[0].dtype, T => {
        let walk = Walk::<T>::new(request.input(2), request.input(1), request.output(), op.axis, true);
        Box::new(Scatterer { copy, scatter: InPlace { walk, add: op.add } })
    })
}

impl<T: Element> Kernel for InPlace<T>
where
    Sum<T>: Folding<Item = T>,
{
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let walked = [operands[1], operands[0], operands[2]];
        // SAFETY: the caller's contract, and each place belongs to one task.
        unsafe {
            match self.add {
                true => self.walk.run(walked, |value, place| *place = Sum::step(*place, *value)),
                false => self.walk.run(walked, |value, place| *place = *value),
            }
        }
        Ok(())
    }
}

impl<T: Element> Kernel for Scatterer<T>
where
    Sum<T>: Folding<Item = T>,
{
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let [data, index, values, result] = [0, 1, 2, 3].map(|i| operands[i]);
        // SAFETY: the caller's contract.
        unsafe {
            if data.0 != result.0 {
                self.copy.run(&[data, result])?;
            }
            self.scatter.run(&[index, values, result])
        }
    }

    fn may_overwrite(&self, input: usize, _output: usize) -> bool {
        input == 0
    }
}
