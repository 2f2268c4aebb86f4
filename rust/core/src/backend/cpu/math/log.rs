//! The logarithms, and `log1p`.

use super::Arithmetic;
use super::real::{Real, polynomial};

/// The constants of the logarithm.
pub(super) trait Log: Real {
    /// `(2 atanh(s) / s - 2) / s^2` as a polynomial in `s^2`, for `|s| <= 3 - 2 sqrt 2`.
    const LOG_SERIES: &[Self];
    const LOG10_E: Self;
    /// `log10 2` as a sum whose first term is so short that its product with any exponent is exact.
    const LOG10_2_PARTS: [Self; 2];
}

impl Log for f32 {
    const LOG_SERIES: &[f32] = &[0.66666776, 0.39977577, 0.2987106];
    const LOG10_E: f32 = std::f32::consts::LOG10_E;
    const LOG10_2_PARTS: [f32; 2] = [0.3010254, 4.605039e-6];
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
    const LOG10_E: f64 = std::f64::consts::LOG10_E;
    const LOG10_2_PARTS: [f64; 2] = [0.30102999566361177, 3.694239077158931e-13];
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

/// [`decompose`], for subnormals too.
#[inline(always)]
fn decompose_any<T: Real>(x: T) -> (T, T) {
    let subnormal = x < T::MIN_POSITIVE;
    let (n, m) = decompose(x * if subnormal { T::ONE / T::EPSILON } else { T::ONE });
    (n - if subnormal { T::from(T::FRACTION_BITS as f32) } else { T::ZERO }, m)
}

/// Splits off the exponent, and sums an `atanh` series for the significand. Error: 1.0 ulp.
#[inline(always)]
pub(super) fn log<A: Arithmetic, T: Log>(x: T) -> T {
    let (n, m) = decompose_any(x);
    // Adding -0 changes nothing, so the compiler drops it.
    with_special_values(x, combine::<A, T>(n, m, -T::ZERO))
}

/// `n + log m / ln 2`, which is exact for powers of 2. Error: 2.5 ulp.
#[inline(always)]
pub(super) fn log2<A: Arithmetic, T: Log>(x: T) -> T {
    let (n, m) = decompose_any(x);
    with_special_values(x, combine::<A, T>(T::ZERO, m, -T::ZERO).madd::<A>(T::LOG2_E, n))
}

/// `n log10 2 + log m / ln 10`. The large term is exact, so powers of 10 give whole numbers.
/// Error: 2.5 ulp.
#[inline(always)]
pub(super) fn log10<A: Arithmetic, T: Log>(x: T) -> T {
    let ((n, m), [high, low]) = (decompose_any(x), T::LOG10_2_PARTS);
    let small = combine::<A, T>(T::ZERO, m, -T::ZERO).madd::<A>(T::LOG10_E, n * low);
    with_special_values(x, n.madd::<A>(high, small))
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
