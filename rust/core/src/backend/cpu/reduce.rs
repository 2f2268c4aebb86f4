//! Reductions of dense data seen as `[outer, reduced, inner]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::simd::{Level, Real, token, with_level, with_real};
use super::tasks::{Cuts, task_count};
use super::{Address, Kernel, Request, runs};
use crate::error::Result;
use crate::ops::{Fold, Reduce};
use crate::tensor::{DType, Dims, Element, Layout, with_element};

/// The accumulators that run side by side: four AVX2 registers of f32.
const LANES: usize = 32;
/// The terms that one accumulator takes before it is added to a wide total, which bounds the error.
const RUN: usize = 64;
/// The most columns of one block.
const WIDTH: usize = 512;

/// How a reduction combines elements, and the wider type in which it keeps totals.
pub(super) trait Folding: Send + Sync + 'static {
    type Item: Element;
    type Total: Element;
    const START: Self::Item;
    fn step(a: Self::Item, b: Self::Item) -> Self::Item;
    fn merge(a: Self::Total, b: Self::Total) -> Self::Total;

    #[inline(always)]
    fn widen(x: Self::Item) -> Self::Total {
        Element::from_scalar(x.to_scalar())
    }

    /// What it folds, given an element of each input. With one input, both are the same.
    #[inline(always)]
    fn term(x: Self::Item, _other: Self::Item) -> Self::Item {
        x
    }

    /// Folds the terms of a run of memory.
    #[inline(always)]
    fn of_run<L: Level>(_level: L, [run, _]: Inputs<'_, Self>) -> Self::Total {
        fold_run::<Self>(run)
    }
}

/// The same part of the first input and of the last.
type Inputs<'a, F> = [&'a [<F as Folding>::Item]; 2];

struct Products<T>(PhantomData<T>);

impl<T: Real> Folding for Products<T> {
    type Item = T;
    type Total = f64;
    const START: T = T::ZERO;
    #[inline(always)]
    fn step(a: T, b: T) -> T {
        a + b
    }
    #[inline(always)]
    fn merge(a: f64, b: f64) -> f64 {
        a + b
    }
    #[inline(always)]
    fn term(x: T, other: T) -> T {
        x * other
    }
    #[inline(always)]
    fn of_run<L: Level>(level: L, [run, other]: Inputs<'_, Self>) -> f64 {
        runs::dot(level, run, other)
    }
}

pub(super) struct Sum<T>(PhantomData<T>);
struct Max<T>(PhantomData<T>);
struct Min<T>(PhantomData<T>);

macro_rules! folding {
    ($Fold:ident<$T:ty>, $Total:ty, $start:expr, |$a:ident, $b:ident| $step:expr $(, $run:path)?) => {
        impl Folding for $Fold<$T> {
            type Item = $T;
            type Total = $Total;
            const START: $T = $start;
            #[inline(always)]
            fn step($a: $T, $b: $T) -> $T {
                $step
            }
            #[inline(always)]
            fn merge($a: $Total, $b: $Total) -> $Total {
                $step
            }
            $(#[inline(always)]
            fn of_run<L: Level>(level: L, [run, _]: Inputs<'_, Self>) -> $Total {
                $run(level, run)
            })?
        }
    };
}

folding!(Sum<f32>, f64, 0.0, |a, b| a + b, runs::sum);
folding!(Sum<f64>, f64, 0.0, |a, b| a + b, runs::sum);
folding!(Sum<i64>, i64, 0, |a, b| a.wrapping_add(b));
folding!(Sum<u8>, u8, 0, |a, b| a | b);
folding!(Max<f32>, f32, f32::NEG_INFINITY, |a, b| if (a > b) | a.is_nan() { a } else { b });
folding!(Max<f64>, f64, f64::NEG_INFINITY, |a, b| if (a > b) | a.is_nan() { a } else { b });
folding!(Max<i64>, i64, i64::MIN, |a, b| a.max(b));
folding!(Max<u8>, u8, 0, |a, b| a.max(b));
folding!(Min<f32>, f32, f32::INFINITY, |a, b| if (a < b) | a.is_nan() { a } else { b });
folding!(Min<f64>, f64, f64::INFINITY, |a, b| if (a < b) | a.is_nan() { a } else { b });
folding!(Min<i64>, i64, i64::MAX, |a, b| a.min(b));
folding!(Min<u8>, u8, 1, |a, b| a.min(b));

