//! The Adam update, in one pass over a parameter, its gradient and its two moments.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::subnormals::Mode;
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::base::{DType, Layout, Result};
use crate::ir::Adam;

struct AdamKernel<T, L> {
    level: L,
    op: Adam,
    tasks: Cuts,
    /// The shape of the gradient's distinct rows, if it comes as those.
    rows: Option<[usize; 2]>,
    /// PyTorch counts its steps in single precision.
    counts_in_singles: bool,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Adam, request: &mut Request) -> Box<dyn Kernel> {
    let layout = request.input(0).compact();
    request.require(4, &layout);
    build(op, request, &layout, None)
}

pub(super) fn select_by_rows(op: Adam, request: &mut Request) -> Box<dyn Kernel> {
    [4, 10].into_iter().for_each(|index| request.require_row_major(index));
    let rows = [0, 1].map(|axis| request.input(4).shape[axis]);
    build(op, request, &Layout::row_major(&request.input(0).shape), Some(rows))
}

fn build(
    op: Adam,
    request: &mut Request,
    layout: &Layout,
    rows: Option<[usize; 2]>,
) -> Box<dyn Kernel> {
    (0..3).for_each(|index| request.require(index, layout));
    request.outputs[..3].iter_mut().for_each(|output| output.layout = layout.clone());
    let (dtype, unit) = (request.inputs[0].dtype, rows.map_or(64, |[_, width]| 16 * width.max(1)));
    let tasks =
        request.target.cuts(layout.numel(), unit, passing_over(layout.numel() * dtype.size()));
    let counts_in_singles = request.inputs[3].dtype == DType::F32;
    with_real!(dtype, T => with_level!(request.target, L => {
        Box::new(AdamKernel::<T, L> { level: token!(L), op, tasks, rows, counts_in_singles, _element: PhantomData })
    }))
}

/// The corrections of the two moments. All parameters of a step usually share them, and the powers
/// take as long as the update of a small one.
fn biases(key @ [beta1, beta2, steps]: [f64; 3]) -> [f64; 2] {
    thread_local! {
        static LAST: Cell<([f64; 3], [f64; 2])> = const { Cell::new(([f64::NAN; 3], [0.0; 2])) };
    }
    if LAST.get().0 != key {
        LAST.set((key, [beta1, beta2].map(|beta| 1.0 - beta.powf(steps + 1.0))));
    }
    LAST.get().1
}

/// Writes one more than the count at `from`, and returns that count.
///
/// # Safety
/// Both must be the addresses of a number.
unsafe fn count<T: Real>(from: Address, to: Address) -> T {
    // SAFETY: the caller's contract.
    unsafe {
        let steps = *from.at::<T>(0);
        *to.at(0) = steps + T::from_f64(1.0);
        steps
    }
}

impl<T: Real, L: Level> Kernel for AdamKernel<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let outputs = &operands[operands.len() - 5..];
        // SAFETY: these inputs are single numbers, and so is the last output.
        let (steps, [lr, beta1, beta2, eps, decay]) = unsafe {
            let steps = match self.counts_in_singles {
                true => f64::from(count::<f32>(operands[3], outputs[3])),
                false => count::<f64>(operands[3], outputs[3]),
            };
            (steps, [5, 6, 7, 8, 9].map(|index| *operands[index].at::<f64>(0)))
        };
        let [bias1, bias2] = biases([beta1, beta2, steps]);
        let (shrink, pull) = if self.op.decoupled { (1.0 - lr * decay, 0.0) } else { (1.0, decay) };
        let sign = if self.op.maximize { -1.0 } else { 1.0 };
        let constants = [
            sign,
            pull,
            shrink,
            1.0 - beta1,
            beta2,
            1.0 - beta2,
            1.0 / bias2.sqrt(),
            eps,
            lr / bias1,
        ];
        let constants = constants.map(T::from_f64);
        let (from, to) = ([0, 1, 2, 4].map(|i| operands[i]), [0, 1, 2].map(|i| outputs[i]));
        let update = |run: Range<usize>| {
            let level = self.level;
            level.enter(
                #[inline(always)]
                move || {
                    let lanes = T::Vector::<L>::LANES;
                    let mut vectors = [T::Vector::<L>::splat(level, T::ZERO); 9];
                    for (vector, constant) in vectors.iter_mut().zip(constants) {
                        *vector = T::Vector::<L>::splat(level, constant);
                    }
                    let [sign, pull_by, shrink, rate1, beta2, rate2, unbias, eps, step] = vectors;
                    macro_rules! update {
                        ($at:expr, $grad:expr, $mask:expr) => {
                            let p = T::Vector::<L>::load(level, from[0].at($at), $mask);
                            let m = T::Vector::<L>::load(level, from[1].at($at), $mask);
                            let v = T::Vector::<L>::load(level, from[2].at($at), $mask);
                            let g = T::Vector::<L>::load(level, $grad, $mask) * sign;
                            let g = if pull == 0.0 { g } else { p.mul_add(pull_by, g) };
                            let m = (g - m).mul_add(rate1, m);
                            let v = (g * rate2).mul_add(g, v * beta2);
                            let p = p * shrink - step * m / v.sqrt().mul_add(unbias, eps);
                            p.store(to[0].at($at), $mask);
                            m.store(to[1].at($at), $mask);
                            v.store(to[2].at($at), $mask);
                        };
                    }
                    let (len, mut start) = (self.rows.map_or(run.len(), |it| it[1]), run.start);
                    let (whole, mut row) = (len - len % lanes, start / len.max(1));
                    // SAFETY: the run lies within each tensor, and no other task has it. A slot is read
                    // once and clamped. A vector is loaded before it is stored, so the update may be in place.
                    unsafe {
                        while start < run.end {
                            let grad = from[3].at::<T>(match self.rows {
                                Some([count, _]) => {
                                    let slot = operands[10].at::<i64>(row).read_volatile();
                                    (slot.max(0) as usize).min(count - 1) * len
                                }
                                None => start,
                            });
                            for at in (0..whole).step_by(lanes) {
                                update!(start + at, grad.add(at), None);
                            }
                            if whole < len {
                                let mask = Some(T::Vector::<L>::mask(level, len - whole));
                                update!(start + whole, grad.add(whole), mask);
                            }
                            (start, row) = (start + len, row + 1);
                        }
                    }
                },
            );
        };
        self.tasks.run(|run| Mode::FLUSH.run(|| update(run)));
        Ok(())
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        input == output
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
