//! Elementary functions written so that a plain slice loop over them auto-vectorises.
//!
//! Every function is scalar, always inlined, and free of calls, tables and float-to-integer casts.
//! Each `if` chooses between values that are already computed, so it compiles to a blend.
//!
//! Each algorithm is written once for both float types; only the constants differ. The polynomials
//! are Remez fits that minimise the relative error of the final result, but for the arctangent's,
//! which is a Chebyshev fit.
//!
//! Error bounds are in units in the last place (ulp) of the exact result, subnormal results
//! included, and hold with and without fused multiply-add. They are measured, not proved: on every
//! `f32` in the binades where the error peaks, and on ten million `f64` samples against extended
//! precision. Special values behave as in C.

mod atan;
mod erf;
mod exp;
mod log;
mod real;
#[cfg(test)]
mod tests;
mod trig;

/// How the target instruction set evaluates `a * b + c`.
pub trait Arithmetic {
    /// Whether to use `mul_add`. Set it only where the hardware has the instruction: elsewhere
    /// `mul_add` is a slow library call.
    const FUSED: bool;
}

/// Vectorisable elementary functions of a float.
pub trait Math: Copy {
    /// The largest magnitude at which [`vsin`](Self::vsin) and [`vcos`](Self::vcos) meet their
    /// bound. Their results for larger finite inputs are meaningless.
    const TRIG_LIMIT: Self;

    /// `e^x`.
    fn vexp<A: Arithmetic>(self) -> Self;
    /// `2^x`, which is exact for whole numbers.
    fn vexp2<A: Arithmetic>(self) -> Self;
    /// `e^x - 1`, accurate near zero.
    fn vexpm1<A: Arithmetic>(self) -> Self;
    /// The natural logarithm.
    fn vlog<A: Arithmetic>(self) -> Self;
    /// The logarithm to base 2.
    fn vlog2<A: Arithmetic>(self) -> Self;
    /// The logarithm to base 10.
    fn vlog10<A: Arithmetic>(self) -> Self;
    /// `log(1 + x)`, accurate near zero.
    fn vlog1p<A: Arithmetic>(self) -> Self;
    /// The hyperbolic tangent.
    fn vtanh<A: Arithmetic>(self) -> Self;
    /// `1 / (1 + e^-x)`, relatively accurate down to subnormal results.
    fn vsigmoid<A: Arithmetic>(self) -> Self;
    /// The error function.
    fn verf<A: Arithmetic>(self) -> Self;
    /// The sine, for `|x| <= TRIG_LIMIT`. Infinities give NaN.
    fn vsin<A: Arithmetic>(self) -> Self;
    /// The cosine, for `|x| <= TRIG_LIMIT`. Infinities give NaN.
    fn vcos<A: Arithmetic>(self) -> Self;
    /// The angle of the point `(x, self)`.
    fn vatan2<A: Arithmetic>(self, x: Self) -> Self;
}

macro_rules! impl_math {
    ($float:ty, $trig_limit:expr) => {
        impl Math for $float {
            const TRIG_LIMIT: Self = $trig_limit;

            #[inline(always)]
            fn vexp<A: Arithmetic>(self) -> Self {
                exp::exp::<A, _>(self)
            }
            #[inline(always)]
            fn vexp2<A: Arithmetic>(self) -> Self {
                exp::exp2::<A, _>(self)
            }
            #[inline(always)]
            fn vexpm1<A: Arithmetic>(self) -> Self {
                exp::expm1::<A, _>(self)
            }
            #[inline(always)]
            fn vlog<A: Arithmetic>(self) -> Self {
                log::log::<A, _>(self)
            }
            #[inline(always)]
            fn vlog2<A: Arithmetic>(self) -> Self {
                log::log2::<A, _>(self)
            }
            #[inline(always)]
            fn vlog10<A: Arithmetic>(self) -> Self {
                log::log10::<A, _>(self)
            }
            #[inline(always)]
            fn vlog1p<A: Arithmetic>(self) -> Self {
                log::log1p::<A, _>(self)
            }
            #[inline(always)]
            fn vtanh<A: Arithmetic>(self) -> Self {
                exp::tanh::<A, _>(self)
            }
            #[inline(always)]
            fn vsigmoid<A: Arithmetic>(self) -> Self {
                exp::sigmoid::<A, _>(self)
            }
            #[inline(always)]
            fn verf<A: Arithmetic>(self) -> Self {
                erf::erf::<A, _>(self)
            }
            #[inline(always)]
            fn vsin<A: Arithmetic>(self) -> Self {
                trig::sin::<A, _>(self)
            }
            #[inline(always)]
            fn vcos<A: Arithmetic>(self) -> Self {
                trig::cos::<A, _>(self)
            }
            #[inline(always)]
            fn vatan2<A: Arithmetic>(self, x: Self) -> Self {
                atan::atan2::<A, _>(self, x)
            }
        }
    };
}

impl_math!(f32, 1e4);
impl_math!(f64, 1e6);