#[inline(always)]
fn fold_run<F: Folding + ?Sized>(run: &[F::Item]) -> F::Total {
    /// Totals that do not wait for each other, which lets the loop vectorise.
    const LANES: usize = 8;
    let (chunks, rest) = run.as_chunks::<LANES>();
    let mut lanes = [F::START; LANES];
    for chunk in chunks {
        for i in 0..LANES {
            lanes[i] = F::step(lanes[i], chunk[i]);
        }
    }
    let mut result = F::START;
    for &x in lanes.iter().chain(rest) {
        result = F::step(result, x);
    }
    F::widen(result)
}

/// Folds rows that start `stride` apart into `totals`, one for each column.
#[inline(always)]
fn fold_rows<F: Folding>(
    [data, other]: Inputs<'_, F>,
    rows: usize,
    stride: usize,
    totals: &mut [F::Total],
) {
    #[inline(always)]
    fn strip<F: Folding, const N: usize>(
        [data, other]: Inputs<'_, F>,
        rows: Range<usize>,
        stride: usize,
        totals: &mut [F::Total],
    ) {
        let mut lanes = [F::START; N];
        for row in rows {
            let (row, other) = (&data[row * stride..][..N], &other[row * stride..][..N]);
            for i in 0..N {
                lanes[i] = F::step(lanes[i], F::term(row[i], other[i]));
            }
        }
        for (total, lane) in totals[..N].iter_mut().zip(lanes) {
            *total = F::merge(*total, F::widen(lane));
        }
    }
    for first in (0..rows).step_by(RUN) {
        let mut column = 0;
        macro_rules! strips {
            ($($width:expr),+) => {$(
                for _ in 0..(totals.len() - column) / $width {
                    let (rows, totals) = (first..rows.min(first + RUN), &mut totals[column..]);
                    strip::<F, $width>([&data[column..], &other[column..]], rows, stride, totals);
                    column += $width;
                }
            )+};
        }
        strips!(LANES, 16, 8, 4, 2, 1);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Extents {
    pub outer: usize,
    pub reduced: usize,
    pub inner: usize,
}

/// Asks for the reduced axes to be neighbours in memory, and lays the output out to match.
pub(super) fn arrange(op: Reduce, request: &mut Request) -> Extents {
    let shape = request.input(0).shape.clone();
    let mut order = request.input(0).order();
    let is_reduced = |axis: &usize| op.covers(*axis) && shape[*axis] != 1;
    let first = order.iter().position(is_reduced).unwrap_or(order.len());
    order[first..].sort_by_key(|axis| !is_reduced(axis));
    for index in 0..request.inputs.len() {
        request.require(index, &Layout::ordered(&shape, order.iter().copied()));
    }
    request.outputs[0].layout = Layout::ordered(&request.output().shape, order.iter().copied());
    let (outer, rest) = order.split_at(first);
    let (reduced, inner): (Dims, Dims) = rest.iter().copied().partition(is_reduced);
    let [outer, reduced, inner] =
        [outer, &reduced, &inner].map(|axes| axes.iter().map(|&a| shape[a]).product());
    Extents { outer, reduced, inner }
}

pub(super) fn select(op: Reduce, request: &mut Request) -> Box<dyn Kernel> {
    let (extents, dtype, target) = (arrange(op, request), request.inputs[0].dtype, request.target);
    macro_rules! reducer {
        ($Fold:ident) => {
            match dtype {
                DType::F32 => with_level!(target, L => Reducer::<$Fold<f32>, L>::boxed(extents, token!(L))),
                DType::F64 => with_level!(target, L => Reducer::<$Fold<f64>, L>::boxed(extents, token!(L))),
                DType::I64 => Reducer::<$Fold<i64>, _>::boxed(extents, pulp::Scalar128b),
                DType::Bool => Reducer::<$Fold<u8>, _>::boxed(extents, pulp::Scalar128b),
            }
        };
    }
    match op.fold {
        Fold::Sum => reducer!(Sum),
        Fold::Max => reducer!(Max),
        Fold::Min => reducer!(Min),
        Fold::ArgMax | Fold::ArgMin => with_element!(dtype, T => {
            Box::new(Locator::<T> { extents, largest: op.fold == Fold::ArgMax, _element: PhantomData })
        }),
    }
}

pub(super) fn select_products(op: Reduce, request: &mut Request) -> Box<dyn Kernel> {
    let extents = arrange(op, request);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Reducer::<Products<T>, L>::boxed(extents, token!(L))
    }))
}

struct Reducer<F, L> {
    level: L,
    extents: Extents,
    /// Over the reduced axis. If there are several, their totals meet in the scratch.
    parts: Cuts,
    columns: Cuts,
    /// Over parts, outer positions and pieces of columns.
    tasks: Cuts,
    _folding: PhantomData<F>,
}

