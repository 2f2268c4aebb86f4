//! The matrices of F(M, 3), as rules for one line of a patch, a tile or a filter. `M = 1` is an axis with
//! one tap, which no rule changes.
//!
//! F(2, 3) evaluates at 0, ±1 and ∞. F(4, 3) evaluates at 0, ±5/8, ±3/2 and ∞, which err less than the
//! usual ±1 and ±2 (Barabasz et al., 2020).

use crate::backend::cpu::simd::{Level, Real, Vector};

/// The longest line. A shorter one leaves the rest unused.
pub(super) const LONGEST: usize = 6;

pub(super) type Line<T, L> = [<T as Real>::Vector<L>; LONGEST];

/// The transforms, by the usual names of their matrices.
pub(super) const PATCH: u8 = 0; // Bᵀ
pub(super) const TO_TILE: u8 = 1; // Aᵀ
pub(super) const TILE: u8 = 2; // A
pub(super) const FILTER: u8 = 3; // G
pub(super) const TO_FILTER: u8 = 4; // Gᵀ

const A: f64 = 0.625;
const B: f64 = 1.5;
/// The denominators of Lagrange's polynomials at 0, ±A and ±B.
const AT_0: f64 = A * A * B * B;
const AT_A: f64 = 2.0 * A * A * (A * A - B * B);
const AT_B: f64 = 2.0 * B * B * (B * B - A * A);

/// Repeats the body for each index below a constant of at most [`LONGEST`]. As a loop, the compiler would
/// keep the lines in memory.
macro_rules! unrolled {
    ($index:ident in $len:expr => $body:block) => {
        unrolled!($index, $len, $body, 0 1 2 3 4 5)
    };
    ($index:ident, $len:expr, $body:block, $($each:literal)+) => {
        $(if const { $each < $len } {
            let $index: usize = $each;
            $body
        })+
    };
}
pub(super) use unrolled;

#[inline]
pub(super) const fn taps(tile: usize) -> usize {
    if tile == 1 { 1 } else { 3 }
}

#[inline]
pub(super) const fn points(tile: usize) -> usize {
    tile + taps(tile) - 1
}

/// The lengths of a line before and after a rule.
pub(super) const fn lengths(rule: u8, tile: usize) -> [usize; 2] {
    match rule {
        PATCH => [points(tile); 2],
        TO_TILE => [points(tile), tile],
        TILE => [tile, points(tile)],
        FILTER => [taps(tile), points(tile)],
        _ => [points(tile), taps(tile)],
    }
}

#[inline(always)]
pub(super) fn apply<T: Real, L: Level, const RULE: u8, const M: usize>(
    level: L,
    line: Line<T, L>,
) -> Line<T, L> {
    let [p, q, r, s, t, u] = line;
    macro_rules! k {
        ($number:expr) => {
            T::Vector::<L>::splat(level, T::from_f64($number))
        };
    }
    match (RULE, M) {
        (_, 1) => line,
        (PATCH, 2) => [p - r, q + r, r - q, q - s, t, u],
        (TO_TILE, 2) => [p + q + r, q - r - s, r, s, t, u],
        (TILE, 2) => [p, p + q, p - q, k!(0.0) - q, t, u],
        (FILTER, 2) => [p, (p + r + q) * k!(0.5), (p + r - q) * k!(0.5), r, t, u],
        (_, 2) => [p + (q + r) * k!(0.5), (q - r) * k!(0.5), s + (q + r) * k!(0.5), s, t, u],
        (PATCH, _) => {
            let [even_a, odd_a] = [r.mul_add(k!(-B * B), t), q.mul_add(k!(-B * B), s)];
            let [even_b, odd_b] = [r.mul_add(k!(-A * A), t), q.mul_add(k!(-A * A), s)];
            [
                p.mul_add(k!(AT_0), r.mul_add(k!(-A * A - B * B), t)),
                odd_a.mul_add(k!(A), even_a),
                odd_a.mul_add(k!(-A), even_a),
                odd_b.mul_add(k!(B), even_b),
                odd_b.mul_add(k!(-B), even_b),
                q.mul_add(k!(AT_0), s.mul_add(k!(-A * A - B * B), u)),
            ]
        }
        (TO_TILE, _) => {
            let [even_a, odd_a, even_b, odd_b] = [q + r, q - r, s + t, s - t];
            [
                p + even_a + even_b,
                odd_a.mul_add(k!(A), odd_b * k!(B)),
                even_a.mul_add(k!(A * A), even_b * k!(B * B)),
                odd_a.mul_add(k!(A * A * A), odd_b.mul_add(k!(B * B * B), u)),
                t,
                u,
            ]
        }
        (TILE, _) => {
            let [even_a, odd_a] = [r.mul_add(k!(A * A), p), s.mul_add(k!(A * A), q)];
            let [even_b, odd_b] = [r.mul_add(k!(B * B), p), s.mul_add(k!(B * B), q)];
            [
                p,
                odd_a.mul_add(k!(A), even_a),
                odd_a.mul_add(k!(-A), even_a),
                odd_b.mul_add(k!(B), even_b),
                odd_b.mul_add(k!(-B), even_b),
                s,
            ]
        }
        (FILTER, _) => {
            let even_a = r.mul_add(k!(A * A / AT_A), p * k!(1.0 / AT_A));
            let even_b = r.mul_add(k!(B * B / AT_B), p * k!(1.0 / AT_B));
            [
                p * k!(1.0 / AT_0),
                q.mul_add(k!(A / AT_A), even_a),
                q.mul_add(k!(-A / AT_A), even_a),
                q.mul_add(k!(B / AT_B), even_b),
                q.mul_add(k!(-B / AT_B), even_b),
                r,
            ]
        }
        _ => {
            let [even_a, even_b] = [(q + r) * k!(1.0 / AT_A), (s + t) * k!(1.0 / AT_B)];
            [
                p.mul_add(k!(1.0 / AT_0), even_a + even_b),
                (q - r).mul_add(k!(A / AT_A), (s - t) * k!(B / AT_B)),
                even_a.mul_add(k!(A * A), even_b.mul_add(k!(B * B), u)),
                s,
                t,
                u,
            ]
        }
    }
}
