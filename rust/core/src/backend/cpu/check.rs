//! The kernels that can refuse their data. NaN and infinity are found by a sum of squares, which
//! either of them spoils.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::reduce::fold_run;
use super::simd::{Level, token, with_level, with_real};
use super::softmax::Logit;
use super::tasks::{Cuts, MAX_TASKS};
use super::{Address, Kernel, Request, threads};
use crate::error::{Result, bail, ensure};
use crate::ops::{CheckFinite, CheckIndex, Require};
use crate::tensor::DType;

struct Check<L> {
    level: L,
    op: CheckFinite,
    inputs: Vec<(DType, Cuts)>,
}

pub(super) fn select(op: &CheckFinite, request: &mut Request) -> Box<dyn Kernel> {
    (0..request.inputs.len()).for_each(|index| request.require_dense(index));
    let describe = |input: &super::Operand| {
        let len = input.layout.numel();
        (input.dtype, Cuts::for_work(len, 64, len * input.dtype.size() / 16))
    };
    let inputs = request.inputs.iter().map(describe).collect();
    with_level!(request.target, L => Box::new(Check { level: token!(L), op: op.clone(), inputs }))
}

impl<L: Level> Check<L> {
    /// Sums `term` of each element.
    ///
    /// # Safety
    /// `data` must be valid for the range of `cuts`.
    unsafe fn sum<T: Logit>(
        &self,
        data: Address,
        cuts: Cuts,
        term: impl Fn(T) -> T + Copy + Sync,
    ) -> f64 {
        let piece = |index: usize| {
            let run = cuts.piece(index);
            // SAFETY: the caller's contract.
            let run = unsafe { data.slice(run.start, run.len()) };
            self.level.enter(
                #[inline(always)]
                || fold_run::<T::Sum>(run, term),
            )
        };
        if cuts.count == 1 {
            return piece(0);
        }
        let sums = [const { AtomicU64::new(0) }; MAX_TASKS];
        threads::run(cuts.count, &|index| sums[index].store(piece(index).to_bits(), Relaxed));
        sums.iter().map(|sum| f64::from_bits(sum.load(Relaxed))).sum()
    }
}

impl<L: Level> Kernel for Check<L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (mut norm, mut limit) = (0.0, f64::MAX);
        for ((&(dtype, cuts), &data), name) in self.inputs.iter().zip(operands).zip(&*self.op.names)
        {
            with_real!(dtype, T => {
                // SAFETY: each input is dense.
                let squares = unsafe { self.sum::<T>(data, cuts, |x| x * x) };
                // SAFETY: as above. Only NaN and infinity make a product with zero NaN.
                if !squares.is_finite() && unsafe { self.sum::<T>(data, cuts, |x| x * 0.0) }.is_nan() {
                    bail!(
                        NonFinite,
                        "{name} is NaN or infinite; check the batch for such values, or lower the \
                         learning rate"
                    );
                }
                (norm, limit) = (norm + squares, limit.min(super::simd::Real::to_f64(T::MAX)));
            });
        }
        ensure!(
            !self.op.norm || norm <= limit,
            NonFinite,
            "the squared norm of the gradients overflows; scale the data, or lower the learning rate"
        );
        Ok(())
    }
}

struct Indices {
    op: CheckIndex,
    len: usize,
}

pub(super) fn select_index(op: &CheckIndex, request: &mut Request) -> Box<dyn Kernel> {
    request.require_dense(0);
    request.outputs[0].layout = request.input(0).compact();
    Box::new(Indices { op: op.clone(), len: request.output().numel() })
}

impl Kernel for Indices {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // SAFETY: both are dense.
        let (given, checked) =
            unsafe { (operands[0].slice::<i64>(0, self.len), operands[1].slice_mut(0, self.len)) };
        let CheckIndex { user, extent, wraps } = &self.op;
        let range = if *wraps { -(*extent as i64) } else { 0 }..*extent as i64;
        for (checked, &index) in checked.iter_mut().zip(given) {
            ensure!(
                range.contains(&index),
                Index,
                "{user}: index {index} is out of range for size {extent}; expected {} to {}",
                range.start,
                range.end - 1
            );
            *checked = if index < 0 { index + range.end } else { index };
        }
        Ok(())
    }
}

struct Requirement {
    op: Require,
    len: usize,
}

pub(super) fn select_require(op: &Require, request: &mut Request) -> Box<dyn Kernel> {
    request.require_dense(0);
    Box::new(Requirement { op: op.clone(), len: request.input(0).numel() })
}

impl Kernel for Requirement {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // SAFETY: the input is dense.
        let truths = unsafe { operands[0].slice::<u8>(0, self.len) };
        ensure!(!truths.contains(&0), Value, "{}", self.op.message);
        Ok(())
    }
}
