//! Loops over one run of floats, in explicit vectors. The compiler vectorises folds poorly, and
//! leaves a short run to its scalar loop for the remainder.
#![allow(unsafe_code)]

use crate::backend::cpu::simd::{Level, Real, Vector};

/// The accumulators that run side by side, to hide the latency of an addition.
const CHAINS: usize = 4;
/// The terms that one accumulator takes before it is added to a wide total, which bounds the error.
const TERMS: usize = 64;

/// The vector that starts at `at`.
#[inline(always)]
fn vector<T: Real, L: Level>(level: L, run: &[T], at: usize) -> T::Vector<L> {
    let lanes = &run[at..][..T::Vector::<L>::LANES];
    // SAFETY: the slice has every lane.
    unsafe { T::Vector::<L>::load(level, lanes.as_ptr(), None) }
}

#[inline(always)]
fn put<T: Real, L: Level>(value: T::Vector<L>, run: &mut [T], at: usize) {
    let lanes = &mut run[at..][..T::Vector::<L>::LANES];
    // SAFETY: the slice has every lane.
    unsafe { value.store(lanes.as_mut_ptr(), None) }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]
fn fold<T: Real, L: Level, const PRODUCTS: bool, const SKIPS_NAN: bool>(
    level: L,
    run: &[T],
    other: &[T],
) -> f64 {
    assert_eq!(run.len(), other.len());
    macro_rules! add {
        ($sum:expr, $at:expr, $mask:expr) => {{
            // SAFETY: each caller has that many elements left in both runs.
            let (x, y) = unsafe {
                let x = T::Vector::<L>::load(level, run.as_ptr().add($at), $mask);
                (x, T::Vector::<L>::load(level, other.as_ptr().add($at), $mask))
            };
            let x = if SKIPS_NAN {
                x.if_equal(x, [x, T::Vector::<L>::splat(level, T::ZERO)])
            } else {
                x
            };
            // A product is rounded, and may overflow, as it would if it were stored.
            $sum = $sum + if PRODUCTS { x * y } else { x };
        }};
    }
    let (lanes, mut total, mut at) = (T::Vector::<L>::LANES, 0.0, 0);
    while at < run.len() {
        let end = run.len().min(at + TERMS * CHAINS * lanes);
        let mut sums = [T::Vector::<L>::splat(level, T::ZERO); CHAINS];
        while end - at >= CHAINS * lanes {
            for i in 0..CHAINS {
                add!(sums[i], at + i * lanes, None);
            }
            at += CHAINS * lanes;
        }
        while end - at >= lanes {
            add!(sums[0], at, None);
            at += lanes;
        }
        if at < end {
            add!(sums[1], at, Some(T::Vector::<L>::mask(level, end - at)));
            at = end;
        }
        total += ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum().to_f64();
    }
    total
}

#[inline(always)]
pub(super) fn sum<T: Real, L: Level>(level: L, run: &[T]) -> f64 {
    fold::<T, L, false, false>(level, run, run)
}

/// The sum of the elements that are not NaN.
#[inline(always)]
pub(super) fn nan_sum<T: Real, L: Level>(level: L, run: &[T]) -> f64 {
    fold::<T, L, false, true>(level, run, run)
}

/// The sum of the products of two runs of one length.
#[inline(always)]
pub(super) fn dot<T: Real, L: Level>(level: L, run: &[T], other: &[T]) -> f64 {
    fold::<T, L, true, false>(level, run, other)
}

/// The largest of at least one. If there is a NaN, it is any of them.
#[inline(always)]
pub(super) fn largest<T: Real, L: Level>(level: L, run: &[T]) -> T {
    let lanes = T::Vector::<L>::LANES;
    let Some(last) = run.len().checked_sub(lanes) else {
        let mut best = run[0];
        for &x in &run[1..] {
            best = if x > best { x } else { best };
        }
        return best;
    };
    let mut best = vector(level, run, last);
    for chunk in run.chunks_exact(lanes) {
        best = best.max(vector(level, chunk, 0));
    }
    best.largest()
}

/// `to = from - by`.
#[inline(always)]
pub(super) fn shift<T: Real, L: Level>(level: L, from: &[T], to: &mut [T], by: T) {
    let lanes = T::Vector::<L>::LANES;
    let Some(last) = from.len().checked_sub(lanes) else {
        for (y, &x) in to.iter_mut().zip(from) {
            *y = x - by;
        }
        return;
    };
    let by = T::Vector::<L>::splat(level, by);
    let (to, mut at) = (&mut to[..from.len()], 0);
    while at < last {
        put::<T, L>(vector(level, from, at) - by, to, at);
        at += lanes;
    }
    put::<T, L>(vector(level, from, last) - by, to, last);
}

/// `run = run · factor - by`.
#[inline(always)]
pub(super) fn scale_shift<T: Real, L: Level>(level: L, run: &mut [T], factor: T, by: T) {
    let lanes = T::Vector::<L>::LANES;
    let Some(last) = run.len().checked_sub(lanes) else {
        for x in run {
            *x = *x * factor - by;
        }
        return;
    };
    let (factor, by) = (T::Vector::<L>::splat(level, factor), T::Vector::<L>::splat(level, by));
    // The last vector may overlap the one before, so it is read before that is written.
    let end = vector(level, run, last) * factor - by;
    for chunk in run.chunks_exact_mut(lanes) {
        put::<T, L>(vector(level, chunk, 0) * factor - by, chunk, 0);
    }
    put::<T, L>(end, run, last);
}

/// `to = x · a + y · b + c`.
#[inline(always)]
pub(super) fn combine<T: Real, L: Level>(
    level: L,
    [x, y]: [&[T]; 2],
    to: &mut [T],
    [a, b, c]: [T; 3],
) {
    let lanes = T::Vector::<L>::LANES;
    let Some(last) = to.len().checked_sub(lanes) else {
        for index in 0..to.len() {
            to[index] = x[index] * a + (y[index] * b + c);
        }
        return;
    };
    let (a, b) = (T::Vector::<L>::splat(level, a), T::Vector::<L>::splat(level, b));
    let (c, mut at) = (T::Vector::<L>::splat(level, c), 0);
    while at < to.len() {
        let start = at.min(last);
        put::<T, L>(
            vector(level, x, start).mul_add(a, vector(level, y, start).mul_add(b, c)),
            to,
            start,
        );
        at += lanes;
    }
}
