//! The instructions of the two units, as traits, so that all code above them also runs on an emulation.
//!
//! Code that uses them must be `inline(always)`, with no closures, to be compiled with those instructions.

use crate::backend::cpu::simd::Level;

/// A register of 16 words, each an f32 or a pair of bfloat16.
///
/// # Safety
/// For each method, the machine must have the instructions, and the memory must be valid.
pub(super) trait Words: Copy {
    /// For the epilogue.
    type Level: Level;

    unsafe fn splat(word: u32) -> Self;
    unsafe fn load(from: *const u32) -> Self;
    /// The first `count` words, of 1 to 15. The others are zero.
    unsafe fn load_first(from: *const u32, count: usize) -> Self;
    unsafe fn store(self, to: *mut u32);
    /// `vcvtne2ps2bf16`: 32 floats in their order, each rounded to the nearest, or to the even. A subnormal
    /// becomes zero, and NaN stays.
    unsafe fn narrow(first: Self, second: Self) -> Self;
    /// As [`Words::narrow`], with a pair from each lane.
    unsafe fn narrow_across(low: Self, high: Self) -> Self;
    /// What rounding takes from each float.
    unsafe fn remainder(self) -> Self;
    /// The words of both in turn.
    unsafe fn zip(first: Self, second: Self) -> [Self; 2];
    /// Pairs of the low halves of both, and pairs of their high halves.
    unsafe fn swap_halves(first: Self, second: Self) -> [Self; 2];
    /// `vdpbf16ps`: adds to each float the dot product of two pairs. A subnormal sum becomes zero.
    unsafe fn add_dot(self, a: Self, b: Self) -> Self;
}

/// AMX's eight registers of 16 rows of 16 words.
///
/// # Safety
/// For each method, the thread's tiles must be configured so, and the memory must be valid. Strides are in words.
pub(super) trait Tiles {
    unsafe fn zero<const TILE: usize>(&mut self);
    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, stride: usize);
    unsafe fn store<const TILE: usize>(&mut self, to: *mut f32, stride: usize);
    /// `tdpbf16ps`: adds to the floats of `C` the product of a left and a right tile.
    unsafe fn add_product<const C: usize, const A: usize, const B: usize>(&mut self);
}
