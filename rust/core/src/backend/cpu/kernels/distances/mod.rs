//! The distances between all pairs of rows, and their gradient.
//!
//! Every difference is computed, in registers. The usual shortcut for order 2, `|a|² + |b|² - 2ab`,
//! loses all digits for near points, and saves only one subtraction for each multiply-add.
#![allow(unsafe_code)]

mod backward;
mod forward;

pub(super) use backward::select as select_backward;
pub(super) use forward::select;

use crate::backend::cpu::Request;
use crate::backend::cpu::simd::{Level, Real, Vector};
use crate::base::Layout;
use crate::ir::Order;

/// The vectors across a register tile.
const VECTORS: usize = 2;
/// The elements across the widest tile: f32 with AVX-512.
const MOST_WIDTH: usize = 32;

/// `stack` pairs of matrices, `[m, depth]` and `[n, depth]`.
#[derive(Clone, Copy)]
struct Extents {
    stack: usize,
    m: usize,
    n: usize,
    depth: usize,
}

impl Extents {
    fn of(a: &Layout, b: &Layout) -> Self {
        let (stack, &[m, depth]) = a.shape.split_last_chunk().expect("it is a stack of matrices");
        Self { stack: stack.iter().product(), m, n: b.shape[stack.len()], depth }
    }

    /// Roughly, for dividing the work.
    fn cycles(self, order: Order) -> usize {
        let per_pair = match order {
            Order::Two => self.depth / 8,
            Order::Other(_) => self.depth * 8,
            _ => self.depth / 2,
        };
        [self.m, self.n, per_pair + 2].into_iter().fold(self.stack, usize::saturating_mul)
    }
}

/// The dense layout in which each matrix of a stack is column-major.
fn by_columns(shape: &[usize]) -> Layout {
    let rank = shape.len();
    Layout::ordered(shape, (0..rank - 2).chain([rank - 1, rank - 2]))
}

fn require_by_columns(request: &mut Request, input: usize) {
    request.require(input, &by_columns(&request.input(input).shape));
}

/// One row of a register tile.
type Strip<T, L> = [<T as Real>::Vector<L>; VECTORS];

const fn strip_width<T: Real, L: Level>() -> usize {
    VECTORS * T::Vector::<L>::LANES
}

/// The first elements of `from`, and zeros if it has too few.
#[inline(always)]
fn load<T: Real, L: Level>(level: L, from: &[T]) -> Strip<T, L> {
    let lanes = T::Vector::<L>::LANES;
    let mut strip = [T::Vector::<L>::splat(level, T::ZERO); VECTORS];
    for (i, vector) in strip.iter_mut().enumerate() {
        let left = from.len().saturating_sub(i * lanes);
        if left > 0 {
            let mask = if left < lanes { Some(T::Vector::<L>::mask(level, left)) } else { None };
            // SAFETY: the slice has the lanes that are read.
            *vector = unsafe { T::Vector::<L>::load(level, from.as_ptr().add(i * lanes), mask) };
        }
    }
    strip
}

/// Sets as many of the first elements of `to` as both have.
#[inline(always)]
fn store<T: Real, L: Level>(level: L, strip: Strip<T, L>, to: &mut [T]) {
    let lanes = T::Vector::<L>::LANES;
    for (i, vector) in strip.into_iter().enumerate() {
        let left = to.len().saturating_sub(i * lanes);
        if left > 0 {
            let mask = if left < lanes { Some(T::Vector::<L>::mask(level, left)) } else { None };
            // SAFETY: the slice has the lanes that are written.
            unsafe { vector.store(to.as_mut_ptr().add(i * lanes), mask) };
        }
    }
}

/// As [`store`], but adds to what is there.
#[inline(always)]
fn add_to<T: Real, L: Level>(level: L, strip: Strip<T, L>, to: &mut [T]) {
    let old = load(level, to);
    store::<T, L>(level, [old[0] + strip[0], old[1] + strip[1]], to);
}

/// Fills `panel` with strips of `width` elements that start `stride` apart in `from`.
#[inline(always)]
fn pack<T: Real, L: Level>(level: L, from: &[T], [stride, width]: [usize; 2], panel: &mut [T]) {
    for (i, to) in panel.chunks_exact_mut(strip_width::<T, L>()).enumerate() {
        store::<T, L>(level, load(level, &from[i * stride..][..width]), to);
    }
}