impl<F: Folding, L: Level> Reducer<F, L> {
    fn boxed(extents: Extents, level: L) -> Box<dyn Kernel> {
        let Extents { outer, reduced, inner } = extents;
        let wanted = task_count(outer * (reduced * inner * size_of::<F::Item>() / 16 + 20));
        let columns = Cuts::at_most(inner, LANES, WIDTH);
        let parts = Cuts::new(reduced, RUN, wanted / (outer * columns.count));
        let tasks = Cuts::new(parts.count * outer * columns.count, 1, wanted);
        Box::new(Self { level, extents, parts, columns, tasks, _folding: PhantomData })
    }
}

impl<F: Folding, L: Level> Kernel for Reducer<F, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Extents { outer, reduced, inner } = self.extents;
        let &[.., last, result, scratch] = operands else { unreachable!("there is an input") };
        let narrow = |total: F::Total| F::Item::from_scalar(total.to_scalar());
        // SAFETY: the inputs are dense.
        let [data, other]: Inputs<'_, F> =
            [operands[0], last].map(|input| unsafe { input.slice(0, outer * reduced * inner) });
        let keep = |part: usize, position: usize, total: F::Total| {
            // SAFETY: the position lies within the output or its part, and no other task has it.
            unsafe {
                match self.parts.count {
                    1 => *result.at(position) = narrow(total),
                    _ => *scratch.at(part * outer * inner + position) = total,
                }
            }
        };
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    if inner == 1 && self.parts.count == 1 {
                        for row in units {
                            let run = row * reduced..(row + 1) * reduced;
                            keep(0, row, F::of_run(self.level, [&data[run.clone()], &other[run]]));
                        }
                        return;
                    }
                    let mut totals = [std::mem::MaybeUninit::uninit(); WIDTH];
                    for unit in units {
                        let columns = self.columns.piece(unit % self.columns.count);
                        let (index, part) =
                            (unit / self.columns.count % outer, unit / self.columns.count / outer);
                        let rows = self.parts.piece(part);
                        let start = ((index * reduced + rows.start) * inner + columns.start)
                            .min(data.len());
                        let (data, other) = (&data[start..], &other[start..]);
                        if inner == 1 {
                            keep(
                                part,
                                index,
                                F::of_run(self.level, [&data[..rows.len()], &other[..rows.len()]]),
                            );
                            continue;
                        }
                        totals[..columns.len()]
                            .fill(std::mem::MaybeUninit::new(F::widen(F::START)));
                        // SAFETY: that many totals were just set.
                        let totals = unsafe {
                            Address(totals.as_mut_ptr().cast()).slice_mut(0, columns.len())
                        };
                        fold_rows::<F>([data, other], rows.len(), inner, totals);
                        for (column, &total) in columns.zip(&*totals) {
                            keep(part, index * inner + column, total);
                        }
                    }
                },
            );
        });
        for position in (0..outer * inner).take_while(|_| self.parts.count > 1) {
            // SAFETY: every task has finished, and each part has a total for each position.
            unsafe {
                let totals =
                    (0..self.parts.count).map(|part| *scratch.at(part * outer * inner + position));
                *result.at(position) = narrow(totals.fold(F::widen(F::START), F::merge));
            }
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let totals = self.parts.count * self.extents.outer * self.extents.inner;
        if self.parts.count > 1 { totals * size_of::<F::Total>() } else { 0 }
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}

/// Finds the position of the first extreme.
struct Locator<T> {
    extents: Extents,
    largest: bool,
    _element: PhantomData<T>,
}

impl<T: Element> Kernel for Locator<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Extents { outer, reduced, inner } = self.extents;
        // SAFETY: the input is dense.
        let data: &[T] = unsafe { operands[0].slice(0, outer * reduced * inner) };
        let is_nan = |x: T| x.partial_cmp(&x).is_none();
        Cuts::for_work(outer * inner, 1, 2 * data.len()).run(|positions| {
            for position in positions {
                let start = position / inner * reduced * inner + position % inner;
                let mut best = (0, data[start]);
                for (index, &x) in data[start..].iter().step_by(inner).take(reduced).enumerate() {
                    let beats = if self.largest { x > best.1 } else { x < best.1 };
                    if beats || is_nan(x) && !is_nan(best.1) {
                        best = (index, x);
                    }
                }
                // SAFETY: the position lies within the output, and no other task has it.
                unsafe { *operands[1].at(position) = best.0 as i64 };
            }
        });
        Ok(())
    }
}
