//! Softmax cross-entropy with its slope.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::softmax::{LogitRows, Normaliser};
use super::{Address, Kernel, Request, runs};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::Result;
use crate::ir::{CrossEntropy, Targets};

struct Losses<T, L> {
    level: L,
    targets: Targets,
    classes: usize,
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: CrossEntropy, request: &mut Request) -> Box<dyn Kernel> {
    request.require_row_major(0);
    request.require_row_major(1);
    let [rows, classes] = [0, 1].map(|axis| request.input(0).shape[axis]);
    let (targets, tasks) = (op.targets, LogitRows::tasks(request.target, rows, classes));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Box::new(Losses::<T, L> { level: token!(L), targets, classes, tasks, _element: PhantomData })
    }))
}

/// Turns a row of exponentials into the slope, and returns the loss and the target's weight.
#[inline(always)]
fn against_label<T: Real, L: Level>(
    level: L,
    label: usize,
    logits: &[T],
    slope: &mut [T],
    row: Normaliser<T>,
) -> [T; 2] {
    runs::scale_shift(level, slope, T::ONE / row.sum, T::ZERO);
    slope[label] = slope[label] - T::ONE;
    [row.log_sum - (logits[label] - row.max), T::ONE]
}

/// As [`against_label`], for a row of probabilities.
#[inline(always)]
fn against_row<T: Real, L: Level>(
    level: L,
    target: &[T],
    logits: &[T],
    slope: &mut [T],
    row: Normaliser<T>,
) -> [T; 2] {
    let weight = T::from_f64(runs::sum(level, target));
    let (scale, mut loss) = (weight / row.sum, 0.0);
    for ((x, &share), &logit) in slope.iter_mut().zip(target).zip(logits) {
        *x = *x * scale - share;
        // A class with no share adds nothing, even if its logit is -inf, as with labels.
        if share != T::ZERO {
            loss += (share * (row.log_sum - (logit - row.max))).to_f64();
        }
    }
    [T::from_f64(loss), weight]
}

impl<T: Real, L: Level> Kernel for Losses<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let [logits, targets, losses, slopes, weights] = [0, 1, 2, 3, 4].map(|i| operands[i]);
        let classes = self.classes;
        let data = LogitRows { logits, result: slopes, classes };
        let level = self.level;
        self.tasks.run(|rows| {
            level.enter(
                #[inline(always)]
                // SAFETY: every operand is dense, and no other task has these rows.
                || unsafe {
                    data.each::<T, L>(
                        level,
                        rows,
                        #[inline(always)]
                        |index, logits, slope, row| {
                            [*losses.at(index), *weights.at(index)] = match self.targets {
                                Targets::Probabilities => {
                                    let target = targets.slice(index * classes, classes);
                                    against_row(level, target, logits, slope, row)
                                }
                                Targets::Labels { ignore } => {
                                    // Read once, because another thread may be writing the labels.
                                    let label = targets.at::<i64>(index).read_volatile();
                                    if label != ignore && (0..classes as i64).contains(&label) {
                                        against_label(level, label as usize, logits, slope, row)
                                    } else {
                                        slope.fill(T::ZERO);
                                        [T::ZERO; 2]
                                    }
                                }
                            };
                        },
                    );
                },
            );
        });
        Ok(())
    }
}
