//! The backward pass of a recurrence, for every input but the weight.
//!
//! The gradient of the first state is where each step leaves that of the state before it.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Sequence, runs, runs_mut};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::subnormals::Flushing;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::{Cell, Gradient, Recurrent};

struct Backward<T, L> {
    sequence: Sequence<T, L>,
    gradient: Gradient,
}

pub(crate) fn select(op: Recurrent, gradient: &Gradient, request: &mut Request) -> Box<dyn Kernel> {
    let read = (1..op.weight_at()).chain(op.input_count()..gradient.input_count());
    read.for_each(|input| request.require_row_major(input));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let sequence = Sequence::<T, L>::new(token!(L), op, true, request);
        Box::new(Flushing(Box::new(Backward { sequence, gradient: gradient.clone() })))
    }))
}

/// One row of one step: what the forward pass left, and the gradients of the state after it.
struct RowOfStep<'a, T> {
    gates: &'a [T],
    /// The cell values of an LSTM, or the new gate of a GRU.
    second: &'a [T],
    /// The cell values of an LSTM before the step, or the hidden values of a GRU.
    before: &'a [T],
    of_hidden: &'a mut [T],
    of_gates: &'a mut [T],
}

/// Like the other cells, it leaves in `of_hidden` the part that goes straight to the hidden values before
/// the step.
#[inline(always)]
fn plain<T: Real>(cell: Cell, hidden: &[T], of_hidden: &mut [T], of_gates: &mut [T]) {
    let each = of_gates.iter_mut().zip(&*of_hidden).zip(hidden);
    match cell {
        Cell::RnnTanh => each.for_each(|((to, &grad), &y)| *to = grad * (T::ONE - y * y)),
        _ => each.for_each(|((to, &grad), &y)| *to = if y <= T::ZERO { T::ZERO } else { grad }),
    }
    of_hidden.fill(T::ZERO);
}

/// It also takes `of_cell` back to the cell values before the step.
#[inline(always)]
fn lstm<T: Real, L: Level>(step: RowOfStep<'_, T>, of_cell: &mut [T]) {
    let (size, one) = (of_cell.len(), T::ONE);
    let [input_gate, forget_gate, cell_gate, output_gate] = runs(step.gates, size);
    let [of_input, of_forget, of_cell_gate, of_output] = runs_mut(step.of_gates, size);
    let (cell, before, of_hidden) =
        (&step.second[..size], &step.before[..size], &mut step.of_hidden[..size]);
    for i in 0..size {
        let (squashed, gate) = (cell[i].vtanh::<L>(), output_gate[i]);
        of_output[i] = of_hidden[i] * squashed * ((one - gate) * gate);
        of_cell[i] = of_cell[i] + of_hidden[i] * gate * (one - squashed * squashed);
        of_hidden[i] = T::ZERO;
    }
    for i in 0..size {
        let (gate, value) = (input_gate[i], cell_gate[i]);
        of_input[i] = of_cell[i] * value * ((one - gate) * gate);
        of_cell_gate[i] = of_cell[i] * gate * (one - value * value);
    }
    for i in 0..size {
        of_forget[i] = of_cell[i] * before[i] * ((one - forget_gate[i]) * forget_gate[i]);
        of_cell[i] = of_cell[i] * forget_gate[i];
    }
}

#[inline(always)]
fn gru<T: Real>(step: RowOfStep<'_, T>, of_product: &mut [T]) {
    let (size, one) = (step.of_hidden.len(), T::ONE);
    let ([reset, update, from_state], of_hidden) = (runs(step.gates, size), step.of_hidden);
    let [of_reset, of_update, of_new] = runs_mut(step.of_gates, size);
    let (new, before) = (&step.second[..size], &step.before[..size]);
    for i in 0..size {
        of_new[i] = of_hidden[i] * (one - update[i]) * (one - new[i] * new[i]);
        of_update[i] = of_hidden[i] * (before[i] - new[i]) * ((one - update[i]) * update[i]);
        of_hidden[i] = of_hidden[i] * update[i];
    }
    let [by_reset, by_update, by_state] = runs_mut(of_product, size);
    for i in 0..size {
        of_reset[i] = of_new[i] * from_state[i] * ((one - reset[i]) * reset[i]);
        (by_reset[i], by_update[i], by_state[i]) =
            (of_reset[i], of_update[i], of_new[i] * reset[i]);
    }
}

