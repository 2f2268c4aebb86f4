//! Norms and variances of dense data seen as `[outer, reduced, inner]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::powers::{self, for_each_kind};
use super::reduce::{Extents, arrange};
use super::{Address, Kernel, Request, runs};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{DType, Result};
use crate::ir::{Norm, Order, Reduce, Variance};

/// The totals that run side by side: four AVX2 registers.
const LANES: usize = 16;
/// The most columns of one block, whose totals stay in the L1 cache.
const WIDTH: usize = 512;
/// The fewest rows of a part, against which merging it costs nothing.
const PART_ROWS: usize = 256;
/// What a square may lose to underflow in f32, over the precision of f32.
const LEAST_MEAN_SQUARE: f64 = (f32::MIN_POSITIVE / f32::EPSILON) as f64;

/// What is known of some elements: their norm; or the sum of their squared deviations, and their
/// mean as a shift from a pivot.
type Summary = [f64; 3];
/// Each number of the summary of each column.
type Totals = [[f64; WIDTH]; 3];

/// Some columns of some rows.
#[derive(Clone, Copy)]
struct Block<'a, T> {
    data: &'a [T],
    rows: usize,
    stride: usize,
    width: usize,
}

impl<'a, T: Real> Block<'a, T> {
    #[inline(always)]
    fn row(self, row: usize) -> &'a [T] {
        &self.data[row * self.stride..][..self.width]
    }

    fn column(self, column: usize) -> impl Iterator<Item = f64> + Clone {
        (0..self.rows).map(move |row| self.data[row * self.stride + column].to_f64())
    }
}

trait Statistic: Copy + Send + Sync + 'static {
    const OUTPUTS: usize;
    fn of_run<T: Real, L: Level>(self, level: L, run: &[T]) -> Summary;
    fn of_columns<T: Real, L: Level>(self, block: Block<'_, T>, totals: &mut Totals);
    /// Joins the summaries of so many elements.
    fn merge(self, summaries: [Summary; 2], counts: [usize; 2]) -> Summary;
    /// The number for each output, and then any.
    fn finish(self, summary: Summary, count: usize) -> Summary;
}

/// The total, as `order` merges them, of a term for each element.
#[inline(always)]
fn fold<T: Real>(order: Order, run: &[T], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = run.as_chunks::<LANES>();
    let mut total = powers::start(order);
    if !chunks.is_empty() {
        let mut lanes = [total; LANES];
        for chunk in chunks {
            for i in 0..LANES {
                lanes[i] = powers::merge(order, lanes[i], term(chunk[i].to_f64()));
            }
        }
        for lane in lanes {
            total = powers::merge(order, total, lane);
        }
    }
    for x in rest {
        total = powers::merge(order, total, term(x.to_f64()));
    }
    total
}

/// The squares of f32 are always in range in f64.
#[inline(always)]
fn root<T: Real>(order: Order, total: f64, elements: impl Iterator<Item = f64> + Clone) -> f64 {
    match (order, T::DTYPE) {
        (Order::Two, DType::F32) => total.sqrt(),
        _ => powers::root(order, total, elements),
    }
}

impl Statistic for Order {
    const OUTPUTS: usize = 1;

