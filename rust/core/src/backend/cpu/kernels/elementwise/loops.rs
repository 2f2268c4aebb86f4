//! One loop over a block for each elementwise op that is not plain float arithmetic, which the
//! compiler vectorises for each instruction set.
#![allow(unsafe_code)]

use crate::backend::cpu::Target;
use crate::backend::cpu::math::Math;
use crate::backend::cpu::simd::{Level, with_level};
use crate::base::{DType, Element, with_element};
use crate::ir::Map;

/// Computes `len` elements of a result from as many of each operand.
///
/// # Safety
/// All must be valid for `len` elements of their dtype, and the result may overlap no operand.
pub(super) type Loop = unsafe fn(result: *mut u8, operands: [*mut u8; 3], len: usize);

/// A [`Loop`] of the body. One that is right only for usual operands names the others after `unless`,
/// and those are then computed again, one by one.
///
/// The loop has no bounds checks, with which the compiler would leave its last vectors, up to 128
/// elements of every block, to a scalar loop.
macro_rules! define {
    ($L:ty, |$($x:ident: $X:ty),+| -> $R:ty $body:block) => {
        define!($L, |$($x: $X),+| -> $R $body unless { false } then $body)
    };
    ($L:ty, |$($x:ident: $X:ty),+| -> $R:ty $body:block unless $is_rare:block then $exact:block) => {
        |result, operands, len| {
            // SAFETY: `select` names only a level that the machine has.
            let level = unsafe { <$L>::assume() };
            level.enter(#[inline(always)] move || {
                let (result, [$($x,)+ ..], len) = (result.cast::<$R>(), operands, len);
                let mut has_rare = false;
                for i in 0..len {
                    // SAFETY: the contract of `Loop`.
                    let ($($x,)+) = unsafe { ($($x.cast::<$X>().add(i).read(),)+) };
                    let value: $R = $body;
                    has_rare |= $is_rare;
                    // SAFETY: the contract of `Loop`.
                    unsafe { result.add(i).write(value) };
                }
                for i in 0..if has_rare { len } else { 0 } {
                    // SAFETY: the contract of `Loop`.
                    let ($($x,)+) = unsafe { ($($x.cast::<$X>().add(i).read(),)+) };
                    let is_rare: bool = $is_rare;
                    if is_rare {
                        let value: $R = $exact;
                        // SAFETY: the contract of `Loop`.
                        unsafe { result.add(i).write(value) };
                    }
                }
            });
        }
    };
}

/// `where`, on the bits of its operands: with an `if`, the compiler picks an address and loads from
/// it, one element at a time.
fn choices<L: Level>(size: usize) -> Loop {
    macro_rules! blend {
        ($T:ty) => {
            define!(L, |c: u8, a: $T, b: $T| -> $T {
                b ^ (a ^ b) & <$T>::from(c.min(1)).wrapping_neg()
            })
        };
    }
    match size {
        1 => blend!(u8),
        4 => blend!(u32),
        _ => blend!(u64),
    }
}

/// The ops that are written alike for every dtype.
macro_rules! common {
    ($L:ty, $T:ty, $map:expr, $canonical:expr) => {
        match $map {
            Map::Eq => define!($L, |a: $T, b: $T| -> u8 { ($canonical(a) == $canonical(b)).into() }),
            Map::Ne => define!($L, |a: $T, b: $T| -> u8 { ($canonical(a) != $canonical(b)).into() }),
            Map::Lt => define!($L, |a: $T, b: $T| -> u8 { ($canonical(a) < $canonical(b)).into() }),
            Map::Le => define!($L, |a: $T, b: $T| -> u8 { ($canonical(a) <= $canonical(b)).into() }),
            Map::Where => choices::<$L>(size_of::<$T>()),
            Map::Cast(to) => {
                with_element!(to, R => define!($L, |x: $T| -> R { R::from_scalar(x.to_scalar()) }))
            }
            other => unreachable!("the shape rule of {other:?} refuses this dtype"),
        }
    };
}