impl<T: Real, L: Level> Backward<T, L> {
    /// # Safety
    /// As for [`Kernel::run`], with the weight packed, and no other task may have these rows, or the slot.
    #[inline(always)]
    unsafe fn rows(&self, operands: &[Address], rows: Range<usize>, slot: Address) {
        let (it @ &Sequence { op, size, batch, length, .. }, gradient) =
            (&self.sequence, &self.gradient);
        let (width, count, states) = (op.cell.gates() * size, rows.len(), op.cell.states());
        let (outputs, grads) =
            (&operands[gradient.output_at(0)..], &operands[gradient.input_count()..]);
        let (start, len, of_steps) = (rows.start * size, count * size, gradient.seed_at(0));
        // SAFETY: the caller's contract. Each step writes only its own part of each gradient.
        unsafe {
            for (part, grad) in grads.iter().enumerate().skip(1).take(states) {
                match gradient.seed_at(part) {
                    Some(seed) => grad
                        .slice_mut::<T>(start, len)
                        .copy_from_slice(operands[seed].slice(start, len)),
                    None => grad.slice_mut(start, len).fill(T::ZERO),
                }
            }
            for position in (0..length).rev() {
                let first = it.time(position) * batch + rows.start;
                let of_hidden = grads[1].slice_mut::<T>(start, len);
                if let Some(seed) = of_steps {
                    let seed = operands[seed].slice::<T>(first * size, len);
                    of_hidden.iter_mut().zip(seed).for_each(|(sum, &seed)| *sum = *sum + seed);
                }
                let of_gates = grads[0].slice_mut::<T>(first * width, count * width);
                let of_product = grads[if op.cell == Cell::Gru { 2 } else { 0 }];
                let before = match position.checked_sub(1) {
                    Some(earlier) => outputs[if op.cell == Cell::Lstm { 2 + states } else { 0 }]
                        .slice(it.time(earlier) * batch * size + start, len),
                    None => operands[states].slice::<T>(start, len),
                };
                let mut ended = it.ended(operands, &rows, position).peekable();
                let each = of_hidden.chunks_exact_mut(size).zip(of_gates.chunks_exact_mut(width));
                for (row, (of_hidden, of_gates)) in each.enumerate() {
                    let at = first + row;
                    if ended.next_if_eq(&row).is_some() {
                        of_gates.fill(T::ZERO);
                        of_product.slice_mut(at * width, width).fill(T::ZERO);
                        continue;
                    }
                    if op.cell.gates() == 1 {
                        plain(op.cell, outputs[0].slice(at * size, size), of_hidden, of_gates);
                        continue;
                    }
                    let step = RowOfStep {
                        gates: outputs[1 + states].slice(at * width, width),
                        second: outputs[2 + states].slice(at * size, size),
                        before: &before[row * size..],
                        of_hidden,
                        of_gates,
                    };
                    match op.cell {
                        Cell::Lstm => {
                            lstm::<T, L>(step, grads[2].slice_mut(start + row * size, size))
                        }
                        _ => gru(step, of_product.slice_mut(at * width, width)),
                    }
                }
                let of_hidden = grads[1].at::<T>(start);
                it.multiply(
                    operands,
                    slot,
                    of_product.at(first * width),
                    of_hidden,
                    of_hidden,
                    count,
                );
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Backward<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let rows = |rows, slot| {
            self.sequence.level.enter(
                #[inline(always)]
                // SAFETY: the caller's contract, and each task has its own rows.
                || unsafe { self.rows(operands, rows, slot) },
            );
        };
        // SAFETY: the caller's contract.
        unsafe { self.sequence.run(operands, rows) }
    }

    fn scratch_bytes(&self) -> usize {
        self.sequence.scratch_bytes()
    }

    fn method(&self) -> String {
        self.sequence.method()
    }
}
