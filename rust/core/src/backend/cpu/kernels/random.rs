//! Threefry-2x32 with 20 rounds (Salmon et al., 2011): a counter in, 64 random bits out.
//!
//! The key is the seed. Each counter gives two f32, or one f64 or integer.
#![allow(unsafe_code)]

use std::hint::black_box;

use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, token, with_level};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{DType, Result};
use crate::ir::{Integers, Random};

/// The counters that are worked on side by side.
const RUN: usize = 32;

/// For several counters, as their low and their high halves. Each round waits for the one before, so it
/// takes a few vectors of counters to keep a core busy.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the halves in registers")]
pub(super) fn threefry<const N: usize>(key: u64, [mut x, mut y]: [[u32; N]; 2]) -> [[u32; N]; 2] {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    macro_rules! rounds {
        ($group:literal: $($rotation:literal)*) => {
            $(for i in 0..N {
                x[i] = x[i].wrapping_add(y[i]);
                y[i] = y[i].rotate_left($rotation) ^ x[i];
            })*
            for i in 0..N {
                x[i] = x[i].wrapping_add(keys[$group % 3]);
                y[i] = y[i].wrapping_add(keys[($group + 1) % 3].wrapping_add($group));
            }
        };
    }
    rounds!(0:);
    rounds!(1: 13 15 26 6);
    rounds!(2: 17 29 16 24);
    rounds!(3: 13 15 26 6);
    rounds!(4: 17 29 16 24);
    rounds!(5: 13 15 26 6);
    [x, y]
}

/// The halves of `start + offset`. Counting in halves keeps every lane of a vector 32 bits wide.
#[inline(always)]
fn counter(start: u64, offset: u32) -> [u32; 2] {
    let low = (start as u32).wrapping_add(offset);
    [low, ((start >> 32) as u32).wrapping_add(u32::from(low < offset))]
}

#[inline(always)]
pub(super) fn single(bits: u32) -> f32 {
    (bits >> 8).cast_signed() as f32 / (1 << 24) as f32
}

#[inline(always)]
pub(super) fn double([low, high]: [u32; 2]) -> f64 {
    let (low, high) = (f64::from((low >> 6).cast_signed()), f64::from((high >> 5).cast_signed()));
    (high * f64::from(1 << 26) + low) / (1u64 << 53) as f64
}

/// `x % divisor` for `x < 2^63`, by Barrett's reduction: a product takes the place of the division.
#[inline(always)]
fn modulo(x: u64, divisor: u64, reciprocal: u64) -> u64 {
    let rest = x - ((u128::from(x) * u128::from(reciprocal)) >> 64) as u64 * divisor;
    rest.min(rest.wrapping_sub(divisor))
}

/// Turns draws of 63 bits into a permutation of their positions: Fisher and Yates, inside out.
fn shuffle(draws: &mut [u64]) {
    for i in 0..draws.len() {
        let other = ((u128::from(draws[i]) * (i as u128 + 1)) >> 63) as usize;
        draws[i] = draws[other];
        draws[other] = i as u64;
    }
}

struct Draws<L> {
    integers: Integers,
    level: L,
    dtype: DType,
    len: usize,
    /// Over the counters that give 8 whole bytes.
    tasks: Cuts,
}

pub(super) fn select(op: &Random, request: &mut Request) -> Box<dyn Kernel> {
    request.require_row_major(0);
    let (dtype, len) = (request.outputs[0].dtype, request.output().numel());
    let whole = len * dtype.size() / 8;
    let tasks = request.target.cuts(whole, RUN, 5 * whole);
    with_level!(request.target, L => Box::new(Draws { integers: op.integers, level: token!(L), dtype, len, tasks }))
}

