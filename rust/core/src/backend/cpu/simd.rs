//! Vectors of f32 or f64, generic over a token that proves the instruction set.
#![allow(unsafe_code)]

use std::ops::{Add, Div, Mul, Neg, Sub};

use pulp::{MemMask, Simd};

use super::math::{Arithmetic, Math};
use crate::base::Element;

/// An instruction set, as a type. A value of it proves that the machine has the instructions.
pub(super) trait Level: Simd + Arithmetic {
    /// The vector registers that a tile may fill.
    const REGISTERS: usize;
    /// Whether a masked store is one quick instruction. That of AVX2 is microcode on AMD's CPUs.
    const MASKS_STORES: bool;

    /// # Safety
    /// The machine must have the instruction set.
    unsafe fn assume() -> Self;

    /// Compiles `body` with the instructions. It, and all that it calls, must be `inline(always)`.
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize(body)
    }
}

macro_rules! level {
    ($token:ty, registers: $registers:literal, fused: $fused:literal, masks: $masks:literal, $assume:expr) => {
        impl Arithmetic for $token {
            const FUSED: bool = $fused;
        }
        impl Level for $token {
            const REGISTERS: usize = $registers;
            const MASKS_STORES: bool = $masks;
            #[inline(always)]
            unsafe fn assume() -> Self {
                // SAFETY: the caller's contract.
                #[allow(unused_unsafe, reason = "the portable tokens need no proof")]
                unsafe {
                    $assume
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
level!(pulp::x86::V4, registers: 32, fused: true, masks: true, Self::new_unchecked());
#[cfg(target_arch = "x86_64")]
level!(pulp::x86::V3, registers: 16, fused: true, masks: false, Self::new_unchecked());
#[cfg(target_arch = "aarch64")]
level!(pulp::aarch64::Neon, registers: 32, fused: true, masks: false, Self::new_unchecked());
level!(pulp::Scalar128b, registers: 16, fused: false, masks: false, Self);
#[cfg(test)]
level!(pulp::Scalar512b, registers: 32, fused: false, masks: true, Self);

/// Evaluates the body with `$L` naming the [`Level`] of a [`super::Target`], which the machine has.
macro_rules! with_level {
    ($target:expr, $L:ident => $body:expr) => {
        match $target.isa() {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx512 => {
                type $L = pulp::x86::V4;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx2 => {
                type $L = pulp::x86::V3;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::backend::cpu::Isa::Neon => {
                type $L = pulp::aarch64::Neon;
                $body
            }
            #[cfg(test)]
            $crate::backend::cpu::Isa::Wide => {
                type $L = pulp::Scalar512b;
                $body
            }
            _ => {
                type $L = pulp::Scalar128b;
                $body
            }
        }
    };
}

/// Evaluates the body with `$T` naming the [`Real`] of a float dtype.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::base::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::base::DType::F64 => {
                type $T = f64;
                $body
            }
            $crate::base::DType::Bool | $crate::base::DType::I64 => {
                unreachable!("the type rule admits only floats")
            }
        }
    };
}

pub(super) use {with_level, with_real};

/// The token of a [`Level`] that [`with_level`] has named.
macro_rules! token {
    ($L:ty) => {
        // SAFETY: `with_level` names only the instruction set of a `Target`, which is checked.
        unsafe { <$L as $crate::backend::cpu::simd::Level>::assume() }
    };
}
pub(super) use token;

/// f32 or f64.
pub(super) trait Real:
    Element
    + Math
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    type Vector<L: Level>: Vector<Self, L>;

    fn from_f64(x: f64) -> Self;
    fn to_f64(self) -> f64;
    /// The float whose bits are this number, and the number back.
    fn carrying(number: u32) -> Self;
    fn carried(self) -> u32;
}

/// One register of `T`.
pub(super) trait Vector<T, L>:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// Which lanes a partial load or store touches.
    type Mask: Copy;

    fn splat(level: L, x: T) -> Self;
    /// The first `count` lanes: at least one, and not all.
    fn mask(level: L, count: usize) -> Self::Mask;
    /// # Safety
    /// The lanes of `mask`, or all lanes, must be readable. The others are zero.
    unsafe fn load(level: L, from: *const T, mask: Option<Self::Mask>) -> Self;
    /// # Safety
    /// The lanes of `mask`, or all lanes, must be writable.
    unsafe fn store(self, to: *mut T, mask: Option<Self::Mask>);
    /// `self * factor + addend`, rounded once where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// Zero where `relu_output <= 0`. A NaN in either passes.
    fn relu_backward(self, relu_output: Self) -> Self;
    /// [`Vector::relu_backward`], for which a subnormal ReLU output is not zero in any
    /// floating-point mode.
    fn relu_backward_by_bits(self, relu_output: Self) -> Self;
    /// Zero where it is negative. NaN stays.
    fn relu(self) -> Self;
    /// The larger of each pair. With a NaN, it is either.
    fn max(self, other: Self) -> Self;
    /// For each lane, the first of a pair if this is NaN or above `best`, and else the second. The
    /// pairs may hold any bits.
    fn if_beats(self, best: Self, pair: [Self; 2]) -> Self;
    /// For each lane, the first of a pair if this is below `other`, and else the second.
    fn if_below(self, other: Self, pair: [Self; 2]) -> Self;
    fn if_at_most(self, other: Self, pair: [Self; 2]) -> Self;
    fn if_equal(self, other: Self, pair: [Self; 2]) -> Self;
    fn abs(self) -> Self;
    /// A function of [`Math`] on each lane, which the compiler turns back into vector instructions.
    fn each(self, function: impl Fn(T) -> T) -> Self;
    fn sum(self) -> T;
    /// The largest lane. With a NaN, it is any.
    fn largest(self) -> T;
}

/// Starts to load a line into the L2 cache. Any address will do.
#[inline(always)]
pub(super) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

/// Stores the first `bytes` bytes of a register, from 4 to under 32, as two pieces that may overlap.
///
/// # Safety
/// They must be writable, and the register must have as many.
#[inline(always)]
unsafe fn store_first<V>(register: V, to: *mut u8, bytes: usize) {
    let from = (&raw const register).cast::<u8>();
    macro_rules! in_pieces_of {
        ($piece:literal) => {
            // SAFETY: the caller's contract.
            unsafe {
                from.copy_to_nonoverlapping(to, $piece);
                from.add(bytes - $piece).copy_to_nonoverlapping(to.add(bytes - $piece), $piece);
            }
        };
    }
    match bytes {
        16.. if size_of::<V>() > 16 => in_pieces_of!(16),
        8.. => in_pieces_of!(8),
        _ => in_pieces_of!(4),
    }
}

macro_rules! operator {
    ($Vector:ident, $Trait:ident, $method:ident, $simd:ident) => {
        impl<L: Level> $Trait for $Vector<L> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$simd(self.1, other.1))
            }
        }
    };
}

