//! One loop over a block for each elementwise op that is not plain float arithmetic, which the
//! compiler vectorises for each instruction set.
#![allow(unsafe_code)]

use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::backend::cpu::Target;
use crate::backend::cpu::math::Math;
use crate::backend::cpu::simd::{Level, with_level};
use crate::ops::Map;
use crate::tensor::{DType, Element, with_element};

/// Computes `len` elements of a result from as many of each operand.
///
/// # Safety
/// All must be valid for `len` elements of their dtype, and the result may overlap no operand.
pub(super) type Loop = unsafe fn(result: *mut u8, operands: [*mut u8; 3], len: usize);

macro_rules! define {
    ($L:ty, |$($x:ident: $X:ty),+| -> $R:ty $body:block $(then |$y:ident| $fix:block)?) => {
        |result, operands, len| {
            let [$($x,)+ ..] = operands;
            // SAFETY: the contract of `Loop`, and `select` names only a level that the machine has.
            let (level, result, $($x),+) = unsafe {
                (<$L>::assume(), from_raw_parts_mut(result.cast::<$R>(), len),
                 $(from_raw_parts($x.cast::<$X>(), len)),+)
            };
            level.enter(#[inline(always)] || {
                for i in 0..len {
                    $(let $x = $x[i];)+
                    result[i] = $body;
                }
                $(let $y = result; $fix)?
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
            /// Has the sign of the divisor, as in Python.
            fn remainder(a: T, b: T) -> T {
                let rest = a % b;
                if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
            }
            macro_rules! periodic {
                ($fast:ident, $exact:ident) => {
                    define!(L, |x: T| -> T { x.$fast::<L>() } then |result| {
                        let is_far = |x: T| x.abs() > T::TRIG_LIMIT;
                        if x.iter().fold(false, |any, &x| any | is_far(x)) {
                            for (y, &x) in result.iter_mut().zip(x).filter(|pair| is_far(*pair.1)) {
                                *y = x.$exact();
                            }
                        }
                    })
                };
            }
            match map {
                Map::Abs => define!(L, |x: T| -> T { x.abs() }),
                Map::Sign => define!(L, |x: T| -> T { T::from(x > 0.0) - T::from(x < 0.0) }),
                Map::Floor => define!(L, |x: T| -> T { x.floor() }),
                Map::Round => define!(L, |x: T| -> T { x.round_ties_even() }),
                Map::Remainder => define!(L, |a: T, b: T| -> T { remainder(a, b) }),
                Map::FloorDiv => define!(L, |a: T, b: T| -> T {
                    let exact = ((a - remainder(a, b)) / b).round();
                    if exact.is_nan() || b.is_infinite() { (a / b).floor() } else { exact }
                }),
                Map::Exp => define!(L, |x: T| -> T { x.vexp::<L>() }),
                Map::Expm1 => define!(L, |x: T| -> T { x.vexpm1::<L>() }),
                Map::Log => define!(L, |x: T| -> T { x.vlog::<L>() }),
                Map::Log1p => define!(L, |x: T| -> T { x.vlog1p::<L>() }),
                Map::Sin => periodic!(vsin, sin),
                Map::Cos => periodic!(vcos, cos),
                Map::Tanh => define!(L, |x: T| -> T { x.vtanh::<L>() }),
                Map::Sigmoid => define!(L, |x: T| -> T { x.vsigmoid::<L>() }),
                Map::Erf => define!(L, |x: T| -> T { x.verf::<L>() }),
                Map::Pow => define!(L, |a: T, b: T| -> T { a.powf(b) }),
                Map::Maximum => define!(L, |a: T, b: T| -> T { if (a > b) | a.is_nan() { a } else { b } }),
                Map::Minimum => define!(L, |a: T, b: T| -> T { if (a < b) | a.is_nan() { a } else { b } }),
                _ => common!(L, T, map, std::convert::identity),
            }
        }
    };
}

floats!(singles, f32);
floats!(doubles, f64);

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
fn divide(a: i64, b: i64) -> [i64; 2] {
    let (quotient, rest) = (a.checked_div(b).unwrap_or(a), a.checked_rem(b).unwrap_or(0));
    if rest != 0 && (rest < 0) != (b < 0) { [quotient - 1, rest + b] } else { [quotient, rest] }
}

fn integers<L: Level>(map: Map) -> Loop {
    match map {
        Map::Neg => define!(L, |x: i64| -> i64 { x.wrapping_neg() }),
        Map::Abs => define!(L, |x: i64| -> i64 { x.wrapping_abs() }),
        Map::Sign => define!(L, |x: i64| -> i64 { x.signum() }),
        Map::Floor | Map::Round => define!(L, |x: i64| -> i64 { x }),
        Map::FloorDiv => define!(L, |a: i64, b: i64| -> i64 { divide(a, b)[0] }),
        Map::Remainder => define!(L, |a: i64, b: i64| -> i64 { divide(a, b)[1] }),
        Map::Relu => define!(L, |x: i64| -> i64 { x.max(0) }),
        Map::Not => define!(L, |x: i64| -> i64 { !x }),
        Map::Add => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_add(b) }),
        Map::Sub => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_sub(b) }),
        Map::Mul => define!(L, |a: i64, b: i64| -> i64 { a.wrapping_mul(b) }),
        Map::Pow => define!(L, |a: i64, b: i64| -> i64 { integer_power(a, b) }),
        Map::Maximum => define!(L, |a: i64, b: i64| -> i64 { a.max(b) }),
        Map::Minimum => define!(L, |a: i64, b: i64| -> i64 { a.min(b) }),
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
        Map::And | Map::Mul | Map::Minimum => define!(L, |a: u8, b: u8| -> u8 { bit(a) & bit(b) }),
        Map::Or | Map::Add | Map::Maximum => define!(L, |a: u8, b: u8| -> u8 { bit(a | b) }),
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
