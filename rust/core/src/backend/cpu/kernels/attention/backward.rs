//! The backward pass. A head is a unit of work, because all its queries add to the gradients of its keys
//! and values.
//!
//! With `P = exp(S - shift)`, and `G` the output's gradient times the softmax's factor:
//! `dV = Pᵀ · G`, `dS = P ∘ (G · Vᵀ - Σ G ∘ O)`, `dQ = dS · K` and `dK = dSᵀ · Q`, both times the scale.
//! Dropout multiplies `P` in the first of these, and `G · Vᵀ` in the second.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Factor, Head, Inputs, KEYS, Space, WIDE, elements, rows_like, stack};
use crate::backend::cpu::kernels::bfloat16::Side::{Left, Right};
use crate::backend::cpu::kernels::copy::Stack;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::subnormals::Flushing;
use crate::backend::cpu::tasks::Slots;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::{Attention, Gradient};

/// An operand, by its position and its matrices.
struct Placed(usize, Stack);

impl Placed {
    #[inline(always)]
    fn matrix<T>(&self, operands: &[Address], index: usize) -> MatRef<T> {
        self.1.matrix(operands[self.0], index)
    }
}

struct Backward<T, L> {
    inputs: Inputs<T, L>,
    output: Placed,
    residual: Placed,
    seed: Placed,
    /// Of the query, the key and the value, as far as they are needed.
    grads: [Option<Placed>; 3],
    /// The elements of a slot before its rounded factors.
    space: usize,
    slots: Slots,
}

/// For gradients of the query, the key or the value.
pub(crate) fn select(op: Attention, gradient: &Gradient, request: &mut Request) -> Box<dyn Kernel> {
    let grads = [0, 1, 2].map(|input| {
        let (output, layout) = (gradient.grad_at(input)?, request.input(input));
        request.outputs[output].layout = rows_like(layout, &layout.shape);
        Some(Placed(gradient.input_count() + output, stack(&request.outputs[output].layout)))
    });
    let seed = gradient.seed_at(0).expect("a residual is never seeded");
    let [output, residual, seed] = [gradient.output_at(0), gradient.output_at(1), seed]
        .map(|at| Placed(at, stack(request.input(at))));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let inputs = Inputs::<T, L>::new(token!(L), op, request);
        let tasks = request.target.cuts(inputs.heads(), 1, inputs.cycles().saturating_mul(2));
        let (space, room) = Backward::measure(&inputs);
        let slots = Slots::new(tasks, (space + room) * size_of::<T>());
        Box::new(Flushing(Box::new(Backward { inputs, output, residual, seed, grads, space, slots })))
    }))
}

