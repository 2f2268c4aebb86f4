//! The error function.

use super::Arithmetic;
use super::exp::{Exp, coarse_expm1};
use super::real::polynomial;

/// The constants of the error function.
pub(super) trait Erf: Exp {
    /// An input whose `erf` rounds to 1.
    const ERF_LIMIT: Self;
    /// `-log(erfc(x)) / x - 1` for `0 <= x <= ERF_LIMIT`. The fit is weighted by its effect on
    /// `erf`, so it is loose where `erfc` is small and cannot serve to compute `erfc`.
    const ERF_SERIES: &[Self];
}

impl Erf for f32 {
    const ERF_LIMIT: f32 = 4.0;
    const ERF_SERIES: &[f32] = &[
        0.12837917,
        0.63661945,
        0.10277809,
        -0.019156775,
        -0.00014882103,
        0.0016508799,
        -0.0006215163,
        0.000113765745,
        -8.742921e-6,
    ];
}

impl Erf for f64 {
    const ERF_LIMIT: f64 = 6.0;
    const ERF_SERIES: &[f64] = &[
        0.12837916709551253,
        0.6366197723675979,
        0.10277260330088754,
        -0.01912844698275022,
        -0.0002091949849722184,
        0.0016962086764434848,
        -0.0005901375465053167,
        2.5922730784687514e-5,
        6.437306611809269e-5,
        -2.9483076745578444e-5,
        3.0309409911888136e-6,
        3.2948796307877025e-6,
        -2.185987661841006e-6,
        6.790492519635773e-7,
        -7.455292494461672e-8,
        -3.6752998718834065e-8,
        2.399281703394618e-8,
        -7.730134855692387e-9,
        1.6827138201234819e-9,
        -2.616215044395292e-10,
        2.8878669485072866e-11,
        -2.160558603934252e-12,
        9.843691394772727e-14,
        -2.062658414363729e-15,
    ];
}

/// `-expm1(log(erfc |x|))`, with a polynomial for the logarithm. One formula covers the whole
/// range, where the usual split would make every lane pay for both sides. Error: 2.4 ulp.
#[inline(always)]
pub(super) fn erf<A: Arithmetic, T: Erf>(x: T) -> T {
    let a = x.abs().at_most(T::ERF_LIMIT);
    let log_erfc = polynomial::<A, T>(a, T::ERF_SERIES).madd::<A>(-a, -a);
    coarse_expm1::<A, T>(log_erfc).copysign(x)
}