impl<L: Level> Kernel for Draws<L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (&[.., result, _], len) = (operands, self.len) else { unreachable!("it has a result") };
        // SAFETY: the state is two integers, and any starts of the rows are at least one.
        let ([key, first], skipped) = unsafe {
            (
                *operands[0].at::<[u64; 2]>(0),
                if operands.len() > 3 { *operands[1].at(0) } else { 0 },
            )
        };
        let first = first.wrapping_add(skipped);
        let whole = self.tasks.extent();
        self.tasks.run(|counters| {
            macro_rules! fill {
                ($T:ty, |$low:ident, $high:ident| $value:expr) => {{
                    // SAFETY: each counter has 8 bytes of the result, and no other task has these.
                    let values = unsafe { result.slice_mut::<$T>(counters.start, counters.len()) };
                    let mut start = first.wrapping_add(counters.start as u64);
                    // If it knew the first offset to be 0, the compiler would keep that out of the vectors.
                    let offsets: [u32; RUN] = black_box(std::array::from_fn(|index| index as u32));
                    for run in values.chunks_mut(RUN) {
                        // The halves go to arrays of their own, which is what vectorises.
                        let [mut lows, mut highs] = [[0; RUN]; 2];
                        for index in 0..RUN {
                            [lows[index], highs[index]] = counter(start, offsets[index]);
                        }
                        let words = threefry(key, [lows, highs]);
                        for (index, value) in run.iter_mut().enumerate().take(RUN) {
                            let [$low, $high] = [words[0][index], words[1][index]];
                            *value = $value;
                        }
                        start = start.wrapping_add(RUN as u64);
                    }
                }};
            }
            self.level.enter(
                #[inline(always)]
                || match self.dtype {
                    DType::F32 => fill!([f32; 2], |low, high| [single(low), single(high)]),
                    DType::F64 => fill!(f64, |low, high| double([low, high])),
                    DType::Bool => unreachable!("the type rule refuses bools"),
                    DType::I64 => {
                        fill!(u64, |low, high| u64::from(high >> 1) << 32 | u64::from(low));
                    }
                },
            );
            if let Integers::Below(below) = self.integers {
                let reciprocal = u64::MAX / below;
                // SAFETY: as above.
                for x in unsafe { result.slice_mut::<u64>(counters.start, counters.len()) } {
                    *x = modulo(*x, below.get(), reciprocal);
                }
            }
        });
        if self.integers == Integers::Shuffled {
            // SAFETY: every task has finished, and the result has that many integers.
            shuffle(unsafe { result.slice_mut(0, whole) });
        }
        if whole * 8 < len * self.dtype.size() {
            let [[low], _] =
                threefry(key, counter(first.wrapping_add(whole as u64), 0).map(|half| [half]));
            // SAFETY: only an odd count of f32 leaves an element over, and that lies within the result.
            unsafe { *result.at(len - 1) = single(low) };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn threefry_gives_the_known_answers_of_its_authors() {
        assert_eq!(super::threefry(0, [[0]; 2]), [[0x6b20_0159], [0x99ba_4efe]]);
        assert_eq!(super::threefry(u64::MAX, [[u32::MAX]; 2]), [[0x1cb9_96fc], [0xbb00_2be7]]);
    }

    #[test]
    fn barrett_reduction_equals_the_remainder() {
        for divisor in [1, 2, 3, 10, (1 << 31) - 1, 1 << 40, 1 << 62, (1 << 63) - 1] {
            for x in [0, 1, divisor - 1, divisor, 0x1234_5678_9abc_def0, (1 << 63) - 1] {
                assert_eq!(super::modulo(x, divisor, u64::MAX / divisor), x % divisor);
            }
        }
    }

    #[test]
    fn evenly_spread_draws_shuffle_into_every_order_once() {
        let order = |n: u64| {
            let mut draws = [0, (n % 2) << 62, n / 2 % 3 * (3 << 60), (n / 6) << 61];
            super::shuffle(&mut draws);
            assert!((0..4).all(|position| draws.contains(&position)));
            draws
        };
        assert_eq!((0..24).map(order).collect::<std::collections::HashSet<_>>().len(), 24);
    }

    #[test]
    fn the_counter_carries_into_its_high_half() {
        assert_eq!(super::counter((8 << 32) - 2, 5), [3, 8]);
    }
}
