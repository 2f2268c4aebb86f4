//! Evenly spaced numbers, written in one pass.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::backend::cpu::simd::{Level, token, with_level};
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::backend::cpu::{Address, Target};
use crate::base::{DType, Element, Layout, Result, Scalar, Type, with_element};
use crate::memory::Array;

/// The elements that count from one float, so that an index fits the 32 bits that vectors convert.
const RUN: usize = 1 << 20;

/// The numbers `origin + i · step` for each `i` of a range. They are worked out as integers if
/// both are integers, and else in double precision.
#[derive(Clone)]
pub struct Ramp {
    /// The number at index 0, which the range need not hold.
    pub origin: Scalar,
    /// The difference between neighbours.
    pub step: Scalar,
    /// The indices.
    pub range: Range<i64>,
}

impl Ramp {
    fn len(&self) -> usize {
        usize::try_from(self.range.end.saturating_sub(self.range.start)).unwrap_or(0)
    }

    #[inline(always)]
    fn fill<T: Element>(&self, first: i64, run: &mut [T]) {
        if let (Scalar::Int(origin), Scalar::Int(step)) = (self.origin, self.step) {
            let mut number = origin.wrapping_add(first.wrapping_mul(step));
            for x in run {
                *x = T::from_scalar(Scalar::Int(number));
                number = number.wrapping_add(step);
            }
            return;
        }
        let (origin, step) = (self.origin.to_f64(), self.step.to_f64());
        for (index, run) in run.chunks_mut(RUN).enumerate() {
            let first = (first + (index * RUN) as i64) as f64;
            for (i, x) in run.iter_mut().enumerate() {
                *x = T::from_scalar(Scalar::Float(origin + (first + f64::from(i as i32)) * step));
            }
        }
    }
}

/// A vector of the ramps, one after another.
pub fn ramps(ramps: &[Ramp], dtype: DType) -> Result<Array> {
    let ty = Type::new(dtype, &[ramps.iter().map(Ramp::len).fold(0, usize::saturating_add)])?;
    let (result, target) =
        (Array::unfilled(dtype, Layout::row_major(&ty.shape))?, Target::current()?);
    let (address, mut start) = (Address(result.start()), 0);
    for ramp in ramps {
        Cuts::for_work(ramp.len(), 64, passing_over(ramp.len() * 8)).run(|piece| {
            with_element!(dtype, T => with_level!(target, L => {
                // SAFETY: the new result has room for every ramp, and no other task has this piece.
                let run = unsafe { address.slice_mut::<T>(start + piece.start, piece.len()) };
                token!(L).enter(#[inline(always)] || ramp.fill(ramp.range.start + piece.start as i64, run));
            }));
        });
        start += ramp.len();
    }
    Ok(result)
}
