//! Reductions of dense data seen as `[outer, reduced, inner]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::smallvec;

use super::{argmax, runs};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Operand, Request, Target};
use crate::base::{DType, Dims, Element, Layout, Result};
use crate::ir::{Description, Fold, Reduce};

/// The accumulators that run side by side: eight AVX2 registers of f32.
const LANES: usize = 64;
/// The terms that one accumulator takes before it is added to a wide total, which bounds the error.
const RUN: usize = 64;
/// The most columns of one block.
const WIDTH: usize = 2048;
/// The rows that are read side by side, if they lie far apart. The CPU prefetches for no more.
const STREAMS: usize = 8;
/// Below this many elements, a copy that brings the reduced axes together stays in the L1 cache.
const TWO_STEPS_FROM: usize = 4096;

/// The elements with a step between them that are gathered at a time.
const GATHERED: usize = 256;
/// A line with a longer step touches a cache line for each element, and is transposed instead.
const MOST_STEP: usize = 8;

/// How a reduction combines elements: some terms into a partial result, and those into a total.
pub(super) trait Folding: Send + Sync + 'static {
    type Item: Element;
    type Partial: Element;
    type Total: Element;
    const START: Self::Partial;
    fn step(a: Self::Partial, b: Self::Partial) -> Self::Partial;
    fn merge(a: Self::Total, b: Self::Total) -> Self::Total;

    /// What it folds, given an element of each input. With one input, both are the same.
    #[inline(always)]
    fn term(x: Self::Item, _other: Self::Item) -> Self::Partial {
        convert(x)
    }

    /// Folds the terms of a run of memory.
    #[inline(always)]
    fn of_run<L: Level>(_level: L, [run, _]: Inputs<'_, Self>) -> Self::Total {
        fold_run::<Self>(run)
    }
}

#[inline(always)]
pub(super) fn convert<A: Element, B: Element>(x: A) -> B {
    // The compiler would not take a float through `Scalar` and back for nothing: NaN may change.
    if A::DTYPE == B::DTYPE { bytemuck::cast(x) } else { B::from_scalar(x.to_scalar()) }
}

/// The same part of the first input and of the last.
type Inputs<'a, F> = [&'a [<F as Folding>::Item]; 2];

/// A sum of floats, whose terms are the products of two inputs, or one's elements but for NaN.
struct SumOf<T, const PRODUCTS: bool>(PhantomData<T>);

impl<T: Real, const PRODUCTS: bool> Folding for SumOf<T, PRODUCTS> {
    type Item = T;
    type Partial = T;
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
        match PRODUCTS {
            true => x * other,
            false if x.partial_cmp(&x).is_none() => T::ZERO,
            false => x,
        }
    }
    #[inline(always)]
    fn of_run<L: Level>(level: L, [run, other]: Inputs<'_, Self>) -> f64 {
        if PRODUCTS { runs::dot(level, run, other) } else { runs::nan_sum(level, run) }
    }
}

pub(super) struct Sum<T>(PhantomData<T>);
struct Product<T>(PhantomData<T>);
struct Max<T>(PhantomData<T>);
struct Min<T>(PhantomData<T>);

