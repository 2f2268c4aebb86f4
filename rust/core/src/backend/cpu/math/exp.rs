//! The exponential and the functions built on it: `exp2`, `expm1`, `tanh` and `sigmoid`.
//!
//! All of them write `x = n ln 2 + r` with `|r| <= ln 2 / 2`, take `e^r` from one polynomial, and
//! build `2^n` by shifting `n` into the exponent field.

use super::Arithmetic;
use super::real::{Real, polynomial};

/// The constants of the exponential family.
pub(super) trait Exp: Real {
    /// `(e^r - 1 - r) / r^2` for `|r| <= ln 2 / 2`.
    const EXP_SERIES: &[Self];
    /// An input whose exponential overflows, with `n` at most one past the largest exponent.
    const OVERFLOW: Self;
    /// An input whose exponential rounds to zero.
    const UNDERFLOW: Self;
}

impl Exp for f32 {
    const EXP_SERIES: &[f32] = &[0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.001388252];
    const OVERFLOW: f32 = 89.0;
    const UNDERFLOW: f32 = -128.0;
}

impl Exp for f64 {
    const EXP_SERIES: &[f64] = &[
        0.5000000000000006,
        0.16666666666666588,
        0.04166666666657611,
        0.0083333333333899,
        0.0013888888931793842,
        0.0001984126971848372,
        2.4801504980763753e-5,
        2.755740773246076e-6,
        2.7626160583914677e-7,
        2.505381872667103e-8,
    ];
    const OVERFLOW: f64 = 710.0;
    const UNDERFLOW: f64 = -750.0;
}

/// From here on, `e^-x` is lost beside 1 in either float type.
const SATURATION: f32 = 40.0;

/// `x` as `n ln 2 + r`.
struct Reduced<T: Real> {
    /// Holds `n` plus the requested bias in its low bits.
    exponent: T::Bits,
    r: T,
}

impl<T: Exp> Reduced<T> {
    /// Subtracts `n ln 2` in two parts, so that `r` is accurate for every `n`.
    #[inline(always)]
    fn new<A: Arithmetic>(x: T, bias: T) -> Self {
        let (n, exponent) = Self::nearest_multiple::<A>(x, bias);
        let [high, low] = T::LN_2_PARTS;
        Self { exponent, r: n.madd::<A>(-low, n.madd::<A>(-high, x)) }
    }

    /// Subtracts `n ln 2` in one step, so the error of `r` grows with `n`.
    #[inline(always)]
    fn coarse<A: Arithmetic>(x: T, bias: T) -> Self {
        let (n, exponent) = Self::nearest_multiple::<A>(x, bias);
        Self { exponent, r: n.madd::<A>(-T::LN_2, x) }
    }

    #[inline(always)]
    fn nearest_multiple<A: Arithmetic>(x: T, bias: T) -> (T, T::Bits) {
        let rounder = T::ROUNDER + bias;
        let rounded = x.madd::<A>(T::LOG2_E, rounder);
        (rounded - rounder, rounded.bits())
    }

    /// `e^r`.
    #[inline(always)]
    fn exp<A: Arithmetic>(&self) -> T {
        let r = self.r;
        polynomial::<A, T>(r, T::EXP_SERIES).madd::<A>(r, T::ONE).madd::<A>(r, T::ONE)
    }

    /// `2^n e^r`, for twice the usual bias. The power is applied in two halves, each a normal number,
    /// so the last product overflows or underflows just as the exact result does.
    #[inline(always)]
    fn whole<A: Arithmetic>(&self) -> T {
        let half = self.exponent >> 1;
        self.exp::<A>() * power_of_two(half) * power_of_two(self.exponent - half)
    }

    /// `e^r - 1`.
    #[inline(always)]
    fn expm1<A: Arithmetic>(&self) -> T {
        let r = self.r;
        polynomial::<A, T>(r, T::EXP_SERIES).madd::<A>(r * r, r)
    }
}

/// The power of two whose biased exponent is in the low bits of `exponent`.
#[inline(always)]
fn power_of_two<T: Real>(exponent: T::Bits) -> T {
    T::with_bits(exponent << T::FRACTION_BITS)
}

/// Error: 1.3 ulp.
#[inline(always)]
pub(super) fn exp<A: Arithmetic, T: Exp>(x: T) -> T {
    let x = x.at_least(T::UNDERFLOW).at_most(T::OVERFLOW);
    Reduced::new::<A>(x, T::EXPONENT_BIAS + T::EXPONENT_BIAS).whole::<A>()
}

/// `n` is `x`, rounded. Error: 1.6 ulp.
#[inline(always)]
pub(super) fn exp2<A: Arithmetic, T: Exp>(x: T) -> T {
    let x = x.at_least(T::UNDERFLOW * T::LOG2_E).at_most(T::OVERFLOW * T::LOG2_E);
    let rounder = T::ROUNDER + T::EXPONENT_BIAS + T::EXPONENT_BIAS;
    let rounded = x + rounder;
    Reduced { exponent: rounded.bits(), r: (x - (rounded - rounder)) * T::LN_2 }.whole::<A>()
}

/// `2^n (e^r - 1) + (2^n - 1)`, computed at half scale because `2^n` can overflow when the result
/// does not. Error: 2.4 ulp.
#[inline(always)]
pub(super) fn expm1<A: Arithmetic, T: Exp>(x: T) -> T {
    let clamped = x.at_least(T::from(-SATURATION)).at_most(T::OVERFLOW);
    let reduced = Reduced::new::<A>(clamped, T::EXPONENT_BIAS - T::ONE);
    let scale: T = power_of_two(reduced.exponent);
    let half = reduced.expm1::<A>().madd::<A>(scale, scale - T::from(0.5));
    // Halving would lose the last bit of a subnormal, and the sum would lose the sign of zero.
    if x.abs() < T::EPSILON * T::from(0.25) { x } else { half + half }
}

/// A cheaper `e^x - 1` for `|x| <= SATURATION`, whose relative error in `e^x` grows with `|x|`.
/// It suits callers whose result flattens out exponentially.
#[inline(always)]
pub(super) fn coarse_expm1<A: Arithmetic, T: Exp>(x: T) -> T {
    let reduced = Reduced::coarse::<A>(x, T::EXPONENT_BIAS);
    let scale: T = power_of_two(reduced.exponent);
    reduced.expm1::<A>().madd::<A>(scale, scale - T::ONE)
}

/// `u / (u + 2)` with `u = e^(2|x|) - 1`, which has no cancellation. Error: 2.7 ulp.
#[inline(always)]
pub(super) fn tanh<A: Arithmetic, T: Exp>(x: T) -> T {
    let u = coarse_expm1::<A, T>((x + x).abs().at_most(T::from(SATURATION)));
    (u / (u + T::from(2.0))).copysign(x)
}

/// `c / (c + c e^-x)` with `c = 2^-64`, which keeps the denominator finite until the quotient has
/// underflowed to zero. Error: 2.5 ulp.
#[inline(always)]
pub(super) fn sigmoid<A: Arithmetic, T: Exp>(x: T) -> T {
    let bias = T::EXPONENT_BIAS - T::from(64.0);
    let c: T = power_of_two((T::ROUNDER + bias).bits());
    let negated = (-x).at_least(T::from(-SATURATION)).at_most(-T::UNDERFLOW);
    let reduced = Reduced::new::<A>(negated, bias);
    c / reduced.exp::<A>().madd::<A>(power_of_two(reduced.exponent), c)
}
