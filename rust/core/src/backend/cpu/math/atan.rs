//! The angle of a point.

use super::Arithmetic;
use super::real::{Real, polynomial};

/// The constants of the arctangent.
pub(super) trait Atan: Real {
    const FRAC_PI_4: Self;
    /// `(atan(t) / t - 1) / t^2` as a polynomial in `t^2`, for `|t| <= tan(pi / 8)`.
    const ATAN_SERIES: &[Self];
}

impl Atan for f32 {
    const FRAC_PI_4: f32 = std::f32::consts::FRAC_PI_4;
    const ATAN_SERIES: &[f32] = &[-0.3333333, 0.1999954, -0.14263946, 0.107436314, -0.06451597];
}

impl Atan for f64 {
    const FRAC_PI_4: f64 = std::f64::consts::FRAC_PI_4;
    const ATAN_SERIES: &[f64] = &[
        -0.3333333333333333,
        0.19999999999995513,
        -0.1428571428466518,
        0.11111111015146714,
        -0.0909090457366906,
        0.07692183087342026,
        -0.06664509989818045,
        0.058581362519061465,
        -0.05085383488842831,
        0.03922974453661223,
        -0.019174543572021332,
    ];
}

const TAN_FRAC_PI_8: f32 = 0.41421357;

/// Mirrors the point into the first octant, turns it back by an eighth of a turn if it lies in the
/// upper half of that, and takes a polynomial of its slope. Error: 3 ulp.
#[inline(always)]
pub(super) fn atan2<A: Arithmetic, T: Atan>(y: T, x: T) -> T {
    let is_steep = y.abs() > x.abs();
    let (rise, run) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let is_upper = (rise > run * T::from(TAN_FRAC_PI_8)) | (rise == T::INFINITY);
    // Halved, so that their sum does not overflow.
    let scale = if run > T::ONE { T::from(0.5) } else { T::ONE };
    let (low, high) = (rise * scale, run * scale);
    let (above, below) = if is_upper { (low - high, low + high) } else { (rise, run) };
    // Two zeros or two infinities have no quotient.
    let t = if rise == run { T::ZERO } else { above / below };
    let turned = if is_upper { T::FRAC_PI_4 } else { T::ZERO };
    let angle = turned + polynomial::<A, T>(t * t, T::ATAN_SERIES).madd::<A>(t * t * t, t);
    let angle = if is_steep { T::FRAC_PI_4 * T::from(2.0) - angle } else { angle };
    let is_left = T::ONE.copysign(x) < T::ZERO;
    if is_left { T::FRAC_PI_4 * T::from(4.0) - angle } else { angle }.copysign(y)
}
