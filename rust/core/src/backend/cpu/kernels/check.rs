//! The kernels that can refuse their data. NaN and infinity are found by a sum of squares, which
//! either of them spoils.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::runs;
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::{Cuts, MAX_TASKS, passing_over};
use crate::backend::cpu::{Address, Kernel, Request, Target, threads};
use crate::base::{DType, Layout, Result};
use crate::ir::{CheckFinite, CheckIndex, CountLabels, Require};
use crate::memory::Array;

struct Check<L> {
    level: L,
    op: CheckFinite,
    inputs: Vec<(DType, Cuts)>,
}

pub(super) fn select(op: &CheckFinite, request: &mut Request) -> Box<dyn Kernel> {
    (0..request.inputs.len()).for_each(|index| request.require_dense(index));
    let describe = |input: &super::Operand| {
        let len = input.layout.numel();
        (input.dtype, request.target.cuts(len, 64, passing_over(len * input.dtype.size())))
    };
    let inputs = request.inputs.iter().map(describe).collect();
    with_level!(request.target, L => Box::new(Check { level: token!(L), op: op.clone(), inputs }))
}

impl<L: Level> Check<L> {
    /// # Safety
    /// `data` must be valid for the range of `cuts`.
    unsafe fn squares<T: Real>(&self, data: Address, cuts: Cuts) -> f64 {
        let piece = |index: usize| {
            let run = cuts.piece(index);
            // SAFETY: the caller's contract.
            let run = unsafe { data.slice(run.start, run.len()) };
            self.level.enter(
                #[inline(always)]
                || runs::dot::<T, L>(self.level, run, run),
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
        for (index, (&(dtype, cuts), &data)) in self.inputs.iter().zip(operands).enumerate() {
            with_real!(dtype, T => {
                // SAFETY: each input is dense.
                let squares = unsafe { self.squares::<T>(data, cuts) };
                // SAFETY: as above.
                let numbers = unsafe { data.slice::<T>(0, cuts.extent()) };
                if !squares.is_finite() && numbers.iter().any(|x| !x.is_finite()) {
                    return Err(self.op.refusal(index));
                }
                (norm, limit) = (norm + squares, limit.min(Real::to_f64(T::MAX)));
            });
        }
        self.op.check_norm(norm, limit)
    }
}

/// Whether these integers are known to lie in `0..extent`, and to stay as they are: they must be
/// dense, in memory of our own on the host.
pub(crate) fn are_all_below(indices: &Array, extent: usize) -> Result<bool> {
    if indices.dtype() != DType::I64
        || indices.is_on_gpu()
        || indices.buffer().is_foreign()
        || !indices.layout().is_dense()
    {
        return Ok(false);
    }
    let (target, len) = (Target::current()?, indices.layout().numel());
    let run = indices
        .with_layout(Layout { offset: indices.layout().offset, ..Layout::row_major(&[len]) });
    let (Some(run), Ok(extent)) = (run.as_slice::<i64>(), i64::try_from(extent)) else {
        return Ok(false);
    };
    let signs = AtomicU64::new(0);
    Cuts::for_work(len, 64, passing_over(size_of_val(run))).run(|piece| {
        // One of the two is negative just if the index is out of range.
        let found = with_level!(target, L => token!(L).enter(
            #[inline(always)]
            || run[piece].iter().fold(0, |bits, &i| bits | i | (extent - 1).wrapping_sub(i)),
        ));
        signs.fetch_or(found.cast_unsigned(), Relaxed);
    });
    Ok(signs.into_inner().cast_signed() >= 0)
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
        let range = self.op.range();
        for (checked, &index) in checked.iter_mut().zip(given) {
            if !range.contains(&index) {
                return Err(self.op.refusal(index));
            }
            *checked = if index < 0 { index + range.end } else { index };
        }
        Ok(())
    }
}

struct Labels {
    op: CountLabels,
    len: usize,
}

pub(super) fn select_labels(op: CountLabels, request: &mut Request) -> Box<dyn Kernel> {
    request.require_row_major(0);
    Box::new(Labels { op, len: request.input(0).numel() })
}

impl Kernel for Labels {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let CountLabels { classes, ignore, dtype } = self.op;
        // SAFETY: the input is dense.
        let labels = unsafe { operands[0].slice::<i64>(0, self.len) };
        let mut count = 0usize;
        for (row, &label) in labels.iter().enumerate().filter(|pair| *pair.1 != ignore) {
            if !(0..classes as i64).contains(&label) {
                return Err(self.op.refusal(row, label));
            }
            count += 1;
        }
        // SAFETY: the output is one number.
        with_real!(dtype, T => unsafe { *operands[1].at(0) = count as T });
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
        if truths.contains(&0) { Err(self.op.refusal()) } else { Ok(()) }
    }
}
