//! The forward pass of a recurrence.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Sequence, runs, runs_mut};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::subnormals::Flushing;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::{Cell, Recurrent};

struct Forward<T, L> {
    sequence: Sequence<T, L>,
    /// A GRU's bias is the same for every step and row.
    has_one_bias: bool,
}

pub(crate) fn select(op: Recurrent, request: &mut Request) -> Box<dyn Kernel> {
    (0..op.weight_at()).for_each(|input| request.require_row_major(input));
    let bias = op.weight_at() + 1;
    let has_one_bias = op.cell == Cell::Gru && {
        let (layout, last) = (request.input(bias), request.input(bias).rank() - 1);
        layout.is_unit(last)
            && layout.axes().take(last).all(|(extent, stride)| extent == 1 || stride == 0)
    };
    if op.cell == Cell::Gru && !has_one_bias {
        request.require_row_major(bias);
    }
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let sequence = Sequence::<T, L>::new(token!(L), op, false, request);
        Box::new(Flushing(Box::new(Forward { sequence, has_one_bias })))
    }))
}

#[inline(always)]
fn sigmoid<T: Real, L: Level>(run: &mut [T]) {
    for x in run {
        *x = x.vsigmoid::<L>();
    }
}

#[inline(always)]
fn tanh<T: Real, L: Level>(run: &mut [T]) {
    for x in run {
        *x = x.vtanh::<L>();
    }
}

/// Activates the gates of one row, and gives its cell values.
#[inline(always)]
fn lstm<T: Real, L: Level>(gates: &mut [T], before: &[T], cell: &mut [T]) {
    let size = cell.len();
    sigmoid::<T, L>(&mut gates[..2 * size]);
    tanh::<T, L>(&mut gates[2 * size..3 * size]);
    sigmoid::<T, L>(&mut gates[3 * size..]);
    let ([input_gate, forget_gate, cell_gate], before) = (runs(gates, size), &before[..size]);
    for i in 0..size {
        cell[i] = forget_gate[i] * before[i] + input_gate[i] * cell_gate[i];
    }
}

/// From the product in `gates`, gives the residual gates of one row, and its new gate before the tanh.
#[inline(always)]
fn gru<T: Real, L: Level>(gates: &mut [T], from_input: &[T], bias: &[T], new: &mut [T]) {
    let size = new.len();
    for ((gate, &bias), &x) in gates[..2 * size].iter_mut().zip(bias).zip(from_input) {
        *gate = (x + (*gate + bias)).vsigmoid::<L>();
    }
    let ([reset, _, from_state], [_, _, x], [_, _, bias]) =
        (runs_mut(gates, size), runs(from_input, size), runs(bias, size));
    for i in 0..size {
        from_state[i] = from_state[i] + bias[i];
        new[i] = x[i] + reset[i] * from_state[i];
    }
}

impl<T: Real, L: Level> Forward<T, L> {
    /// # Safety
    /// As for [`Kernel::run`], with the weight packed, and no other task may have these rows, or the slot.
    #[inline(always)]
    unsafe fn rows(&self, operands: &[Address], rows: Range<usize>, slot: Address) {
        let it @ &Sequence { op, size, batch, length, .. } = &self.sequence;
        let (inputs, outputs) = (op.operands(operands), &operands[op.input_count()..]);
        let (width, count, states) = (op.cell.gates() * size, rows.len(), op.cell.states());
        // Where the state of these rows starts. For a cell with one part, both are the hidden values.
        let [mut hidden, mut cell] = [0, states - 1]
            .map(|part| Address(inputs.state[part].at::<T>(rows.start * size).cast()));
        // SAFETY: the caller's contract. Each step writes only its own part of each output.
        unsafe {
            for position in 0..length {
                let first = it.time(position) * batch + rows.start;
                let from_input = inputs.from_input.slice::<T>(first * width, count * width);
                let next = outputs[0].slice_mut::<T>(first * size, count * size);
                if op.cell.gates() == 1 {
                    it.multiply(
                        operands,
                        slot,
                        hidden.at(0),
                        next.as_mut_ptr(),
                        from_input.as_ptr(),
                        count,
                    );
                    match op.cell {
                        Cell::RnnTanh => tanh::<T, L>(next),
                        _ => next
                            .iter_mut()
                            .for_each(|x| *x = if *x <= T::ZERO { T::ZERO } else { *x }),
                    }
                } else {
                    let gates = outputs[1 + states].slice_mut::<T>(first * width, count * width);
                    let second = outputs[2 + states].slice_mut::<T>(first * size, count * size);
                    let addend =
                        if op.cell == Cell::Lstm { from_input.as_ptr() } else { std::ptr::null() };
                    it.multiply(operands, slot, hidden.at(0), gates.as_mut_ptr(), addend, count);
                    let each = gates.chunks_exact_mut(width).zip(second.chunks_exact_mut(size));
                    if let Some(bias) = inputs.bias_hh {
                        for (row, (gates, new)) in each.enumerate() {
                            let bias = bias.slice(
                                if self.has_one_bias { 0 } else { (first + row) * width },
                                width,
                            );
                            gru::<T, L>(gates, &from_input[row * width..], bias, new);
                        }
                        tanh::<T, L>(second);
                        for row in 0..count {
                            let (update, new) = (
                                &gates[row * width + size..][..size],
                                &second[row * size..][..size],
                            );
                            let (before, next) = (
                                hidden.slice::<T>(row * size, size),
                                &mut next[row * size..][..size],
                            );
                            for i in 0..size {
                                next[i] = new[i] + update[i] * (before[i] - new[i]);
                            }
                        }
                    } else {
                        for (row, (gates, next_cell)) in each.enumerate() {
                            lstm::<T, L>(gates, cell.slice(row * size, size), next_cell);
                        }
                        for (next, &cell) in next.iter_mut().zip(&*second) {
                            *next = cell.vtanh::<L>();
                        }
                        for (next, gates) in
                            next.chunks_exact_mut(size).zip(gates.chunks_exact(width))
                        {
                            next.iter_mut()
                                .zip(&gates[3 * size..])
                                .for_each(|(next, &gate)| *next = *next * gate);
                        }
                        for row in it.ended(operands, &rows, position) {
                            second[row * size..][..size]
                                .copy_from_slice(cell.slice(row * size, size));
                        }
                        cell = Address(outputs[2 + states].at::<T>(first * size).cast());
                    }
                }
                for row in it.ended(operands, &rows, position) {
                    next[row * size..][..size].copy_from_slice(hidden.slice(row * size, size));
                }
                hidden = Address(outputs[0].at::<T>(first * size).cast());
            }
            for (last, part) in outputs[1..=states].iter().zip([hidden, cell]) {
                last.slice_mut::<T>(rows.start * size, count * size)
                    .copy_from_slice(part.slice(0, count * size));
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Forward<T, L> {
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
