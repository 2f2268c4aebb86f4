//! Threefry-2x32 with 20 rounds (Salmon et al., 2011): a counter in, 64 random bits out.
//!
//! The key is the seed. Each counter gives two f32, or one f64 or integer.
#![allow(unsafe_code)]

use super::simd::{Level, token, with_level};
use super::tasks::Cuts;
use super::{Address, Kernel, Request};
use crate::error::Result;
use crate::tensor::DType;

#[inline(always)]
fn threefry(key: u64, counter: u64) -> [u32; 2] {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let mut x = [(counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high)];
    macro_rules! rounds {
        ($group:literal: $($rotation:literal)+) => {
            $(x[0] = x[0].wrapping_add(x[1]);
              x[1] = x[1].rotate_left($rotation) ^ x[0];)+
            x[0] = x[0].wrapping_add(keys[$group % 3]);
            x[1] = x[1].wrapping_add(keys[($group + 1) % 3]).wrapping_add($group);
        };
    }
    rounds!(1: 13 15 26 6);
    rounds!(2: 17 29 16 24);
    rounds!(3: 13 15 26 6);
    rounds!(4: 17 29 16 24);
    rounds!(5: 13 15 26 6);
    x
}

#[inline(always)]
fn single(bits: u32) -> f32 {
    (bits >> 8).cast_signed() as f32 / (1 << 24) as f32
}

struct Draws<L> {
    level: L,
    dtype: DType,
    len: usize,
}

pub(super) fn select(request: &mut Request) -> Box<dyn Kernel> {
    request.require_row_major(0);
    let (dtype, len) = (request.outputs[0].dtype, request.output().numel());
    with_level!(request.target, L => Box::new(Draws { level: token!(L), dtype, len }))
}

impl<L: Level> Kernel for Draws<L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (result, len) = (operands[1], self.len);
        // SAFETY: the state is two integers.
        let [key, first] = unsafe { *operands[0].at::<[u64; 2]>(0) };
        let draw = |index: usize| threefry(key, first.wrapping_add(index as u64));
        let whole = len * self.dtype.size() / 8;
        Cuts::for_work(whole, 64, 6 * whole).run(|counters| {
            macro_rules! fill {
                ($T:ty, |$low:ident, $high:ident| $value:expr) => {{
                    // SAFETY: each counter has 8 bytes of the result, and no other task has these.
                    let values = unsafe { result.slice_mut::<$T>(counters.start, counters.len()) };
                    for (index, value) in values.iter_mut().enumerate() {
                        let [$low, $high] =
                            threefry(key, first.wrapping_add((counters.start + index) as u64));
                        *value = $value;
                    }
                }};
            }
            self.level.enter(
                #[inline(always)]
                || match self.dtype {
                    DType::F32 => fill!([f32; 2], |low, high| [single(low), single(high)]),
                    DType::F64 => fill!(f64, |low, high| {
                        let [low, high] = [low >> 6, high >> 5].map(|x| f64::from(x.cast_signed()));
                        (high * f64::from(1 << 26) + low) / (1u64 << 53) as f64
                    }),
                    _ => fill!(u64, |low, high| u64::from(high >> 1) << 32 | u64::from(low)),
                },
            );
        });
        let is_odd = self.dtype == DType::F32 && len % 2 == 1;
        // SAFETY: the last element lies within the result, and the next state is two integers.
        unsafe {
            if is_odd {
                *result.at(len - 1) = single(draw(whole)[0]);
            }
            *operands[2].at(0) = [key, first.wrapping_add(whole as u64 + u64::from(is_odd))];
        }
        Ok(())
    }

    fn may_overwrite(&self, _input: usize, output: usize) -> bool {
        output == 1
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn threefry_gives_the_known_answers_of_its_authors() {
        assert_eq!(super::threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(super::threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
    }
}
