//! The stated error bounds and the special values, against `libm` in double precision.

use std::f64::consts::FRAC_PI_2;

use super::{Arithmetic, Math};

struct Fused;
struct Unfused;

impl Arithmetic for Fused {
    const FUSED: bool = true;
}

impl Arithmetic for Unfused {
    const FUSED: bool = false;
}

/// A float type under test. Its values travel as `f64`.
#[derive(Clone, Copy, Debug)]
enum Format {
    F32,
    F64,
}

impl Format {
    fn round(self, x: f64) -> f64 {
        self.pick(f64::from(x as f32), x)
    }

    fn pick<T>(self, single: T, double: T) -> T {
        match self {
            Format::F32 => single,
            Format::F64 => double,
        }
    }

    /// The smallest subnormal, the smallest normal and the largest finite number.
    fn extremes(self) -> [f64; 3] {
        let single = [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX].map(f64::from);
        self.pick(single, [f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX])
    }

    fn ulp(self, x: f64) -> f64 {
        let binade = libm::ldexp(1.0, libm::ilogb(x));
        (binade * self.pick(f64::from(f32::EPSILON), f64::EPSILON)).max(self.extremes()[0])
    }

    fn trig_limit(self) -> f64 {
        self.pick(f64::from(f32::TRIG_LIMIT), f64::TRIG_LIMIT)
    }
}

struct Function {
    name: &'static str,
    /// The fused and the unfused result.
    evaluate: fn(Format, f64) -> [f64; 2],
    reference: fn(f64) -> f64,
    max_ulp: f64,
}

macro_rules! function {
    ($method:ident, $reference:expr, $max_ulp:expr) => {
        Function {
            name: stringify!($method),
            evaluate: |format, x| match format {
                Format::F32 => {
                    let x = x as f32;
                    [x.$method::<Fused>(), x.$method::<Unfused>()].map(f64::from)
                }
                Format::F64 => [x.$method::<Fused>(), x.$method::<Unfused>()],
            },
            reference: $reference,
            max_ulp: $max_ulp,
        }
    };
}

const FORMATS: [Format; 2] = [Format::F32, Format::F64];
const TANH: Function = function!(vtanh, libm::tanh, 2.7);
const SIGMOID: Function = function!(vsigmoid, sigmoid, 2.5);
const ERF: Function = function!(verf, libm::erf, 2.4);
const UNLIMITED: [Function; 8] = [
    function!(vexp2, libm::exp2, 1.6),
    function!(vexp, libm::exp, 1.3),
    function!(vexpm1, libm::expm1, 2.4),
    function!(vlog, libm::log, 1.0),
    function!(vlog1p, libm::log1p, 1.0),
    TANH,
    SIGMOID,
    ERF,
];
const TRIG: [Function; 2] = [function!(vsin, libm::sin, 2.5), function!(vcos, libm::cos, 2.5)];

/// What the reference's own error may add when it is no more precise than the function under test.
/// `libm::tanh` and the composed sigmoid are the least accurate.
const F64_REFERENCE_ULP: f64 = 2.0;

fn sigmoid(x: f64) -> f64 {
    libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()))
}

impl Function {
    fn assert_within_bound(&self, format: Format, x: f64) {
        let x = format.round(x);
        let expected = (self.reference)(x);
        let rounded = format.round(expected);
        let allowed = self.max_ulp + format.pick(0.0, F64_REFERENCE_ULP);
        for y in (self.evaluate)(format, x) {
            let error = (y - expected).abs() / format.ulp(expected);
            assert!(
                if rounded.is_finite() { error <= allowed } else { identical(y, rounded) },
                "{format:?} {}({x:e}) = {y:e}, {error:.2} ulp from {expected:e}",
                self.name
            );
        }
    }

    fn assert_exact(&self, format: Format, x: f64) {
        let expected = format.round((self.reference)(x));
        for y in (self.evaluate)(format, x) {
            let name = self.name;
            assert!(identical(y, expected), "{format:?} {name}({x:e}) = {y:e}, not {expected:e}");
        }
    }
}

fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Evenly spread bit patterns, then evenly spread values at each scale where behaviour changes.
fn samples(format: Format) -> impl Iterator<Item = f64> {
    const GOLDEN_RATIO_BITS: u64 = 0x9e37_79b9_7f4a_7c15;
    let bits = (1..=20_000u64).map(|i| i.wrapping_mul(GOLDEN_RATIO_BITS));
    let patterns = bits.clone().map(move |bits| {
        format.pick(f64::from(f32::from_bits((bits >> 32) as u32)), f64::from_bits(bits))
    });
    let scales = [format.extremes()[1], 0.1, 1.0, 7.0, 130.0, 760.0, format.trig_limit()];
    let values = scales.into_iter().flat_map(move |scale| {
        bits.clone().map(move |bits| bits as i64 as f64 / i64::MAX as f64 * scale)
    });
    patterns.chain(values)
}

#[test]
fn errors_stay_within_the_stated_bounds() {
    for format in FORMATS {
        for x in samples(format) {
            UNLIMITED.iter().for_each(|f| f.assert_within_bound(format, x));
            if x.abs() <= format.trig_limit() {
                TRIG.iter().for_each(|f| f.assert_within_bound(format, x));
            }
        }
    }
}

#[test]
fn bounds_hold_around_overflow_underflow_and_poles() {
    for format in FORMATS {
        let [tiny, normal, max] = format.extremes();
        for edge in [tiny, normal, max, tiny.ln(), normal.ln(), max.ln(), 1.0] {
            for steps in -8..=8 {
                let x = edge + f64::from(steps) * format.ulp(edge);
                for function in &UNLIMITED {
                    function.assert_within_bound(format, x);
                    function.assert_within_bound(format, -x);
                }
            }
        }
    }
}

#[test]
fn sine_and_cosine_are_relatively_accurate_at_their_zeros() {
    for format in FORMATS {
        let multiples = (1..).map(|n| f64::from(n) * FRAC_PI_2);
        for x in multiples.take_while(|&x| x <= format.trig_limit()) {
            TRIG.iter().for_each(|f| f.assert_within_bound(format, x));
        }
    }
}

#[test]
fn angles_are_within_their_bound_and_exact_on_axes_and_diagonals() {
    for format in FORMATS {
        let angles = |y: f64, x: f64| match format {
            Format::F32 => {
                let (y, x) = (y as f32, x as f32);
                [y.vatan2::<Fused>(x), y.vatan2::<Unfused>(x)].map(f64::from)
            }
            Format::F64 => [y.vatan2::<Fused>(x), y.vatan2::<Unfused>(x)],
        };
        for (y, x) in samples(format).zip(samples(format).skip(7)) {
            let (y, x) = (format.round(y), format.round(x));
            let expected = libm::atan2(y, x);
            for found in angles(y, x) {
                let error = (found - expected).abs() / format.ulp(expected);
                assert!(error <= 3.0 || identical(found, expected), "{y:e}, {x:e}: {error} ulp");
            }
        }
        for size in format.extremes() {
            let edges = [0.0, size, f64::INFINITY, f64::NAN].map(|x| [x, -x]).concat();
            for (&y, &x) in edges.iter().flat_map(|y| edges.iter().map(move |x| (y, x))) {
                let expected = format.round(libm::atan2(y, x));
                assert!(angles(y, x).iter().all(|&it| identical(it, expected)), "{y:e}, {x:e}");
            }
        }
    }
}

#[test]
fn special_values_match_c() {
    for format in FORMATS {
        for x in [0.0, f64::INFINITY, f64::NAN] {
            for function in UNLIMITED.iter().chain(&TRIG) {
                function.assert_exact(format, x);
                function.assert_exact(format, -x);
            }
        }
    }
}

#[test]
fn activations_saturate_exactly_and_never_overshoot() {
    for format in FORMATS {
        for function in [TANH, SIGMOID, ERF] {
            for x in samples(format).filter(|x| !x.is_nan()) {
                let results = (function.evaluate)(format, x);
                assert!(results.iter().all(|y| y.abs() <= 1.0), "{}({x:e})", function.name);
                if x.abs() > 750.0 {
                    function.assert_exact(format, x);
                }
            }
        }
    }
}