    #[inline(always)]
    fn of_run<T: Real, L: Level>(self, level: L, run: &[T]) -> Summary {
        let order = self;
        if order == Order::Two {
            let squares = runs::dot(level, run, run);
            if squares >= run.len() as f64 * LEAST_MEAN_SQUARE && squares.is_finite() {
                return [squares.sqrt(), 0.0, 0.0];
            }
        }
        let total = for_each_kind!(order => fold(order, run, #[inline(always)] |x| powers::term::<L>(order, x)));
        [root::<T>(order, total, run.iter().map(|x| x.to_f64())), 0.0, 0.0]
    }

    #[inline(always)]
    fn of_columns<T: Real, L: Level>(self, block: Block<'_, T>, [totals, ..]: &mut Totals) {
        let (order, totals) = (self, &mut totals[..block.width]);
        totals.fill(powers::start(order));
        for_each_kind!(order => for row in 0..block.rows {
            for (total, x) in totals.iter_mut().zip(block.row(row)) {
                *total = powers::merge(order, *total, powers::term::<L>(order, x.to_f64()));
            }
        });
        for (column, total) in totals.iter_mut().enumerate() {
            *total = root::<T>(order, *total, block.column(column));
        }
    }

    fn merge(self, [[a, ..], [b, ..]]: [Summary; 2], _counts: [usize; 2]) -> Summary {
        match self {
            Self::Two | Self::Other(_) => [powers::rescaled(self, [a, b].into_iter()), 0.0, 0.0],
            _ => [powers::merge(self, a, b), 0.0, 0.0],
        }
    }

    #[inline(always)]
    fn finish(self, summary: Summary, _count: usize) -> Summary {
        summary
    }
}

/// What is taken from every element before anything is summed. Equal elements then leave exact
/// zeros, and a large offset costs no digits.
#[inline(always)]
fn pivot<T: Real>(first: Option<&T>) -> f64 {
    first.map(|x| x.to_f64()).filter(|x| x.is_finite()).unwrap_or(0.0)
}

impl Statistic for Variance {
    const OUTPUTS: usize = 2;

    #[inline(always)]
    fn of_run<T: Real, L: Level>(self, _level: L, run: &[T]) -> Summary {
        let pivot = pivot(run.first());
        let shift = fold(Order::One, run, |x| x - pivot) / run.len() as f64;
        [fold(Order::Two, run, |x| (x - pivot - shift) * (x - pivot - shift)), shift, pivot]
    }

    #[inline(always)]
    fn of_columns<T: Real, L: Level>(self, block: Block<'_, T>, totals: &mut Totals) {
        let [squares, shifts, pivots] = totals.each_mut().map(|all| &mut all[..block.width]);
        for column in 0..block.width {
            (squares[column], shifts[column]) = (0.0, 0.0);
            pivots[column] = pivot(block.data.get(column));
        }
        for row in 0..block.rows {
            for (column, x) in block.row(row).iter().enumerate() {
                shifts[column] += x.to_f64() - pivots[column];
            }
        }
        shifts.iter_mut().for_each(|shift| *shift /= block.rows as f64);
        for row in 0..block.rows {
            for (column, x) in block.row(row).iter().enumerate() {
                let deviation = x.to_f64() - pivots[column] - shifts[column];
                squares[column] += deviation * deviation;
            }
        }
    }

    /// The squares about the joint mean are those about each part's own, and those of the means.
    fn merge(self, [a, b]: [Summary; 2], [first, second]: [usize; 2]) -> Summary {
        let gap = (b[2] - a[2]) + (b[1] - a[1]);
        let share = second as f64 / (first + second) as f64;
        let shift = if gap.is_finite() { a[1] + gap * share } else { a[1] + b[1] };
        [a[0] + b[0] + gap * gap * first as f64 * share, shift, a[2]]
    }

    #[inline(always)]
    fn finish(self, [squares, shift, pivot]: Summary, count: usize) -> Summary {
        let variance = squares / self.divisor(count);
        [if self.root { variance.sqrt() } else { variance }, pivot + shift, 0.0]
    }
}

struct Summariser<S, T, L> {
    statistic: S,
    level: L,
    extents: Extents,
    /// Over the reduced axis. If there are several, their summaries meet in the scratch.
    parts: Cuts,
    columns: Cuts,
    /// Over parts, outer positions and pieces of columns.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select_norm(op: Norm, request: &mut Request) -> Box<dyn Kernel> {
    let sixteenths = if matches!(op.order, Order::Other(_)) { 128 } else { 4 };
    select(op.order, op.over, sixteenths, request)
}

pub(super) fn select_variance(op: Variance, request: &mut Request) -> Box<dyn Kernel> {
    let kernel = select(op, op.over, 16, request);
    request.outputs[1].layout = request.output().clone();
    kernel
}

/// An element costs about so many `sixteenths` of a cycle.
fn select<S: Statistic>(
    statistic: S,
    over: Reduce,
    sixteenths: usize,
    request: &mut Request,
) -> Box<dyn Kernel> {
    let extents @ Extents { outer, reduced, inner } = arrange(over, request);
    let wanted = request.target.task_count(outer * (reduced * inner * sixteenths / 16 + 20));
    let columns = Cuts::at_most(inner, LANES, WIDTH);
    let parts = Cuts::new(reduced, PART_ROWS, wanted / (outer * columns.count));
    let tasks = Cuts::new(parts.count * outer * columns.count, 1, wanted);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData::<T>);
        Box::new(Summariser { statistic, level, extents, parts, columns, tasks, _element })
    }))
}

impl<S: Statistic, T: Real, L: Level> Kernel for Summariser<S, T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (statistic, Extents { outer, reduced, inner }) = (self.statistic, self.extents);
        let (outputs, scratch) = (&operands[1..=S::OUTPUTS], operands[S::OUTPUTS + 1]);
        // SAFETY: the input is dense.
        let data: &[T] = unsafe { operands[0].slice(0, outer * reduced * inner) };
        let store = |position: usize, summary: Summary| {
            for (output, number) in outputs.iter().zip(statistic.finish(summary, reduced)) {
                // SAFETY: the position lies within each output, and no other task has it.
                unsafe { *output.at(position) = T::from_f64(number) };
            }
        };
        let keep = |part: usize, position: usize, summary: Summary| match self.parts.count {
            1 => store(position, summary),
            // SAFETY: the scratch has a summary for each part and position, and this is ours.
            parts => unsafe { *scratch.at(position * parts + part) = summary },
        };
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    if inner == 1 {
                        for unit in units {
                            let (rows, index) = self.parts.split(unit);
                            let run = &data[index * reduced..][rows];
                            keep(
                                unit - index * self.parts.count,
                                index,
                                statistic.of_run(self.level, run),
                            );
                        }
                        return;
                    }
                    let mut totals = [[0.0; WIDTH]; 3];
                    for unit in units {
                        let (columns, unit) = self.columns.split(unit);
                        let (rows, index) = self.parts.split(unit);
                        let start = (index * reduced + rows.start) * inner + columns.start;
                        let (data, width) = (&data[start.min(data.len())..], columns.len());
                        let block = Block { data, rows: rows.len(), stride: inner, width };
                        statistic.of_columns::<T, L>(block, &mut totals);
                        for (i, column) in columns.enumerate() {
                            let part = unit - index * self.parts.count;
                            keep(
                                part,
                                index * inner + column,
                                [totals[0][i], totals[1][i], totals[2][i]],
                            );
                        }
                    }
                },
            );
        });
        for position in (0..outer * inner).take_while(|_| self.parts.count > 1) {
            // SAFETY: every task has finished, and each has left its summaries.
            let parts = unsafe { scratch.slice(position * self.parts.count, self.parts.count) };
            let later = parts.iter().zip(self.parts.pieces()).skip(1);
            let merge = |so_far, (&part, rows): (&Summary, std::ops::Range<usize>)| {
                statistic.merge([so_far, part], [rows.start, rows.len()])
            };
            store(position, later.fold(parts[0], merge));
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let summaries = self.parts.count * self.extents.outer * self.extents.inner;
        if self.parts.count > 1 { summaries * size_of::<Summary>() } else { 0 }
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
