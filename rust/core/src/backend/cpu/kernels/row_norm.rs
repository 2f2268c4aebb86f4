//! Layer and RMS normalisation with their weight and bias, in one pass each way. Only eager mode runs it: in a
//! plan, the sums of the parameters' gradients must be instructions of their own to join a pipeline.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::finish::add_into;
use super::{Address, Kernel, Request, standardize};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::threads;
use crate::base::Result;
use crate::ir::{Affine, Composite, Gradient, NormOperands, Standardize};

/// The rows of a task's scratch: for both parameters' gradients the sums of all rows and of the last few, then
/// a standardised row and its weighted seed.
const SCRATCH_ROWS: usize = 6;
/// The rows whose terms are summed apart, which keeps the error of a long sum small.
const FEW_ROWS: usize = 64;

/// `None` for another composite, and for a norm that has nothing to add to [`Standardize`].
pub(super) fn settings(composite: &Composite) -> Option<(Standardize, Affine)> {
    let (axes, centres, affine) = match *composite {
        Composite::LayerNorm(op) => (op.axes, true, op.affine),
        Composite::RmsNorm(op) => (op.axes, false, op.affine),
        _ => return None,
    };
    affine.weight.then_some((Standardize { axes, centres }, affine))
}

struct RowNorm<T, L> {
    level: L,
    centres: bool,
    affine: Affine,
    /// Set for the backward pass.
    gradient: Option<Gradient>,
    len: usize,
    tasks: Cuts,
    _element: PhantomData<T>,
}

/// With `gradient`, the backward pass, for any gradients but that of `eps`.
pub(super) fn select(
    (op, affine): (Standardize, Affine),
    gradient: Option<&Gradient>,
    request: &mut Request,
) -> Box<dyn Kernel> {
    let [rows, factors] = standardize::layouts(op, request.input(0));
    for input in [0].into_iter().chain(gradient.and_then(|it| it.seed_at(0))) {
        request.require(input, &rows);
    }
    (2..3 + usize::from(affine.bias)).for_each(|input| request.require_row_major(input));
    if gradient.is_none_or(|it| it.needed[0]) {
        request.outputs[0].layout = rows;
    }
    let (count, len) = (factors.numel(), request.input(2).numel());
    let (tasks, gradient) =
        (request.target.cuts(count, 8, count * (len / 2 + 40)), gradient.cloned());
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData);
        Box::new(RowNorm::<T, L> { level, centres: op.centres, affine, gradient, len, tasks, _element })
    }))
}

impl<T: Real, L: Level> RowNorm<T, L> {
    /// The inputs of the forward pass.
    fn inputs<'a>(&self, operands: &'a [Address]) -> NormOperands<'a, Address> {
        self.affine.operands(&operands[..3 + usize::from(self.affine.bias)])
    }

    /// # Safety
    /// As for [`Kernel::run`], and no other task may have these rows.
    #[inline(always)]
    unsafe fn forward(&self, operands: &[Address], rows: Range<usize>) {
        let (NormOperands { input, eps, bias, .. }, len) = (self.inputs(operands), self.len);
        for start in rows.map(|row| row * len) {
            // SAFETY: the caller's contract.
            unsafe {
                let y = operands[operands.len() - 2].slice_mut::<T>(start, len);
                standardize::forward(
                    self.level,
                    self.centres,
                    input.slice(start, len),
                    *eps.at(0),
                    y,
                );
                for (y, &weight) in y.iter_mut().zip(operands[2].slice::<T>(0, len)) {
                    *y = *y * weight;
                }
                for (y, &bias) in y.iter_mut().zip(bias.map_or(&[][..], |it| it.slice::<T>(0, len)))
                {
                    *y = *y + bias;
                }
            }
        }
    }

    /// Leaves the sums of these rows for the weight and for the bias at the start of `scratch`.
    ///
    /// # Safety
    /// As for [`RowNorm::forward`].
    #[inline(always)]
    unsafe fn backward(
        &self,
        gradient: &Gradient,
        operands: &[Address],
        rows: Range<usize>,
        scratch: &mut [T],
    ) {
        let (NormOperands { input, eps, .. }, level, len) =
            (self.inputs(operands), self.level, self.len);
        let seed = operands[gradient.seed_at(0).expect("its one output is seeded")];
        scratch.fill(T::ZERO);
        let (totals, scratch) = scratch.split_at_mut(2 * len);
        let (recent, scratch) = scratch.split_at_mut(2 * len);
        let (y, weighted) = scratch.split_at_mut(len);
        for row in rows.clone() {
            // SAFETY: the caller's contract.
            let (x, eps, weight, g) = unsafe {
                (
                    input.slice(row * len, len),
                    *eps.at(0),
                    operands[2].slice::<T>(0, len),
                    seed.slice::<T>(row * len, len),
                )
            };
            let factor = standardize::forward(level, self.centres, x, eps, y);
            for ((sum, &g), &y) in recent.iter_mut().zip(g).zip(&*y) {
                *sum = *sum + g * y;
            }
            for (sum, &g) in recent[len..].iter_mut().zip(g) {
                *sum = *sum + g;
            }
            if (row + 1).is_multiple_of(FEW_ROWS) || row + 1 == rows.end {
                add_into(totals, recent);
                recent.fill(T::ZERO);
            }
            if gradient.needed[0] {
                for ((weighted, &g), &weight) in weighted.iter_mut().zip(g).zip(weight) {
                    *weighted = g * weight;
                }
                // SAFETY: the caller's contract.
                let grad = unsafe { operands[gradient.input_count()].slice_mut(row * len, len) };
                standardize::backward(level, self.centres, [weighted, y], factor, grad);
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for RowNorm<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (scratch, len, each) =
            (operands[operands.len() - 1], self.len, SCRATCH_ROWS * self.len);
        if len == 0 {
            return Ok(());
        }
        threads::run(self.tasks.count, &|task| {
            let rows = self.tasks.piece(task);
            self.level.enter(
                #[inline(always)]
                // SAFETY: the caller's contract, and each task has its own rows and scratch.
                || unsafe {
                    match &self.gradient {
                        Some(it) => {
                            self.backward(it, operands, rows, scratch.slice_mut(task * each, each))
                        }
                        None => self.forward(operands, rows),
                    }
                },
            );
        });
        let Some(gradient) = &self.gradient else { return Ok(()) };
        for parameter in 0..1 + usize::from(self.affine.bias) {
            let Some(output) = gradient.grad_at(2 + parameter) else { continue };
            // SAFETY: every task has finished, and the gradient has the length of a row.
            unsafe {
                let total = operands[gradient.input_count() + output].slice_mut(0, len);
                total.fill(T::ZERO);
                for task in 0..self.tasks.count {
                    add_into::<T>(total, scratch.slice(task * each + parameter * len, len));
                }
            }
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        if self.gradient.is_some() {
            self.tasks.count * SCRATCH_ROWS * self.len * size_of::<T>()
        } else {
            0
        }
    }
}
