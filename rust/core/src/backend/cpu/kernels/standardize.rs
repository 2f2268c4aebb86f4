//! The core of layer and RMS normalisation. Each row is read from memory once, each way.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::{Address, Kernel, Request, runs};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{Layout, Result};
use crate::ir::{Gradient, Standardize};

/// Where the operands of the backward pass are.
#[derive(Clone, Copy)]
struct Backward {
    output: usize,
    factors: usize,
    seed: usize,
    grad: usize,
}

struct Rows<T, L> {
    level: L,
    centres: bool,
    len: usize,
    tasks: Cuts,
    backward: Option<Backward>,
    _element: PhantomData<T>,
}

/// The dense layouts of the rows and of their factors, in the order of `like` as far as it can be.
pub(super) fn layouts(op: Standardize, like: &Layout) -> [Layout; 2] {
    let first = like.rank() - op.axes;
    let order = || like.order().into_iter().filter(|&axis| axis < first).chain(first..like.rank());
    let mut factors = like.shape.clone();
    factors[first..].fill(1);
    [&like.shape, &factors].map(|shape| Layout::ordered(shape, order()))
}

pub(super) fn select(op: Standardize, request: &mut Request) -> Box<dyn Kernel> {
    let [rows, factors] = layouts(op, request.input(0));
    request.require(0, &rows);
    let count = factors.numel();
    (request.outputs[0].layout, request.outputs[1].layout) = (rows, factors);
    boxed(op, count, None, request)
}

/// For a gradient of the input alone.
pub(super) fn select_backward(
    op: Standardize,
    gradient: &Gradient,
    request: &mut Request,
) -> Box<dyn Kernel> {
    let backward = Backward {
        output: gradient.output_at(0),
        factors: gradient.output_at(1),
        seed: gradient.seed_at(0).expect("a residual is never seeded"),
        grad: gradient.input_count(),
    };
    let [rows, factors] = layouts(op, request.input(backward.output));
    request.require(backward.output, &rows);
    request.require(backward.seed, &rows);
    request.require(backward.factors, &factors);
    request.outputs[0].layout = rows;
    boxed(op, factors.numel(), Some(backward), request)
}

fn boxed(
    op: Standardize,
    count: usize,
    backward: Option<Backward>,
    request: &Request,
) -> Box<dyn Kernel> {
    let (len, centres) = (request.output().numel() / count, op.centres);
    let tasks = request.target.cuts(count, 1, count * (len / 2 + 40));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Box::new(Rows::<T, L> { level: token!(L), centres, len, tasks, backward, _element: PhantomData })
    }))
}

#[inline(always)]
fn mean<T: Real, L: Level>(level: L, centres: bool, row: &[T]) -> T {
    if centres { T::from_f64(runs::sum(level, row) / row.len() as f64) } else { T::ZERO }
}

/// Standardises `x` into `y`, and returns the factor.
#[inline(always)]
pub(super) fn forward<T: Real, L: Level>(
    level: L,
    centres: bool,
    x: &[T],
    eps: T,
    y: &mut [T],
) -> T {
    runs::shift(level, x, y, mean(level, centres, x));
    // The rounding error of a large mean, which the factor would magnify if the row is nearly constant.
    let drift = mean(level, centres, y);
    let variance = T::from_f64(runs::dot(level, y, y) / y.len() as f64) - drift * drift;
    let variance = if variance < T::ZERO { T::ZERO } else { variance };
    let factor = T::from_f64(1.0 / (variance + eps).to_f64().sqrt());
    runs::scale_shift(level, y, factor, drift * factor);
    factor
}

/// `grad = factor · (g - mean(g) - y · mean(g · y))`.
#[inline(always)]
pub(super) fn backward<T: Real, L: Level>(
    level: L,
    centres: bool,
    [g, y]: [&[T]; 2],
    factor: T,
    grad: &mut [T],
) {
    let (mean, along) =
        (mean(level, centres, g), T::from_f64(runs::dot(level, g, y) / y.len() as f64));
    runs::combine(level, [g, y], grad, [factor, -(along * factor), -(mean * factor)]);
}

impl<T: Real, L: Level> Kernel for Rows<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Self { level, centres, len, .. } = *self;
        self.tasks.run(|rows| {
            level.enter(
                #[inline(always)]
                || {
                    for row in rows {
                        // SAFETY: the caller's contract, and no other task has this row.
                        unsafe {
                            let read =
                                |operand: usize| operands[operand].slice::<T>(row * len, len);
                            let written =
                                |operand: usize| operands[operand].slice_mut(row * len, len);
                            if let Some(at) = self.backward {
                                let factor = *operands[at.factors].at(row);
                                backward(
                                    level,
                                    centres,
                                    [read(at.seed), read(at.output)],
                                    factor,
                                    written(at.grad),
                                );
                            } else {
                                *operands[3].at(row) = forward(
                                    level,
                                    centres,
                                    read(0),
                                    *operands[1].at(0),
                                    written(2),
                                );
                            }
                        }
                    }
                },
            );
        });
        Ok(())
    }
}
