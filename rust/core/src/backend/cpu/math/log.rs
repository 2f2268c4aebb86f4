//! The natural logarithm and `log1p`.

use super::Arithmetic;
use super::real::{Real, polynomial};

/// The constants of the logarithm.
pub(super) trait Log: Real {
    /// `(2 atanh(s) / s - 2) / s^2` as a polynomial in `s^2`, for `|s| <= 3 - 2 sqrt 2`.
    const LOG_SERIES: &[Self];
}

impl Log for f32 {
    const LOG_SERIES: &[f32] = &[0.66666776, 0.39977577, 0.2987106];
}

impl Log for f64 {
    const LOG_SERIES: &[f64] = &[
        0.6666666666666734,
        0.39999999999416264,
        0.28571428742166927,
        0.2222219858653606,
        0.1818356399732309,
        0.15314051451572364,
        0.14796003832058516,
    ];
}

/// Writes a positive normal `x` as `2^n m` with `sqrt(1/2) <= m < sqrt 2`, and returns `(n, m)`.
#[inline(always)]
fn decompose<T: Real>(x: T) -> (T, T) {
    let one = T::ONE.bits();
    // The offset carries into the exponent field just when the significand reaches `sqrt 2`.
    let biased = (x.bits() + (one - T::FRAC_1_SQRT_2.bits())) >> T::FRACTION_BITS;
    let n = T::with_bits(T::ROUNDER.bits() + biased) - (T::ROUNDER + T::EXPONENT_BIAS);
    (n, T::with_bits(x.bits() + one - (biased << T::FRACTION_BITS)))
}

/// `n ln 2 + log m + correction`. With `f = m - 1` and `s = f / (2 + f)`, `log m` is `2 atanh s`.
/// Its first term `2s` is taken as `f - sf`, so the exact `f` carries most of the result.
#[inline(always)]
fn combine<A: Arithmetic, T: Log>(n: T, m: T, correction: T) -> T {
    let [high, low] = T::LN_2_PARTS;
    let f = m - T::ONE;
    let s = f / (m + T::ONE);
    let z = s * s;
    let series = polynomial::<A, T>(z, T::LOG_SERIES).madd::<A>(z, -f);
    let tail = s.madd::<A>(series, n.madd::<A>(low, correction));
    n.madd::<A>(high, f + tail)
}

/// Replaces `logarithm` with the special value that is due unless `x` is positive and finite.
#[inline(always)]
fn with_special_values<T: Real>(x: T, logarithm: T) -> T {
    let y = if x < T::INFINITY { logarithm } else { x };
    let y = if x == T::ZERO { -T::INFINITY } else { y };
    if x < T::ZERO { T::NAN } else { y }
}

/// Splits off the exponent, after scaling subnormals up, and sums an `atanh` series for the
/// significand. Error: 1.0 ulp.
#[inline(always)]
pub(super) fn log<A: Arithmetic, T: Log>(x: T) -> T {
    let subnormal = x < T::MIN_POSITIVE;
    let (n, m) = decompose(if subnormal { x / T::EPSILON } else { x });
    let shift = if subnormal { T::from(T::FRACTION_BITS as f32) } else { T::ZERO };
    // Adding -0 changes nothing, so the compiler drops it.
    with_special_values(x, combine::<A, T>(n - shift, m, -T::ZERO))
}

/// `log u` for the rounded sum `u = 1 + x`, plus the first-order effect of what that rounding
/// lost. Error: 1.0 ulp.
#[inline(always)]
pub(super) fn log1p<A: Arithmetic, T: Log>(x: T) -> T {
    let u = T::ONE + x;
    let (n, m) = decompose(u);
    let lost = x - (u - T::ONE);
    with_special_values(u, combine::<A, T>(n, m, lost / u).copysign(x))
}