macro_rules! folding {
    ($Fold:ident<$T:ty>, $Partial:ty, $Total:ty, $start:expr, |$a:ident, $b:ident| $step:expr $(, $run:path)?) => {
        impl Folding for $Fold<$T> {
            type Item = $T;
            type Partial = $Partial;
            type Total = $Total;
            const START: $Partial = $start;
            #[inline(always)]
            fn step($a: $Partial, $b: $Partial) -> $Partial {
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

folding!(Sum<f32>, f32, f64, 0.0, |a, b| a + b, runs::sum);
folding!(Sum<f64>, f64, f64, 0.0, |a, b| a + b, runs::sum);
folding!(Sum<i64>, i64, i64, 0, |a, b| a.wrapping_add(b));
folding!(Sum<u8>, u8, u8, 0, |a, b| a | b);
folding!(Product<f32>, f64, f64, 1.0, |a, b| a * b);
folding!(Product<f64>, f64, f64, 1.0, |a, b| a * b);
folding!(Product<i64>, i64, i64, 1, |a, b| a.wrapping_mul(b));
folding!(Max<f32>, f32, f32, f32::NEG_INFINITY, |a, b| if (a > b) | a.is_nan() { a } else { b });
folding!(Max<f64>, f64, f64, f64::NEG_INFINITY, |a, b| if (a > b) | a.is_nan() { a } else { b });
folding!(Max<i64>, i64, i64, i64::MIN, |a, b| a.max(b));
folding!(Max<u8>, u8, u8, 0, |a, b| a.max(b));
folding!(Min<f32>, f32, f32, f32::INFINITY, |a, b| if (a < b) | a.is_nan() { a } else { b });
folding!(Min<f64>, f64, f64, f64::INFINITY, |a, b| if (a < b) | a.is_nan() { a } else { b });
folding!(Min<i64>, i64, i64, i64::MAX, |a, b| a.min(b));
folding!(Min<u8>, u8, u8, 1, |a, b| a.min(b));

#[inline(always)]
fn fold_run<F: Folding + ?Sized>(run: &[F::Item]) -> F::Total {
    /// Partial results that do not wait for each other, which lets the loop vectorise.
    #[inline(always)]
    fn in_lanes<F: Folding + ?Sized, const N: usize>(run: &[F::Item]) -> F::Partial {
        let (chunks, rest) = run.as_chunks::<N>();
        let mut lanes = [F::START; N];
        for chunk in chunks {
            for i in 0..N {
                lanes[i] = F::step(lanes[i], F::term(chunk[i], chunk[i]));
            }
        }
        let mut result = F::START;
        for lane in lanes {
            result = F::step(result, lane);
        }
        for &x in rest {
            result = F::step(result, F::term(x, x));
        }
        result
    }
    convert(match run.len() {
        0..16 => in_lanes::<F, 1>(run),
        16..512 => in_lanes::<F, 8>(run),
        _ => in_lanes::<F, 32>(run),
    })
}

/// Folds a few rows that start `stride` apart into `partials`, one for each column, which it sets
/// unless it `resumes`.
///
/// # Safety
/// If it resumes, the partial results must have been set.
#[inline(always)]
unsafe fn fold_rows<F: Folding>(
    [data, other]: Inputs<'_, F>,
    rows: Range<usize>,
    stride: usize,
    partials: &mut [MaybeUninit<F::Partial>],
    resumes: bool,
) {
    let Some(last) = rows.clone().last() else { return partials.fill(MaybeUninit::new(F::START)) };
    assert!(last * stride + partials.len() <= data.len().min(other.len()));
    let mut column = 0;
    macro_rules! strips {
        ($($width:expr),+) => {$(
            while partials.len() - column >= $width {
                // SAFETY: the caller's contract, and the strip lies within each row.
                unsafe {
                    let kept = partials.as_mut_ptr().add(column).cast::<[F::Partial; $width]>();
                    let mut lanes = if resumes { kept.read() } else { [F::START; $width] };
                    for row in rows.clone() {
                        let at = row * stride + column;
                        let (x, y) = (data.as_ptr().add(at), other.as_ptr().add(at));
                        for i in 0..$width {
                            lanes[i] = F::step(lanes[i], F::term(*x.add(i), *y.add(i)));
                        }
                    }
                    kept.write(lanes);
                }
                column += $width;
            }
        )+};
    }
    // Only a sum of singles is both short and simple enough to stay in registers at this width.
    if size_of::<F::Partial>() < size_of::<F::Total>() {
        strips!(LANES);
    }
    strips!(32, 16, 8, 4, 2, 1);
}

#[derive(Clone, Copy)]
pub(crate) struct Extents {
    pub outer: usize,
    pub reduced: usize,
    pub inner: usize,
}

impl Extents {
    /// Those of a dense layout, for a pass along one axis.
    pub fn around(layout: &Layout, axis: usize) -> Self {
        let order = layout.order();
        let (outer, rest) =
            order.split_at(order.iter().take_while(|&&other| other != axis).count());
        let [outer, inner] =
            [outer, &rest[1..]].map(|axes| axes.iter().map(|&a| layout.shape[a]).product());
        Self { outer, reduced: layout.shape[axis], inner }
    }
}

/// The order of axes that is nearest to that of `layout`, and has the reduced ones as neighbours.
fn grouped(op: Reduce, layout: &Layout) -> (Dims, Extents) {
    let (shape, mut order) = (&layout.shape, layout.order());
    let is_reduced = |axis: &usize| op.covers(*axis) && shape[*axis] != 1;
    let first = order.iter().position(is_reduced).unwrap_or(order.len());
    order[first..].sort_by_key(|axis| !is_reduced(axis));
    let (outer, rest) = order.split_at(first);
    let (reduced, inner): (Dims, Dims) = rest.iter().copied().partition(is_reduced);
    let [outer, reduced, inner] =
        [outer, &reduced, &inner].map(|axes| axes.iter().map(|&a| shape[a]).product());
    (order, Extents { outer, reduced, inner })
}

/// Asks for the reduced axes to be neighbours in memory, and lays the output out to match.
pub(super) fn arrange(op: Reduce, request: &mut Request) -> Extents {
    let (shape, (order, extents)) = (request.input(0).shape.clone(), grouped(op, request.input(0)));
    for index in 0..request.inputs.len() {
        request.require(index, &Layout::ordered(&shape, order.iter().copied()));
    }
    request.outputs[0].layout = Layout::ordered(&request.output().shape, order.iter().copied());
    extents
}

/// [`Extents`] whose innermost runs lie along memory, or have a short step, at any distances from
/// each other.
#[derive(Clone, Copy)]
struct Pitched {
    extents: Extents,
    /// Between outer positions, and between reduced ones.
    strides: [usize; 2],
}

impl Pitched {
    fn dense(extents: Extents) -> Self {
        Self { extents, strides: [extents.reduced * extents.inner, extents.inner] }
    }

    /// As [`arrange`], but a slice or a broadcast of long enough runs is read where it lies.
    fn arrange(op: Reduce, request: &mut Request) -> Self {
        let (given, (order, extents)) = (request.inputs[0].clone(), grouped(op, request.input(0)));
        let Extents { outer, reduced, inner } = arrange(op, request);
        let (run, axis) = if inner > 1 { (inner, 2) } else { (reduced, 1) };
        match given.layout.permute(&order).reshape(&[outer, reduced, inner]) {
            Some(seen) if run >= 16 && seen.strides[axis] == 1 && seen.numel() > 0 => {
                request.inputs[0] = given;
                Self { extents, strides: [seen.strides[0], seen.strides[1]] }
            }
            Some(seen)
                if run >= 16
                    && inner == 1
                    && (2..=MOST_STEP).contains(&seen.strides[1])
                    && seen.numel() > 0 =>
            {
                request.inputs[0] = given;
                Self { extents, strides: [seen.strides[0], seen.strides[1]] }
            }
            _ => Self::dense(extents),
        }
    }

    /// One past the position of the last element.
    fn end(self) -> usize {
        let Extents { outer, reduced, inner } = self.extents;
        let reach =
            |reduced: usize| (outer - 1) * self.strides[0] + reduced * self.strides[1] + inner;
        reduced.checked_sub(1).map_or(0, reach)
    }
}

/// A reduction whose axes are no neighbours in memory, as two: first over the innermost of them.
struct InTwoSteps {
    steps: [Box<dyn Kernel>; 2],
    /// The first step's result lies at the start of the scratch, before that of either step.
    between_bytes: usize,
}

impl InTwoSteps {
    fn select(op: Reduce, request: &mut Request) -> Option<Box<dyn Kernel>> {
        let (input, mut inner) = (request.inputs[0].clone(), 0);
        let order = input.layout.order().into_iter().filter(|&axis| input.layout.shape[axis] > 1);
        let mut outward = order.rev().skip_while(|&axis| !op.covers(axis)).peekable();
        while let Some(axis) = outward.next_if(|&axis| op.covers(axis)) {
            inner |= 1 << axis;
        }
        if input.layout.numel() < TWO_STEPS_FROM || !outward.any(|axis| op.covers(axis)) {
            return None;
        }
        let step = |input: Operand, op: Reduce| {
            let types = op.infer(&[input.ty()]).expect("it takes a part of the axes too");
            let mut request = Request::new(request.target, smallvec![input], &types);
            (select(op, &mut request), request)
        };
        let (first, of_first) = step(input, Reduce { axes: inner, ..op });
        // A NaN that the first step makes, of opposite infinities, is no missing value.
        let fold = if op.fold == Fold::NanSum { Fold::Sum } else { op.fold };
        let (second, of_second) =
            step(of_first.outputs[0].clone(), Reduce { fold, axes: op.axes & !inner });
        let between_bytes = of_first.outputs[0].ty().bytes().next_multiple_of(size_of::<f64>());
        (request.inputs, request.outputs) = (of_first.inputs, of_second.outputs);
        Some(Box::new(Self { steps: [first, second], between_bytes }))
    }
}

impl Kernel for InTwoSteps {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let &[input, result, between] = operands else { unreachable!("there is one input") };
        let scratch = Address(between.at(self.between_bytes));
        // SAFETY: the steps were chosen for these layouts, and the scratch has room for both uses.
        unsafe {
            self.steps[0].run(&[input, between, scratch])?;
            self.steps[1].run(&[between, result, scratch])
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.between_bytes + self.steps[0].scratch_bytes().max(self.steps[1].scratch_bytes())
    }

    fn method(&self) -> String {
        format!("{}, then {}", self.steps[0].method(), self.steps[1].method())
    }
}

pub(super) fn select(op: Reduce, request: &mut Request) -> Box<dyn Kernel> {
    if let Some(kernel) = InTwoSteps::select(op, request) {
        return kernel;
    }
    let (dtype, target) = (request.inputs[0].dtype, request.target);
    if let Fold::ArgMax | Fold::ArgMin = op.fold {
        return argmax::select(op, request);
    }
    let input = Pitched::arrange(op, request);
    macro_rules! reducer {
        ($Fold:ident, $Bools:ident) => {
            match dtype {
                DType::F32 => with_level!(target, L => Reducer::<$Fold<f32>, L>::boxed(input, target, token!(L))),
                DType::F64 => with_level!(target, L => Reducer::<$Fold<f64>, L>::boxed(input, target, token!(L))),
                DType::I64 => with_level!(target, L => Reducer::<$Fold<i64>, L>::boxed(input, target, token!(L))),
                DType::Bool => Reducer::<$Bools<u8>, _>::boxed(input, target, pulp::Scalar128b),
            }
        };
    }
    match op.fold {
        Fold::Sum => reducer!(Sum, Max),
        Fold::Product => reducer!(Product, Min),
        Fold::Max | Fold::ArgMax => reducer!(Max, Max),
        Fold::Min | Fold::ArgMin => reducer!(Min, Min),
        Fold::NanSum => with_real!(dtype, T => with_level!(target, L => {
            Reducer::<SumOf<T, false>, L>::boxed(input, target, token!(L))
        })),
    }
}

pub(super) fn select_products(op: Reduce, request: &mut Request) -> Box<dyn Kernel> {
    let (input, target) = (Pitched::dense(arrange(op, request)), request.target);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Reducer::<SumOf<T, true>, L>::boxed(input, target, token!(L))
    }))
}

struct Reducer<F, L> {
    level: L,
    input: Pitched,
    /// Over the reduced axis. If there are several, their totals meet in the scratch.
    parts: Cuts,
    columns: Cuts,
    /// Over parts, outer positions and pieces of columns.
    tasks: Cuts,
    _folding: PhantomData<F>,
}

impl<F: Folding, L: Level> Reducer<F, L> {
    fn boxed(input: Pitched, target: Target, level: L) -> Box<dyn Kernel> {
        let Extents { outer, reduced, inner } = input.extents;
        let wanted = target.task_count(outer * (reduced * inner * size_of::<F::Item>() / 16 + 20));
        // Rows are cut before columns, whose pieces would be too short to prefetch.
        let across = wanted / (outer * reduced.div_ceil(2 * RUN).max(1));
        let widest = (inner / across.max(1)).clamp(8 * LANES, WIDTH);
        let columns = Cuts::at_most(inner, LANES, widest);
        let unit = if inner < 8 * LANES { RUN } else { 2 * RUN };
        let parts = Cuts::new(reduced, unit, wanted / (outer * columns.count));
        let tasks = Cuts::new(parts.count * outer * columns.count, 1, wanted);
        Box::new(Self { level, input, parts, columns, tasks, _folding: PhantomData })
    }

    /// Folds the first `len` elements along the reduced axis, which is the innermost.
    #[inline(always)]
    fn fold_line(&self, [data, other]: Inputs<'_, F>, len: usize) -> F::Total {
        let step = self.input.strides[1];
        if step <= 1 || len <= 1 {
            return F::of_run(self.level, [&data[..len], &other[..len]]);
        }
        // Only a fold of one input is read with a step. Its pieces are gathered in the L1 cache.
        let (mut total, mut piece) = (convert(F::START), [data[0]; GATHERED]);
        for spaced in data[..=(len - 1) * step].chunks(GATHERED * step) {
            let piece = &mut piece[..spaced.len().div_ceil(step)];
            if step == 2 {
                piece
                    .iter_mut()
                    .zip(spaced.as_chunks::<2>().0)
                    .for_each(|(to, from)| *to = from[0]);
                piece[piece.len() - 1] = spaced[(piece.len() - 1) * 2];
            } else {
                piece.iter_mut().zip(spaced.chunks(step)).for_each(|(to, from)| *to = from[0]);
            }
            total = F::merge(total, F::of_run(self.level, [piece, piece]));
        }
        total
    }

    /// Folds the first `rows` rows into one result for each column.
    #[inline(always)]
    fn fold_block<R: Element>(&self, inputs: Inputs<'_, F>, rows: usize, results: &mut [R]) {
        // Many narrow rows that follow each other count as fewer wide ones, and some left over.
        let (narrow, all) = (results.len(), rows);
        let is_narrow = self.input.strides[1] == narrow && narrow < LANES / 2 && rows > RUN * LANES;
        let joined = if is_narrow { LANES >> narrow.next_power_of_two().ilog2() } else { 1 };
        let (stride, width, rows) = (self.input.strides[1] * joined, narrow * joined, all / joined);
        let height = if width > LANES && stride > 4 * LANES { STREAMS } else { RUN };
        let partials = &mut [MaybeUninit::uninit(); WIDTH][..width];
        let totals = &mut [MaybeUninit::<F::Total>::uninit(); WIDTH][..width];
        for first in (0..rows.max(1)).step_by(RUN) {
            let end = rows.min(first + RUN);
            for top in (first..end.max(1)).step_by(height) {
                // SAFETY: it resumes only after a call that has set the partial results.
                unsafe {
                    fold_rows::<F>(
                        inputs,
                        top..end.min(top + height),
                        stride,
                        partials,
                        top > first,
                    )
                };
            }
            // SAFETY: the partial results have just been set, and the totals by the first run.
            unsafe {
                if rows <= RUN {
                    for (result, partial) in results.iter_mut().zip(&*partials) {
                        *result = convert(partial.assume_init());
                    }
                    return;
                }
                if first == 0 {
                    totals.fill(MaybeUninit::new(convert(F::START)));
                }
                for (total, partial) in totals.iter_mut().zip(&*partials) {
                    total.write(F::merge(total.assume_init(), convert(partial.assume_init())));
                }
            }
        }
        // SAFETY: the first run has set the totals.
        let totals = unsafe { Address(totals.as_mut_ptr().cast()).slice_mut::<F::Total>(0, width) };
        for column in narrow..width {
            totals[column % narrow] = F::merge(totals[column % narrow], totals[column]);
        }
        for at in rows * joined * narrow..all * narrow {
            let term = convert(F::term(inputs[0][at], inputs[1][at]));
            totals[at % narrow] = F::merge(totals[at % narrow], term);
        }
        for (result, &total) in results.iter_mut().zip(&*totals) {
            *result = convert(total);
        }
    }

    /// Writes the results of some units, those of each part after those of the one before.
    ///
    /// # Safety
    /// `results` must be valid for all parts, and no other task may have these units.
    #[inline(always)]
    unsafe fn fold_units<R: Element>(
        &self,
        [data, other]: Inputs<'_, F>,
        units: Range<usize>,
        results: Address,
    ) {
        let (Extents { outer, reduced, inner }, strides) = (self.input.extents, self.input.strides);
        if inner == 1 && self.parts.count == 1 {
            for row in units {
                let start = (row * strides[0]).min(data.len());
                let total = self.fold_line([&data[start..], &other[start..]], reduced);
                // SAFETY: the caller's contract.
                unsafe { *results.at::<R>(row) = convert(total) };
            }
            return;
        }
        for unit in units {
            let (columns, rest) = self.columns.split(unit);
            let rows = self.parts.piece(rest / outer);
            let start = rest % outer * strides[0] + rows.start * strides[1] + columns.start;
            let (data, other) = (&data[start.min(data.len())..], &other[start.min(data.len())..]);
            // SAFETY: the caller's contract.
            let results =
                unsafe { results.slice_mut::<R>(rest * inner + columns.start, columns.len()) };
            if inner == 1 {
                results[0] = convert(self.fold_line([data, other], rows.len()));
            } else {
                self.fold_block([data, other], rows.len(), results);
            }
        }
    }
}

impl<F: Folding, L: Level> Kernel for Reducer<F, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let &[.., last, result, scratch] = operands else { unreachable!("there is an input") };
        // SAFETY: each input reaches that far.
        let inputs: Inputs<'_, F> =
            [operands[0], last].map(|input| unsafe { input.slice(0, self.input.end()) });
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                // SAFETY: the output has room for one part, and the scratch for all of several.
                || unsafe {
                    match self.parts.count {
                        1 => self.fold_units::<F::Item>(inputs, units, result),
                        _ => self.fold_units::<F::Total>(inputs, units, scratch),
                    }
                },
            );
        });
        if self.parts.count > 1 {
            let len = self.input.extents.outer * self.input.extents.inner;
            // SAFETY: every task has finished, and each part has a total for each result.
            let (totals, results) = unsafe {
                (
                    scratch.slice_mut::<F::Total>(0, self.parts.count * len),
                    result.slice_mut::<F::Item>(0, len),
                )
            };
            let (totals, later) = totals.split_at_mut(len);
            for part in later.chunks_exact(len) {
                totals.iter_mut().zip(part).for_each(|(total, &x)| *total = F::merge(*total, x));
            }
            results.iter_mut().zip(totals).for_each(|(result, total)| *result = convert(*total));
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let totals = self.parts.count * self.input.extents.outer * self.input.extents.inner;
        if self.parts.count > 1 { totals * size_of::<F::Total>() } else { 0 }
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
