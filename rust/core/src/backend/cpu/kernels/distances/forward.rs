//! The distances. The second matrix lies by columns, so that vectors run over its rows.

use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use super::{
    Extents, MOST_WIDTH, Strip, VECTORS, add_to, by_columns, load, pack, require_by_columns, store,
    strip_width,
};
use crate::backend::cpu::kernels::powers::{self, for_each_kind};
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::{DType, Result};
use crate::ir::{Distances, Order};

/// The rows of a register tile. Its eight sums hide the latency of two multiply-add units.
const MR: usize = 4;
/// The most depth of a packed panel, which then fits the L1 cache.
const KC: usize = 256;
/// The most rows and columns of a block.
const MC: usize = 256;
const NC: usize = 256;

/// The limits within which squares of a dtype are exact.
struct Limits<T> {
    /// Sums that have not overflowed, and to which no square that underflowed would have added.
    sums: RangeInclusive<T>,
    /// No square underflows if every element is zero or at least this large.
    least_element: f64,
}

impl<T: Real> Limits<T> {
    #[inline(always)]
    fn new() -> Self {
        let [low, high, least_element] = match T::DTYPE {
            DType::F32 => [1e-28, f32::MAX.into(), 1e-11],
            DType::F64 => [1e-280, f64::MAX, 1e-137],
            DType::Bool | DType::I64 => unreachable!("the type rule admits only floats"),
        };
        Self { sums: T::from_f64(low)..=T::from_f64(high), least_element }
    }
}

struct Forward<T, L> {
    level: L,
    order: Order,
    extents: Extents,
    /// The inputs trade places, and the result lies transposed, so that vectors run over the longer.
    is_swapped: bool,
    rows: Cuts,
    columns: Cuts,
    /// Over the stack, and the blocks of each matrix.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(crate) fn select(op: Distances, request: &mut Request) -> Box<dyn Kernel> {
    let (order, given) = (op.order, Extents::of(request.input(0), request.input(1)));
    let is_swapped = order != Order::Two && given.n < given.m.min(MOST_WIDTH);
    let [first, second] = if is_swapped { [1, 0] } else { [0, 1] };
    request.require_row_major(first);
    require_by_columns(request, second);
    if is_swapped {
        request.outputs[0].layout = by_columns(&request.output().shape);
    }
    let extents = Extents::of(request.input(first), request.input(second));
    let (Extents { stack, m, n, depth }, wanted) =
        (extents, request.target.task_count(extents.cycles(order)));
    let panels = if order == Order::Two { KC / depth.clamp(1, KC) } else { NC };
    let columns = Cuts::at_most(n, MOST_WIDTH, NC.min(panels * MOST_WIDTH));
    let rows = Cuts::new(m, MR, m.div_ceil(MC).max(wanted / (stack * columns.count)));
    let tasks = Cuts::new(stack * rows.count * columns.count, 1, wanted);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData::<T>);
        Box::new(Forward { level, order, extents, is_swapped, rows, columns, tasks, _element })
    }))
}

/// Some rows and columns of one matrix of distances, which no other task has.
struct Block<'a, T> {
    /// The whole matrices: `[m, depth]`, `[depth, n]` and `[m, n]`.
    a: &'a [T],
    b: &'a [T],
    result: Address,
    extents: Extents,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<T: Real> Block<'_, T> {
    #[inline(always)]
    fn results(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        let start = row * self.extents.n + self.columns.start;
        // SAFETY: they belong to this block, which is borrowed while the slice lives.
        unsafe { self.result.slice_mut(start, self.columns.len()) }
    }
}

/// The differences between a row of `a` and a column of `b`.
fn differences<T: Real>(
    [a, b]: [&[T]; 2],
    Extents { n, depth, .. }: Extents,
    [row, column]: [usize; 2],
) -> impl Iterator<Item = f64> + Clone {
    (0..depth).map(move |k| (a[row * depth + k] - b[k * n + column]).to_f64())
}

/// The sums of squared differences between some rows and each column of a panel.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]
fn tile<T: Real, L: Level>(level: L, rows: [&[T]; MR], panel: &[T]) -> [Strip<T, L>; MR] {
    let strips = panel.chunks_exact(strip_width::<T, L>());
    assert!(rows.iter().all(|row| row.len() == strips.len()));
    let mut sums = [[T::Vector::<L>::splat(level, T::ZERO); VECTORS]; MR];
    for (k, strip) in strips.enumerate() {
        let others = load(level, strip);
        for i in 0..MR {
            // SAFETY: each row has an element for each strip.
            let own = T::Vector::<L>::splat(level, unsafe { *rows[i].get_unchecked(k) });
            for j in 0..VECTORS {
                let difference = own - others[j];
                sums[i][j] = difference.mul_add(difference, sums[i][j]);
            }
        }
    }
    sums
}