macro_rules! floats {
    ($name:ident, $T:ty) => {
        fn $name<L: Level>(map: Map) -> Loop {
            type T = $T;
            /// `a % b`, if the quotient is below `1 / EPSILON` and `mul_add` is one instruction.
            #[inline(always)]
            fn quick_rest<L: Level>(a: T, b: T) -> T {
                let (top, bottom) = (a.abs(), b.abs());
                let rest = if L::FUSED { (-(top / bottom).floor()).mul_add(bottom, top) } else { a };
                // The quotient may have been rounded up to a whole number.
                if rest < 0.0 { rest + bottom } else { rest }.copysign(a)
            }
            #[inline(always)]
            fn has_quick_rest<L: Level>(a: T, b: T) -> bool {
                L::FUSED & (a.abs() * T::EPSILON < b.abs()) & (b.abs() < T::INFINITY)
            }
            /// Gives `a % b` the sign of the divisor, as in Python.
            #[inline(always)]
            fn remainder(rest: T, b: T) -> T {
                if (rest != 0.0) & ((rest < 0.0) != (b < 0.0)) { rest + b } else { rest }
            }
            #[inline(always)]
            fn quotient(a: T, b: T, rest: T) -> T {
                let exact = ((a - remainder(rest, b)) / b).round_ties_even();
                if exact.is_nan() | b.is_infinite() { (a / b).floor() } else { exact }
            }
            match map {
                Map::Floor => define!(L, |x: T| -> T { x.floor() }),
                Map::Ceil => define!(L, |x: T| -> T { x.ceil() }),
                Map::Trunc => define!(L, |x: T| -> T { x.trunc() }),
                Map::Round => define!(L, |x: T| -> T { x.round_ties_even() }),
                Map::Remainder => define!(L, |a: T, b: T| -> T { remainder(quick_rest::<L>(a, b), b) }
                    unless { !has_quick_rest::<L>(a, b) } then { remainder(a % b, b) }),
                Map::FloorDiv => define!(L, |a: T, b: T| -> T { quotient(a, b, quick_rest::<L>(a, b)) }
                    unless { !has_quick_rest::<L>(a, b) } then { quotient(a, b, a % b) }),
                Map::Exp => define!(L, |x: T| -> T { x.vexp::<L>() }),
                Map::Exp2 => define!(L, |x: T| -> T { x.vexp2::<L>() }),
                Map::Expm1 => define!(L, |x: T| -> T { x.vexpm1::<L>() }),
                Map::Log => define!(L, |x: T| -> T { x.vlog::<L>() }),
                Map::Log2 => define!(L, |x: T| -> T { x.vlog2::<L>() }),
                Map::Log10 => define!(L, |x: T| -> T { x.vlog10::<L>() }),
                Map::NanToNum => define!(L, |x: T| -> T {
                    let raised = if x < T::MIN { T::MIN } else { x };
                    let bounded = if raised > T::MAX { T::MAX } else { raised };
                    if x.is_nan() { 0.0 } else { bounded }
                }),
                Map::Log1p => define!(L, |x: T| -> T { x.vlog1p::<L>() }),
                Map::Sin => define!(L, |x: T| -> T { x.vsin::<L>() }
                    unless { x.abs() > T::TRIG_LIMIT } then { x.sin() }),
                Map::Cos => define!(L, |x: T| -> T { x.vcos::<L>() }
                    unless { x.abs() > T::TRIG_LIMIT } then { x.cos() }),
                Map::Atan2 => define!(L, |y: T, x: T| -> T { y.vatan2::<L>(x) }),
                Map::Tanh => define!(L, |x: T| -> T { x.vtanh::<L>() }),
                Map::Sigmoid => define!(L, |x: T| -> T { x.vsigmoid::<L>() }),
                Map::Erf => define!(L, |x: T| -> T { x.verf::<L>() }),
                Map::Pow if T::DTYPE == DType::F32 && L::FUSED => single_powers::<L>,
                Map::Pow => define!(L, |a: T, b: T| -> T { a.powf(b) }),
                _ => common!(L, T, map, std::convert::identity),
            }
        }
    };
}

floats!(singles, f32);
floats!(doubles, f64);

/// `exp(b log |a|)` in double precision, which leaves a single only its own rounding. As one loop,
/// it would be too long for the CPU to overlap one turn with the next.
///
/// # Safety
/// As for a [`Loop`], on a machine that has the level.
unsafe fn single_powers<L: Level>(result: *mut u8, [a, b, _]: [*mut u8; 3], len: usize) {
    const RUN: usize = 256;
    // The compiler leaves a logarithm scalar if it can see that its operand is a widened single.
    let widened: Loop = define!(L, |a: f32| -> f64 { a.abs().into() });
    let logs: Loop = std::hint::black_box(doubles::<L>(Map::Log));
    let sizes: Loop =
        define!(L, |log: f64, b: f32| -> f32 { (log * f64::from(b)).vexp::<L>() as f32 });
    let signed: Loop = define!(L, |a: f32, b: f32, size: f32| -> f32 {
        let is_odd = (b.floor() == b) & ((b * 0.5).floor() != b * 0.5);
        f32::from_bits(size.to_bits() | a.to_bits() & u32::from(is_odd) << 31)
    } unless {
        // The size is NaN for 0 ** 0, 1 ** inf and the like.
        size.is_nan() | ((a < 0.0) & (b.floor() != b))
    } then {
        a.powf(b)
    });
    let mut arrays = [[0f64; RUN]; 2];
    let [one, other] = arrays.each_mut().map(|array| array.as_mut_ptr().cast());
    for first in (0..len).step_by(RUN) {
        let [result, a, b] =
            [result, a, b].map(|start| start.wrapping_add(first * size_of::<f32>()));
        let len = RUN.min(len - first);
        // SAFETY: the caller's contract, and both arrays have room for a run.
        unsafe {
            widened(one, [a; 3], len);
            logs(other, [one; 3], len);
            sizes(one, [other, b, b], len);
            signed(result, [a, b, one], len);
        }
    }
}

