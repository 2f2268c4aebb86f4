//! Softmax along rows that lie in order, or down columns.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::reduce::Extents;
use super::{Address, Kernel, Request, runs};
use crate::backend::cpu::Target;
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::Result;
use crate::ir::Softmax;

/// The most rows, and about the most elements, whose exponentials are taken in one loop. Rows of
/// ten classes would otherwise never fill a vector.
const BLOCK: [usize; 2] = [64, 2048];

/// The most columns of a block.
const WIDTH: usize = 512;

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
    pub fn tasks(target: Target, rows: usize, classes: usize) -> Cuts {
        target.cuts(rows, 1, rows * (2 * classes + 40))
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

struct Columns<T, L> {
    level: L,
    log: bool,
    extents: Extents,
    columns: Cuts,
    /// Over the outer positions and pieces of columns.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Softmax, request: &mut Request) -> Box<dyn Kernel> {
    let (extents, log) = (request.require_rows_or_columns(op.axis, 32), op.log);
    let Extents { outer, reduced: classes, inner } = extents;
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let level = token!(L);
        if inner == 1 {
            let tasks = LogitRows::tasks(request.target, outer, classes);
            return Box::new(Rows { level, log, classes, tasks, _element: PhantomData::<T> });
        }
        let wanted = request.target.task_count(outer * inner * (2 * classes + 4));
        let columns = Cuts::at_most(inner, 32, (inner * outer / wanted).clamp(WIDTH / 2, WIDTH));
        let tasks = Cuts::new(outer * columns.count, 1, wanted);
        Box::new(Columns { level, log, extents, columns, tasks, _element: PhantomData::<T> })
    }))
}

/// Raises each of `maxima` to the element of `row` beside it. NaN is passed over.
#[inline(always)]
fn raise<T: Real>(maxima: &mut [T], row: &[T]) {
    for (max, &x) in maxima.iter_mut().zip(row) {
        *max = if x > *max { x } else { *max };
    }
}

impl<T: Real, L: Level> Columns<T, L> {
    /// # Safety
    /// Both operands must be dense, and no other task may have the `width` columns from `start`.
    #[inline(always)]
    unsafe fn block(&self, operands: &[Address], start: usize, width: usize) {
        let Extents { reduced: classes, inner, .. } = self.extents;
        // SAFETY: the caller's contract, and one row is borrowed at a time.
        let row = |class: usize| unsafe {
            let at = start + class * inner;
            (operands[0].slice::<T>(at, width), operands[1].slice_mut::<T>(at, width))
        };
        let (maxima, sums) = (&mut [T::ZERO; WIDTH][..width], &mut [0.0; WIDTH][..width]);
        maxima.copy_from_slice(row(0).0);
        for class in 1..classes {
            raise(maxima, row(class).0);
        }
        for class in 0..classes {
            let (logits, result) = row(class);
            for i in 0..width {
                result[i] = (logits[i] - maxima[i]).vexp::<L>();
            }
            for i in 0..width {
                sums[i] += result[i].to_f64();
            }
        }
        let scales = &mut [T::ZERO; WIDTH][..width];
        for i in 0..width {
            let sum = T::from_f64(sums[i]);
            scales[i] = if self.log { sum.vlog::<L>() } else { T::ONE / sum };
        }
        for class in 0..classes {
            let (logits, result) = row(class);
            if self.log {
                for i in 0..width {
                    result[i] = logits[i] - maxima[i] - scales[i];
                }
            } else {
                for i in 0..width {
                    result[i] = result[i] * scales[i];
                }
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Columns<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Extents { reduced, inner, .. } = self.extents;
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    for unit in units {
                        let (columns, outer) = self.columns.split(unit);
                        let start = outer * reduced * inner + columns.start;
                        // SAFETY: both operands are dense, and no other task has these columns.
                        unsafe { self.block(operands, start, columns.len()) };
                    }
                },
            );
        });
        Ok(())
    }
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
