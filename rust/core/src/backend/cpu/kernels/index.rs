//! Gather and scatter.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use super::copy::{self, Stack, coalesce};
use super::matrix::MatRef;
use super::reduce::{Folding, Sum};
use crate::backend::cpu::simd::prefetch;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Operand, Request, Target};
use crate::backend::profile::{self, Work};
use crate::base::{Element, Layout, Phase, Result, with_element};
use crate::ir::{Description, Gather, Op, Scatter};
use crate::memory::{Array, Buffer};

/// The indices that are decoded at a time, where many rows use the same ones.
const DECODED: usize = 2048;
/// As many of those as name neighbouring places are moved as one vector.
const GROUP: usize = 8;

/// What a walk does with some neighbouring values and their neighbouring places.
trait Move<T> {
    /// # Safety
    /// Both must be valid for `N` elements, and must not overlap.
    unsafe fn apply<const N: usize>(value: *mut T, place: *mut T);
}

struct Read;
struct Write;
struct Add;

impl<T: Element> Move<T> for Read {
    #[inline(always)]
    unsafe fn apply<const N: usize>(value: *mut T, place: *mut T) {
        // SAFETY: the caller's contract.
        unsafe { place.copy_to_nonoverlapping(value, N) }
    }
}

impl<T: Element> Move<T> for Write {
    #[inline(always)]
    unsafe fn apply<const N: usize>(value: *mut T, place: *mut T) {
        // SAFETY: the caller's contract.
        unsafe { value.copy_to_nonoverlapping(place, N) }
    }
}

impl<T: Element> Move<T> for Add
where
    Sum<T>: Folding<Partial = T>,
{
    #[inline(always)]
    unsafe fn apply<const N: usize>(value: *mut T, place: *mut T) {
        // SAFETY: the caller's contract.
        unsafe {
            let (terms, mut sums) = (value.cast::<[T; N]>().read(), place.cast::<[T; N]>().read());
            for i in 0..N {
                sums[i] = Sum::step(sums[i], terms[i]);
            }
            place.cast::<[T; N]>().write(sums);
        }
    }
}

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
    fn new(
        target: Target,
        [values, index, data]: [&Layout; 3],
        axis: usize,
        writes_data: bool,
    ) -> Self {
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
            tasks: target.cuts(
                if index.numel() == 0 { 0 } else { rows },
                unit.max(1),
                index.numel(),
            ),
            _element: PhantomData,
        }
    }

    /// Makes the move between each value and its place in the data.
    ///
    /// # Safety
    /// The addresses must be valid for the layouts.
    unsafe fn run<M: Move<T>>(&self, [values, index, data]: [Address; 3]) {
        let [values_at, index_at, data_at] = &self.stacks;
        let shares_indices = index_at.strides[0] == 0
            && [values_at.strides[1], data_at.strides[1], self.step] == [1, 0, 1]
            && self.shape[1] >= GROUP
            && u32::try_from(self.last).is_ok();
        self.tasks.run(|mut rows| {
            while !rows.is_empty() {
                let (matrix, top) = (rows.start / self.shape[0], rows.start % self.shape[0]);
                let band = Band {
                    values: values_at.matrix(values, matrix).from(top, 0),
                    index: index_at.matrix(index, matrix).from(top, 0),
                    data: data_at.matrix(data, matrix).from(top, 0),
                    height: rows.len().min(self.shape[0] - top),
                };
                // SAFETY: the caller's contract, and these rows lie in one matrix.
                unsafe {
                    match shares_indices && band.height >= 4 {
                        true => self.by_shared_indices::<M>(&band),
                        false => self.by_rows::<M>(&band),
                    }
                }
                rows.start += band.height;
            }
        });
    }

    /// How far along the indexed axis an index leads. It is read once, and clamped to the axis.
    ///
    /// # Safety
    /// It must be readable.
    #[inline(always)]
    unsafe fn offset(index: *const i64, last: i64) -> usize {
        // SAFETY: the caller's contract.
        unsafe { index.read_volatile() }.min(last).max(0) as usize
    }

    /// # Safety
    /// The band must lie within the layouts.
    unsafe fn by_rows<M: Move<T>>(&self, band: &Band<T>) {
        let (width, last, step) = (self.shape[1], self.last, self.step);
        let Band { values, index, data, height } = *band;
        let moves_rows = [values.strides[1], index.strides[1], data.strides[1]] == [1, 0, 1];
        let picks_in_row =
            [values.strides[1], index.strides[1], data.strides[1], step] == [1, 1, 0, 1];
        let extent = last as usize + 1;
        for row in 0..height {
            let (values, index, data) =
                (values.from(row, 0), index.from(row, 0), data.from(row, 0));
            // SAFETY: the caller's contract.
            unsafe {
                if moves_rows {
                    // One index moves a whole row, as in an embedding.
                    let place = data.start.add(Self::offset(index.start, last) * step);
                    for i in 0..width / (2 * GROUP) {
                        let at = i * 2 * GROUP;
                        M::apply::<{ 2 * GROUP }>(values.start.add(at), place.add(at));
                    }
                    let mut at = width - width % (2 * GROUP);
                    if width - at >= GROUP {
                        M::apply::<GROUP>(values.start.add(at), place.add(at));
                        at += GROUP;
                    }
                    for i in at..width.min(at + GROUP - 1) {
                        M::apply::<1>(values.start.add(i), place.add(i));
                    }
                } else if picks_in_row {
                    // The CPU cannot foresee reads out of order, so the next row is fetched for it.
                    let (lines, next) =
                        (extent.div_ceil(64 / size_of::<T>()), data.at(1, 0).cast::<u8>());
                    for group in 0..width / GROUP {
                        if group < lines {
                            prefetch(next.wrapping_add(group * 64));
                        }
                        for i in group * GROUP..(group + 1) * GROUP {
                            let place = data.start.add(Self::offset(index.start.add(i), last));
                            M::apply::<1>(values.start.add(i), place);
                        }
                    }
                    for i in width - width % GROUP..width {
                        let place = data.start.add(Self::offset(index.start.add(i), last));
                        M::apply::<1>(values.start.add(i), place);
                    }
                } else {
                    for i in 0..width {
                        let place = data.at(0, i).add(Self::offset(index.at(0, i), last) * step);
                        M::apply::<1>(values.at(0, i), place);
                    }
                }
            }
        }
    }

    /// For rows that lie along memory and all use the same indices, as in padding.
    ///
    /// # Safety
    /// The band must lie within the layouts.
    unsafe fn by_shared_indices<M: Move<T>>(&self, band: &Band<T>) {
        let Band { values, index, data, height } = *band;
        // Each stretch is some lone indices, and then some groups of neighbouring ones.
        let (mut offsets, mut stretches) = ([0u32; DECODED], [[0u16; 2]; DECODED / GROUP + 1]);
        for first in (0..self.shape[1]).step_by(DECODED) {
            let offsets = &mut offsets[..DECODED.min(self.shape[1] - first)];
            for (i, offset) in offsets.iter_mut().enumerate() {
                // SAFETY: the caller's contract.
                *offset = unsafe { Self::offset(index.at(0, first + i), self.last) } as u32;
            }
            let (mut count, mut lone) = (0, 0);
            for run in offsets.chunk_by(|&a, &b| b.checked_sub(a) == Some(1)) {
                if run.len() >= GROUP {
                    stretches[count] = [lone, (run.len() / GROUP) as u16];
                    (count, lone) = (count + 1, 0);
                }
                lone += (run.len() % GROUP) as u16;
            }
            stretches[count] = [lone, 0];
            for row in 0..height {
                let (values, data, mut at) = (values.at(row, first), data.at(row, 0), 0);
                for &[lone, groups] in &stretches[..=count] {
                    // SAFETY: the caller's contract, and each offset lies on the axis.
                    unsafe {
                        for &offset in &offsets[at..at + usize::from(lone)] {
                            M::apply::<1>(values.add(at), data.add(offset as usize));
                            at += 1;
                        }
                        for _ in 0..groups {
                            M::apply::<GROUP>(values.add(at), data.add(offsets[at] as usize));
                            at += GROUP;
                        }
                    }
                }
            }
        }
    }
}