impl<T: Real, L: Level> Backward<T, L> {
    /// The elements of a task's matrices, and of its rounded factors.
    fn measure(it: &Inputs<T, L>) -> (usize, usize) {
        let &Inputs { keys, width, value_width, block, .. } = it;
        let left = [[keys, width], [keys, value_width], [width, keys], [KEYS, block]];
        let right = [
            [width, block],
            [value_width, block],
            [block, width],
            [block, value_width],
            [KEYS, block],
        ];
        (it.space(3 * (width + value_width) + 3 * KEYS), it.room(&left, &right))
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Inputs::enter`]. No other task may have these heads, or the slot.
    #[inline(always)]
    unsafe fn task(&self, operands: &[Address], heads: Range<usize>, slot: Address) {
        let it @ &Inputs { keys, width, value_width, .. } = &self.inputs;
        for index in heads {
            // SAFETY: the caller's contract.
            unsafe {
                for (grad, width) in self.grads[1..].iter().zip([width, value_width]) {
                    let (Some(grad), mut zero) = (grad, T::ZERO) else { continue };
                    (it.copy)(
                        MatRef::new(&raw mut zero, [0, 0]),
                        grad.matrix(operands, index),
                        [keys, width],
                    );
                }
                let (head, mut room) = (it.head(operands, index), Space(slot.at(self.space)));
                let factors = [
                    it.factor(Left, head.key, [keys, width], &mut room),
                    it.factor(Left, head.value, [keys, value_width], &mut room),
                    it.factor(Left, head.key.transposed(), [width, keys], &mut room),
                ];
                for queries in it.queries.pieces() {
                    self.block(operands, &head, factors, queries, [Space(slot.at(0)), room]);
                }
            }
        }
    }

    /// # Safety
    /// As for [`Backward::task`]. The gradients of the head's keys and values must hold the sums so far.
    #[inline(always)]
    unsafe fn block(
        &self,
        operands: &[Address],
        head: &Head<T>,
        [all_keys, all_values, key_columns]: [Factor<T>; 3],
        queries: Range<usize>,
        [mut space, mut room]: [Space<T>; 2],
    ) {
        let it @ &Inputs { width, value_width, level, .. } = &self.inputs;
        let (lanes, null) = (T::Vector::<L>::LANES, std::ptr::null());
        let (count, columns) = (queries.len(), queries.len().next_multiple_of(lanes));
        let (packed, by_query) = (space.take(width, columns), space.take(width, columns));
        let (seed, output) = (space.take(value_width, columns), space.take(value_width, columns));
        let (weights, slopes) = (space.take(KEYS, columns), space.take(KEYS, columns));
        let (query_rows, seed_rows) =
            (space.take(columns, width), space.take(columns, value_width));
        let [mut shifts, mut factors, mut means] = [[T::ZERO; WIDE]; 3];
        let [of_query, of_key, of_value] = &self.grads;
        // SAFETY: the caller's contract. Each matrix is used within the size that it was taken for.
        unsafe {
            let index = head.index;
            let residual = self.residual.matrix::<T>(operands, index).from(queries.start, 0);
            for query in 0..count {
                (shifts[query], factors[query]) = (*residual.at(query, 0), *residual.at(query, 1));
            }
            it.pack(head.query.from(queries.start, 0), packed, [count, width]);
            elements(packed, width).iter_mut().for_each(|x| *x = *x * head.scale);
            it.pack(
                self.seed.matrix(operands, index).from(queries.start, 0),
                seed,
                [count, value_width],
            );
            it.pack(
                self.output.matrix(operands, index).from(queries.start, 0),
                output,
                [count, value_width],
            );
            it.scale_columns(seed, value_width, &factors[..columns]);
            for column in (0..columns).step_by(lanes) {
                let mut sum = T::Vector::<L>::splat(level, T::ZERO);
                for row in 0..value_width {
                    sum =
                        it.load(seed.at(row, column)).mul_add(it.load(output.at(row, column)), sum);
                }
                sum.store(means.as_mut_ptr().add(column), None);
            }
            (it.copy)(packed.transposed(), query_rows, [count, width]);
            (it.copy)(seed.transposed(), seed_rows, [count, value_width]);
            let query_columns = it.factor(Right, packed, [width, columns], &mut room);
            let seed_columns = it.factor(Right, seed, [value_width, columns], &mut room);
            let query_rows = it.factor(Right, query_rows, [count, width], &mut room);
            let seed_rows = it.factor(Right, seed_rows, [count, value_width], &mut room);
            elements(by_query, width).fill(T::ZERO);
            for keys in it.key_blocks(&queries) {
                let (first, rows) = (keys.start, keys.len());
                it.scores(head, [&queries, &keys], [all_keys, query_columns], weights);
                it.multiply(
                    [all_values.from(first, 0), seed_columns],
                    slopes,
                    [rows, value_width, columns],
                    null,
                );
                let dropout = it.dropout(head, [&queries, &keys], &space);
                for column in (0..columns).step_by(lanes) {
                    let (mean, shift) =
                        (it.load(means.as_ptr().add(column)), it.load(shifts.as_ptr().add(column)));
                    for row in 0..rows {
                        let weight = it.weight(weights.at(row, column), shift);
                        let (mut slope, mut dropped) = (it.load(slopes.at(row, column)), weight);
                        if let Some(kept) = dropout {
                            let kept = it.load(kept.at(row, column));
                            (slope, dropped) = (slope * kept, weight * kept);
                        }
                        ((slope - mean) * weight).store(slopes.at(row, column), None);
                        dropped.store(weights.at(row, column), None);
                    }
                }
                if let Some(grad) = of_value {
                    let grad = grad.matrix(operands, index).from(first, 0);
                    let weights = it.factor(Left, weights, [rows, count], &mut { room });
                    it.multiply([weights, seed_rows], grad, [rows, count, value_width], grad.start);
                }
                if let Some(grad) = of_key {
                    let grad = grad.matrix(operands, index).from(first, 0);
                    let slopes = it.factor(Left, slopes, [rows, count], &mut { room });
                    it.multiply([slopes, query_rows], grad, [rows, count, width], grad.start);
                }
                if of_query.is_some() {
                    let slopes = it.factor(Right, slopes, [rows, columns], &mut { room });
                    it.multiply(
                        [key_columns.from(0, first), slopes],
                        by_query,
                        [width, rows, columns],
                        by_query.start,
                    );
                }
            }
            if let Some(grad) = of_query {
                elements(by_query, width).iter_mut().for_each(|x| *x = *x * head.scale);
                (it.copy)(
                    by_query.transposed(),
                    grad.matrix(operands, index).from(queries.start, 0),
                    [count, width],
                );
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Backward<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.slots.run(operands[operands.len() - 1], |heads, slot| {
            self.inputs.enter(
                #[inline(always)]
                // SAFETY: the caller's contract, and each task has its own heads and slot.
                || unsafe { self.task(operands, heads, slot) },
            );
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.slots.bytes()
    }

    fn method(&self) -> String {
        self.inputs.method(self.slots.tasks.count)
    }
}
