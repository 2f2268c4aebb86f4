//! What the algorithms need from a float type, and the building blocks that they share.

use std::num::Wrapping;
use std::ops::{Add, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use super::Arithmetic;

/// An IEEE 754 binary float.
pub(super) trait Real:
    'static
    + Copy
    + PartialOrd
    + From<f32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The bit pattern. It wraps, so that overflow checks never add a branch.
    type Bits: Copy
        + PartialEq
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + BitXor<Output = Self::Bits>
        + Shl<usize, Output = Self::Bits>
        + Shr<usize, Output = Self::Bits>;

    const WIDTH: usize;
    const FRACTION_BITS: usize;
    const EXPONENT_BIAS: Self;
    const ZERO: Self;
    const ONE: Self;
    const EPSILON: Self;
    const MIN_POSITIVE: Self;
    const INFINITY: Self;
    const NAN: Self;
    const LN_2: Self;
    const LOG2_E: Self;
    const FRAC_1_SQRT_2: Self;
    const FRAC_2_PI: Self;
    /// `ln 2` as a sum whose first term is so short that its product with any exponent is exact.
    const LN_2_PARTS: [Self; 2];
    /// `1.5 * 2^FRACTION_BITS`. Adding it rounds a small number to an integer, and leaves that
    /// integer in the low bits of the sum, in two's complement.
    const ROUNDER: Self;

    fn bits(self) -> Self::Bits;
    fn with_bits(bits: Self::Bits) -> Self;
    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    /// `self * b + c`, rounded once if `A` is fused and twice if not.
    fn madd<A: Arithmetic>(self, b: Self, c: Self) -> Self;

    /// Unlike `min`, this keeps NaN and is one instruction on x86.
    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        if self > limit { limit } else { self }
    }

    /// Unlike `max`, this keeps NaN and is one instruction on x86.
    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        if self < limit { limit } else { self }
    }
}

macro_rules! impl_real {
    ($float:ident, $bits:ty, $ln_2_parts:expr) => {
        impl Real for $float {
            type Bits = Wrapping<$bits>;

            const WIDTH: usize = <$bits>::BITS as usize;
            const FRACTION_BITS: usize = $float::MANTISSA_DIGITS as usize - 1;
            const EXPONENT_BIAS: Self = ($float::MAX_EXP - 1) as Self;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const EPSILON: Self = $float::EPSILON;
            const MIN_POSITIVE: Self = $float::MIN_POSITIVE;
            const INFINITY: Self = $float::INFINITY;
            const NAN: Self = $float::NAN;
            const LN_2: Self = std::$float::consts::LN_2;
            const LOG2_E: Self = std::$float::consts::LOG2_E;
            const FRAC_1_SQRT_2: Self = std::$float::consts::FRAC_1_SQRT_2;
            const FRAC_2_PI: Self = std::$float::consts::FRAC_2_PI;
            const LN_2_PARTS: [Self; 2] = $ln_2_parts;
            const ROUNDER: Self = 1.5 / $float::EPSILON;

            #[inline(always)]
            fn bits(self) -> Self::Bits {
                Wrapping(self.to_bits())
            }
            #[inline(always)]
            fn with_bits(bits: Self::Bits) -> Self {
                $float::from_bits(bits.0)
            }
            #[inline(always)]
            fn abs(self) -> Self {
                $float::abs(self)
            }
            #[inline(always)]
            fn copysign(self, sign: Self) -> Self {
                $float::copysign(self, sign)
            }
            #[inline(always)]
            fn madd<A: Arithmetic>(self, b: Self, c: Self) -> Self {
                if A::FUSED { self.mul_add(b, c) } else { self * b + c }
            }
        }
    };
}

impl_real!(f32, u32, [0.69314575, 1.4286068e-6]);
impl_real!(f64, u64, [0.6931471805598903, 5.497923018708371e-14]);

/// The most terms for which plain Horner is no slower than pairing, measured on Zen 3 with AVX2.
const MAX_HORNER_TERMS: usize = 5;

/// Evaluates a polynomial of degree one or more, given its constant term first.
///
/// Long ones use Horner's rule in `x^2` over pairs of terms, which halves the dependency chain. The
/// constant term is always added last and alone, so only one rounding happens at its magnitude.
#[inline(always)]
pub(super) fn polynomial<A: Arithmetic, T: Real>(x: T, coefficients: &[T]) -> T {
    let degree = coefficients.len() - 1;
    let mut sum = coefficients[degree];
    let middle = &coefficients[1..degree];
    if coefficients.len() > MAX_HORNER_TERMS {
        let (pairs, unpaired) = middle.as_chunks::<2>();
        if let &[coefficient] = unpaired {
            sum = sum.madd::<A>(x, coefficient);
        }
        for &[low, high] in pairs.iter().rev() {
            sum = sum.madd::<A>(x * x, high.madd::<A>(x, low));
        }
    } else {
        for &coefficient in middle.iter().rev() {
            sum = sum.madd::<A>(x, coefficient);
        }
    }
    sum.madd::<A>(x, coefficients[0])
}