impl<T: Real, L: Level> Forward<T, L> {
    /// Leaves the sums of squares in the results.
    #[inline(always)]
    fn sum_squares(&self, block: &mut Block<'_, T>, panels: &mut [T]) {
        let (level, Extents { n, depth, .. }) = (self.level, self.extents);
        let (width, a, last) = (strip_width::<T, L>(), block.a, block.rows.end - 1);
        for start in (0..depth).step_by(KC) {
            let len = KC.min(depth - start);
            let panels = &mut panels[..block.columns.len().next_multiple_of(width) * len];
            for (i, panel) in panels.chunks_exact_mut(width * len).enumerate() {
                let column = block.columns.start + i * width;
                let used = width.min(block.columns.end - column);
                pack(level, &block.b[start * n + column..], [n, used], panel);
            }
            for top in block.rows.clone().step_by(MR) {
                let rows = std::array::from_fn(|i| &a[last.min(top + i) * depth + start..][..len]);
                for (i, panel) in panels.chunks_exact(width * len).enumerate() {
                    let sums = tile(level, rows, panel);
                    for (row, sums) in (top..last + 1).zip(sums) {
                        let results = &mut block.results(row)[i * width..];
                        match start {
                            0 => store::<T, L>(level, sums, results),
                            _ => add_to::<T, L>(level, sums, results),
                        }
                    }
                }
            }
        }
    }

    /// Takes the roots, and computes again each distance whose squares may have been out of range.
    /// Without tiny elements none underflows, so that equal rows cost nothing more.
    #[inline(always)]
    fn take_roots(&self, block: &mut Block<'_, T>, has_tiny: &impl Fn() -> bool) {
        let (low, high) = Limits::<T>::new().sums.into_inner();
        let (inputs, first) = ([block.a, block.b], block.columns.start);
        for row in block.rows.clone() {
            let results = block.results(row);
            if results.iter().fold(false, |any, &sum| any | (sum < low) | (sum > high)) {
                for (column, sum) in (first..).zip(results) {
                    *sum = T::from_f64(match *sum > high || *sum < low && has_tiny() {
                        true => {
                            let differences = differences(inputs, self.extents, [row, column]);
                            powers::rescaled(Order::Two, differences)
                        }
                        false => sum.to_f64().sqrt(),
                    });
                }
                continue;
            }
            for sums in results.chunks_mut(strip_width::<T, L>()) {
                let [left, right] = load(self.level, sums);
                store::<T, L>(self.level, [left.sqrt(), right.sqrt()], sums);
            }
        }
    }

    /// Any order, with totals in memory.
    #[inline(always)]
    fn general(&self, block: &mut Block<'_, T>) {
        let (order, Extents { n, depth, .. }) = (self.order, self.extents);
        let (inputs @ [a, b], columns) = ([block.a, block.b], block.columns.clone());
        let totals = &mut [0.0; NC][..columns.len()];
        for row in block.rows.clone() {
            totals.fill(powers::start(order));
            for_each_kind!(order => for (k, &own) in a[row * depth..][..depth].iter().enumerate() {
                for (total, &other) in totals.iter_mut().zip(&b[k * n + columns.start..]) {
                    let term = powers::term::<L>(order, (own - other).to_f64());
                    *total = powers::merge(order, *total, term);
                }
            });
            let results = block.results(row).iter_mut().zip(&*totals).zip(columns.clone());
            for ((result, &total), column) in results {
                let differences = differences(inputs, self.extents, [row, column]);
                *result = T::from_f64(powers::root(order, total, differences));
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Forward<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let extents @ Extents { stack, m, n, depth } = self.extents;
        let [first, second] = if self.is_swapped { [1, 0] } else { [0, 1] };
        // SAFETY: both inputs are dense.
        let [a, b]: [&[T]; 2] = [(first, m), (second, n)]
            .map(|(input, rows)| unsafe { operands[input].slice(0, stack * rows * depth) });
        let (found, least) = (OnceLock::new(), Limits::<T>::new().least_element);
        let is_tiny = |x: &T| (*x != T::ZERO) & (x.to_f64().abs() < least);
        let search = || a.iter().chain(b).fold(false, |any, x| any | is_tiny(x));
        let has_tiny = || *found.get_or_init(search);
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    let mut panels = [T::ZERO; KC * MOST_WIDTH];
                    for unit in units {
                        let (columns, unit) = self.columns.split(unit);
                        let (rows, index) = self.rows.split(unit);
                        let (a, b) = (&a[index * m * depth..], &b[index * n * depth..]);
                        let result = Address(operands[2].at::<T>(index * m * n).cast());
                        let mut block = Block { a, b, result, extents, rows, columns };
                        if self.order == Order::Two && depth > 0 {
                            self.sum_squares(&mut block, &mut panels);
                            self.take_roots(&mut block, &has_tiny);
                        } else {
                            self.general(&mut block);
                        }
                    }
                },
            );
        });
        Ok(())
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