/// Wraps on overflow. A negative power rounds toward zero, as in PyTorch.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut power, mut exponent) = (1i64, exponent.unsigned_abs());
    while exponent > 0 {
        power = power.wrapping_mul(if exponent % 2 == 1 { base } else { 1 });
        (base, exponent) = (base.wrapping_mul(base), exponent / 2);
    }
    power
}

/// The quotient rounded down, and the remainder. A divisor of zero has been refused elsewhere.
#[inline(always)]
fn divide(a: i64, b: i64) -> [i64; 2] {
    let (quotient, rest) = (a.checked_div(b).unwrap_or(a), a.checked_rem(b).unwrap_or(0));
    let back = -i64::from((rest != 0) & (rest ^ b < 0));
    [quotient + back, rest + (b & back)]
}

/// Whether [`divide_as_doubles`] is exact.
#[inline(always)]
fn fit_doubles(a: i64, b: i64) -> bool {
    ((a.wrapping_add(1 << 50) | b.wrapping_add(1 << 50)).cast_unsigned() >> 51 == 0) & (b != 0)
}

/// [`divide`] in vectors, which have no division of integers.
#[inline(always)]
fn divide_as_doubles(a: i64, b: i64) -> [i64; 2] {
    /// Added to a small whole number, it leaves that in the low bits. AVX2 has no conversion.
    const ROUNDER: f64 = 1.5 / f64::EPSILON;
    let a = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(a)) - ROUNDER;
    let b = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(b)) - ROUNDER;
    let quotient = (a / b).floor();
    let rest = a - quotient * b;
    [
        (quotient + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed(),
        (rest + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed(),
    ]
}

fn integers<L: Level>(map: Map) -> Loop {
    match map {
        Map::Neg => define!(L, |x: i64| -> i64 { x.wrapping_neg() }),
        Map::Abs => define!(L, |x: i64| -> i64 { x.wrapping_abs() }),
        Map::Sign => define!(L, |x: i64| -> i64 { x.signum() }),
        Map::Floor | Map::Ceil | Map::Trunc | Map::Round => define!(L, |x: i64| -> i64 { x }),
        Map::FloorDiv => define!(L, |a: i64, b: i64| -> i64 { divide_as_doubles(a, b)[0] }
            unless { !fit_doubles(a, b) } then { divide(a, b)[0] }),
        Map::Remainder => define!(L, |a: i64, b: i64| -> i64 { divide_as_doubles(a, b)[1] }
            unless { !fit_doubles(a, b) } then { divide(a, b)[1] }),
        Map::Relu => define!(L, |x: i64| -> i64 { x.max(0) }),
        Map::Not => define!(L, |x: i64| -> i64 { !x }),
        Map::Add => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_add(b) }),
        Map::Sub => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_sub(b) }),
        Map::Mul => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_mul(b) }),
        Map::Pow => define!(L, |a: i64, b: i64| -> i64 { integer_power(a, b) }),
        Map::Maximum | Map::ClampMin => define!(L, |a: i64, b: i64| -> i64 { a.max(b) }),
        Map::Minimum | Map::ClampMax => define!(L, |a: i64, b: i64| -> i64 { a.min(b) }),
        Map::And => define!(L, |a: i64, b: i64| -> i64 { a & b }),
        Map::Or => define!(L, |a: i64, b: i64| -> i64 { a | b }),
        Map::Xor => define!(L, |a: i64, b: i64| -> i64 { a ^ b }),
        _ => common!(L, i64, map, std::convert::identity),
    }
}

fn bools<L: Level>(map: Map) -> Loop {
    #[inline(always)]
    fn bit(byte: u8) -> u8 {
        byte.min(1)
    }
    match map {
        Map::Not => define!(L, |x: u8| -> u8 { 1 - bit(x) }),
        Map::And | Map::Mul | Map::Minimum | Map::ClampMax => {
            define!(L, |a: u8, b: u8| -> u8 { bit(a) & bit(b) })
        }
        Map::Or | Map::Add | Map::Maximum | Map::ClampMin => {
            define!(L, |a: u8, b: u8| -> u8 { bit(a | b) })
        }
        Map::Xor => bools::<L>(Map::Ne),
        _ => common!(L, u8, map, bit),
    }
}

/// The loop for an op on operands of `dtype`.
pub(super) fn select(map: Map, dtype: DType, target: Target) -> Loop {
    with_level!(target, L => match dtype {
        DType::F32 => singles::<L>(map),
        DType::F64 => doubles::<L>(map),
        DType::I64 => integers::<L>(map),
        DType::Bool => bools::<L>(map),
    })
}