/// Some rows of one matrix of a [`Walk`].
#[derive(Clone, Copy)]
struct Band<T> {
    values: MatRef<T>,
    index: MatRef<i64>,
    data: MatRef<T>,
    height: usize,
}

pub(super) fn select_gather(op: Gather, request: &mut Request) -> Box<dyn Kernel> {
    if !request.input(1).is_broadcast() {
        request.outputs[0].layout = request.input(1).compact();
    }
    with_element!(request.inputs[0].dtype, T => {
        Box::new(Walk::<T>::new(request.target, [request.output(), request.input(1), request.input(0)], op.axis, false))
    })
}

impl<T: Element> Kernel for Walk<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // SAFETY: the caller's contract, and each value belongs to one task.
        unsafe { self.run::<Read>([operands[2], operands[1], operands[0]]) };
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
        let walk = Walk::<T>::new(Target::current()?, [2, 1, 0].map(|it| &operands[it].layout), op.axis, true);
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
        let walk = Walk::<T>::new(request.target, [request.input(2), request.input(1), request.output()], op.axis, true);
        Box::new(Scatterer { copy, scatter: InPlace { walk, add: op.add } })
    })
}

impl<T: Element> Kernel for InPlace<T>
where
    Sum<T>: Folding<Partial = T>,
{
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let walked = [operands[1], operands[0], operands[2]];
        // SAFETY: the caller's contract, and each place belongs to one task.
        unsafe {
            match self.add {
                true => self.walk.run::<Add>(walked),
                false => self.walk.run::<Write>(walked),
            }
        }
        Ok(())
    }
}

impl<T: Element> Kernel for Scatterer<T>
where
    Sum<T>: Folding<Partial = T>,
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
