//! Softmax along rows that lie in order.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::simd::{Level, Real, token, with_level, with_real};
use super::tasks::Cuts;
use super::{Address, Kernel, Request, runs};
use crate::error::Result;
use crate::ops::Softmax;

/// The most rows, and about the most elements, whose exponentials are taken in one loop. Rows of
/// ten classes would otherwise never fill a vector.
const BLOCK: [usize; 2] = [64, 2048];

/// What a row's exponentials were shifted by, and what they sum to.
#[derive(Clone, Copy)]
pub(super) struct Normaliser<T> {
    pub max: T,
    pub sum: T,
    pub log_sum: T,
}

/// Dense rows of logits, and as many rows of a result.
pub(super) struct LogitRows {
    pub logits: Address,
    pub result: Address,
    pub classes: usize,
}

impl LogitRows {
    pub fn tasks(rows: usize, classes: usize) -> Cuts {
        Cuts::for_work(rows, 1, rows * (2 * classes + 40))
    }

    /// Sets each row of the result to `exp(logit - max)`, and hands it to `finish` with its index,
    /// its logits and its normaliser.
    ///
    /// # Safety
    /// Both addresses must be valid for these rows, and no other task may have them.
    #[inline(always)]
    pub unsafe fn each<T: Real, L: Level>(
        &self,
        level: L,
        rows: Range<usize>,
        mut finish: impl FnMut(usize, &[T], &mut [T], Normaliser<T>),
    ) {
        let classes = self.classes;
        let height = (BLOCK[1] / classes).clamp(1, BLOCK[0]);
        let [mut maxima, mut sums, mut logs] = [[T::ONE; BLOCK[0]]; 3];
        for first in rows.clone().step_by(height) {
            let count = height.min(rows.end - first);
            let (start, len) = (first * classes, count * classes);
            // SAFETY: the caller's contract.
            let (logits, result) = unsafe {
                (self.logits.slice::<T>(start, len), self.result.slice_mut::<T>(start, len))
            };
            for (row, (logits, result)) in
                logits.chunks_exact(classes).zip(result.chunks_exact_mut(classes)).enumerate()
            {
                let max = runs::largest(level, logits);
                runs::shift(level, logits, result, max);
                maxima[row] = max;
            }
            for x in result.iter_mut() {
                *x = x.vexp::<L>();
            }
            for (sum, row) in sums.iter_mut().zip(result.chunks_exact(classes)) {
                *sum = T::from_f64(runs::sum(level, row));
            }
            for row in 0..count.next_multiple_of(16) {
                logs[row] = sums[row].vlog::<L>();
            }
            for (row, (logits, result)) in
                logits.chunks_exact(classes).zip(result.chunks_exact_mut(classes)).enumerate()
            {
                finish(
                    first + row,
                    logits,
                    result,
                    Normaliser { max: maxima[row], sum: sums[row], log_sum: logs[row] },
                );
            }
        }
    }
}

struct Rows<T, L> {
    level: L,
    log: bool,
    classes: usize,
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Softmax, request: &mut Request) -> Box<dyn Kernel> {
    let [rows, classes] = request.require_rows(op.axis);
    let tasks = LogitRows::tasks(rows, classes);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Box::new(Rows::<T, L> { level: token!(L), log: op.log, classes, tasks, _element: PhantomData })
    }))
}

impl<T: Real, L: Level> Kernel for Rows<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let data = LogitRows { logits: operands[0], result: operands[1], classes: self.classes };
        self.tasks.run(|rows| {
            self.level.enter(
                #[inline(always)]
                // SAFETY: both operands are dense, and no other task has these rows.
                || unsafe {
                    data.each::<T, L>(
                        self.level,
                        rows,
                        #[inline(always)]
                        |_, logits, result, Normaliser { max, sum, log_sum }| {
                            if self.log {
                                runs::shift(self.level, logits, result, max);
                                runs::scale_shift(self.level, result, T::ONE, log_sum);
                            } else {
                                runs::scale_shift(self.level, result, T::ONE / sum, T::ZERO);
                            }
                        },
                    );
                },
            );
        });
        Ok(())
    }
}