macro_rules! real {
    ($T:ty, $Vector:ident, $register:ident, $mask:ident, $splat:ident, $between:ident,
     $load:ident, $store:ident, $add:ident, $sub:ident, $mul:ident, $div:ident, $mul_add:ident,
     $sqrt:ident, $at_most:ident, $select:ident, $sum:ident, $max:ident, $largest:ident, $equal:ident, $above:ident,
     $above_as_signed:ident, $equal_as_bits:ident, $splat_signed:ident, $abs:ident) => {
        impl Real for $T {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            type Vector<L: Level> = $Vector<L>;
            #[inline(always)]
            fn from_f64(x: f64) -> Self {
                x as Self
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn carrying(number: u32) -> Self {
                Self::from_bits(number.into())
            }
            #[inline(always)]
            fn carried(self) -> u32 {
                self.to_bits() as _
            }
        }

        #[derive(Clone, Copy)]
        pub(super) struct $Vector<L: Level>(L, L::$register);

        operator!($Vector, Add, add, $add);
        operator!($Vector, Sub, sub, $sub);
        operator!($Vector, Mul, mul, $mul);
        operator!($Vector, Div, div, $div);

        impl<L: Level> Vector<$T, L> for $Vector<L> {
            const LANES: usize = size_of::<L::$register>() / size_of::<$T>();
            type Mask = (L::$mask, usize);

            #[inline(always)]
            fn splat(level: L, x: $T) -> Self {
                Self(level, level.$splat(x))
            }
            #[inline(always)]
            fn mask(level: L, count: usize) -> Self::Mask {
                (level.$between(0, count as _).mask(), count)
            }
            #[inline(always)]
            unsafe fn load(level: L, from: *const $T, mask: Option<Self::Mask>) -> Self {
                // SAFETY: the caller's contract. A bare mask makes pulp use the native instruction.
                Self(level, unsafe {
                    match mask {
                        Some((mask, _)) => level.$load(MemMask::new(mask), from),
                        None => from.cast::<L::$register>().read_unaligned(),
                    }
                })
            }
            #[inline(always)]
            unsafe fn store(self, to: *mut $T, mask: Option<Self::Mask>) {
                // SAFETY: the caller's contract.
                unsafe {
                    match mask {
                        Some((mask, _)) if L::MASKS_STORES => {
                            self.0.$store(MemMask::new(mask), to, self.1)
                        }
                        Some((_, count)) => store_first(self.1, to.cast(), count * size_of::<$T>()),
                        None => to.cast::<L::$register>().write_unaligned(self.1),
                    }
                }
            }
            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                match L::FUSED {
                    true => Self(self.0, self.0.$mul_add(self.1, factor.1, addend.1)),
                    false => self * factor + addend,
                }
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                Self(self.0, self.0.$sqrt(self.1))
            }
            #[inline(always)]
            fn relu_backward(self, relu_output: Self) -> Self {
                let zero = self.0.$splat(0.0);
                Self(self.0, self.0.$select(self.0.$at_most(relu_output.1, zero), zero, self.1))
            }
            #[inline(always)]
            fn relu_backward_by_bits(self, relu_output: Self) -> Self {
                use bytemuck::cast;
                let (level, zero) = (self.0, self.0.$splat(0.0));
                // As signed integers, the floats from -0 to -inf are the lowest, and NaNs follow.
                let nans = level.$splat_signed(<$T>::NEG_INFINITY.to_bits().cast_signed() + 1);
                let open =
                    level.$select(level.$above_as_signed(nans, cast(relu_output.1)), zero, self.1);
                Self(
                    level,
                    level.$select(
                        level.$equal_as_bits(cast(relu_output.1), cast(zero)),
                        zero,
                        open,
                    ),
                )
            }
            #[inline(always)]
            fn relu(self) -> Self {
                self.relu_backward(self)
            }
            #[inline(always)]
            fn sum(self) -> $T {
                self.0.$sum(self.1)
            }
            #[inline(always)]
            fn max(self, other: Self) -> Self {
                Self(self.0, self.0.$max(self.1, other.1))
            }
            #[inline(always)]
            fn if_beats(self, best: Self, [yes, no]: [Self; 2]) -> Self {
                let level = self.0;
                let chosen = level.$select(level.$above(self.1, best.1), yes.1, no.1);
                Self(level, level.$select(level.$equal(self.1, self.1), chosen, yes.1))
            }
            #[inline(always)]
            fn if_below(self, other: Self, [yes, no]: [Self; 2]) -> Self {
                Self(self.0, self.0.$select(self.0.$above(other.1, self.1), yes.1, no.1))
            }
            #[inline(always)]
            fn if_at_most(self, other: Self, [yes, no]: [Self; 2]) -> Self {
                Self(self.0, self.0.$select(self.0.$at_most(self.1, other.1), yes.1, no.1))
            }
            #[inline(always)]
            fn if_equal(self, other: Self, [yes, no]: [Self; 2]) -> Self {
                Self(self.0, self.0.$select(self.0.$equal(self.1, other.1), yes.1, no.1))
            }
            #[inline(always)]
            fn abs(self) -> Self {
                Self(self.0, self.0.$abs(self.1))
            }
            #[inline(always)]
            fn each(mut self, function: impl Fn($T) -> $T) -> Self {
                for lane in bytemuck::cast_slice_mut::<_, $T>(std::slice::from_mut(&mut self.1)) {
                    *lane = function(*lane);
                }
                self
            }
            #[inline(always)]
            fn largest(self) -> $T {
                self.0.$largest(self.1)
            }
        }
    };
}

#[rustfmt::skip]
real!(f32, Singles, f32s, m32s, splat_f32s, mask_between_m32s, mask_load_ptr_f32s,
    mask_store_ptr_f32s, add_f32s, sub_f32s, mul_f32s, div_f32s, mul_add_f32s, sqrt_f32s,
    less_than_or_equal_f32s, select_f32s, reduce_sum_f32s, max_f32s, reduce_max_f32s,
    equal_f32s, greater_than_f32s, greater_than_i32s, equal_u32s, splat_i32s, abs_f32s);
#[rustfmt::skip]
real!(f64, Doubles, f64s, m64s, splat_f64s, mask_between_m64s, mask_load_ptr_f64s,
    mask_store_ptr_f64s, add_f64s, sub_f64s, mul_f64s, div_f64s, mul_add_f64s, sqrt_f64s,
    less_than_or_equal_f64s, select_f64s, reduce_sum_f64s, max_f64s, reduce_max_f64s,
    equal_f64s, greater_than_f64s, greater_than_i64s, equal_u64s, splat_i64s, abs_f64s);
