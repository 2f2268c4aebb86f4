//! Sine and cosine of moderate arguments.

use super::Arithmetic;
use super::real::{Real, polynomial};

/// The constants of sine and cosine.
pub(super) trait Trig: Real {
    /// `pi / 2` as a sum. All terms but the last are short enough that their products with a
    /// quadrant number are exact up to `TRIG_LIMIT`, with no need for a fused multiply-add.
    const HALF_PI_PARTS: [Self; 4];
    /// `(sin(r) / r - 1) / r^2` as a polynomial in `r^2`, for `|r| <= pi / 4`.
    const SIN_SERIES: &[Self];
    /// `(cos(r) - 1) / r^2` as a polynomial in `r^2`, for `|r| <= pi / 4`.
    const COS_SERIES: &[Self];
}

impl Trig for f32 {
    const HALF_PI_PARTS: [f32; 4] = [1.5703125, 0.0004837513, 7.5495336e-8, 2.563344e-12];
    const SIN_SERIES: &[f32] = &[-0.16666654, 0.008332106, -0.00019507884];
    const COS_SERIES: &[f32] = &[-0.5, 0.041666646, -0.0013887308, 2.4432102e-5];
}

impl Trig for f64 {
    const HALF_PI_PARTS: [f64; 4] =
        [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];
    const SIN_SERIES: &[f64] = &[
        -0.1666666666666663,
        0.008333333333321842,
        -0.00019841269829365006,
        2.755731354251493e-6,
        -2.505073524093805e-8,
        1.5895492278985333e-10,
    ];
    const COS_SERIES: &[f64] = &[
        -0.5,
        0.04166666666666659,
        -0.0013888888888872186,
        2.4801587288295376e-5,
        -2.755731401511261e-7,
        2.0875678082539392e-9,
        -1.1357336553247189e-11,
    ];
}

/// `sin(x + quarter_turns * pi / 2)`. Writes `x = n pi / 2 + r`, evaluates both `sin r` and
/// `cos r`, and lets the two low bits of the quadrant pick one of them and its sign.
#[inline(always)]
fn shifted_sin<A: Arithmetic, T: Trig>(x: T, quarter_turns: T) -> T {
    let rounder = T::ROUNDER + quarter_turns;
    let quadrant = x.madd::<A>(T::FRAC_2_PI, rounder);
    let n = quadrant - rounder;
    let mut r = x;
    for part in T::HALF_PI_PARTS {
        r = n.madd::<A>(-part, r);
    }

    let z = r * r;
    let sin = polynomial::<A, T>(z, T::SIN_SERIES).madd::<A>(z * r, r);
    let cos = polynomial::<A, T>(z, T::COS_SERIES).madd::<A>(z, T::ONE);

    let even = quadrant.bits() << (T::WIDTH - 1) == T::ZERO.bits();
    let sign = (quadrant.bits() >> 1) << (T::WIDTH - 1);
    T::with_bits(if even { sin } else { cos }.bits() ^ sign)
}

/// Four-part reduction to an eighth of a turn, then a polynomial. Error: 2.5 ulp, near the
/// zeros too.
#[inline(always)]
pub(super) fn sin<A: Arithmetic, T: Trig>(x: T) -> T {
    let y = shifted_sin::<A, T>(x, T::ZERO);
    // The sums lose the sign of zero.
    if x == T::ZERO { x } else { y }
}

/// The sine, a quarter turn on. Error: 2.5 ulp, near the zeros too.
#[inline(always)]
pub(super) fn cos<A: Arithmetic, T: Trig>(x: T) -> T {
    shifted_sin::<A, T>(x, T::ONE)
}
