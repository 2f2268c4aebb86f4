//! The forward pass. Each block of queries of each head is a unit of work.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Factor, Head, Inputs, KEYS, Space, WIDE, elements, rows_like, stack};
use crate::backend::cpu::kernels::bfloat16::Side::{Left, Right};
use crate::backend::cpu::kernels::copy::Stack;
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::subnormals::Flushing;
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::Attention;

/// The fewest blocks of queries for which a task converts the keys and values of their head.
const BLOCKS_TO_CONVERT: usize = 4;

struct Forward<T, L> {
    inputs: Inputs<T, L>,
    output: Stack,
    residual: Stack,
    /// The elements of a slot before its rounded factors.
    space: usize,
    slots: Slots,
}

pub(crate) fn select(op: Attention, request: &mut Request) -> Box<dyn Kernel> {
    let like = request.preferred.clone().unwrap_or_else(|| request.input(0).clone());
    request.outputs.iter_mut().for_each(|it| it.layout = rows_like(&like, &it.layout.shape));
    let [output, residual] = [0, 1].map(|index| stack(&request.outputs[index].layout));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let inputs = Inputs::<T, L>::new(token!(L), op, request);
        Box::new(Flushing(Box::new(Forward::new(inputs, [output, residual], request))))
    }))
}

impl<T: Real, L: Level> Forward<T, L> {
    fn new(inputs: Inputs<T, L>, [output, residual]: [Stack; 2], request: &Request) -> Self {
        let Inputs { keys, width, value_width, block, queries, .. } = inputs;
        let each = if inputs.unit.is_some() { BLOCKS_TO_CONVERT } else { 1 };
        let tasks = request
            .target
            .task_count(inputs.cycles())
            .min(inputs.heads() * queries.count.div_ceil(each));
        let space = inputs.space(width + value_width + 2 * KEYS);
        let room =
            inputs.room(&[[keys, width], [value_width, keys]], &[[width, block], [KEYS, block]]);
        let slots = Slots::new(
            Cuts::new(inputs.heads() * queries.count, 1, tasks),
            (space + room) * size_of::<T>(),
        );
        Self { inputs, output, residual, space, slots }
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Inputs::enter`]. No other task may have these units, or the slot.
    #[inline(always)]
    unsafe fn task(&self, operands: &[Address], mut units: Range<usize>, slot: Address) {
        let it @ &Inputs { keys, width, value_width, queries, .. } = &self.inputs;
        while !units.is_empty() {
            let (index, mut room) = (units.start / queries.count, Space(slot.at(self.space)));
            let end = units.end.min((index + 1) * queries.count);
            // SAFETY: the caller's contract.
            unsafe {
                let head = it.head(operands, index);
                let of_keys = it.factor(Left, head.key, [keys, width], &mut room);
                let of_values =
                    it.factor(Left, head.value.transposed(), [value_width, keys], &mut room);
                for unit in units.start..end {
                    let spaces = [Space(slot.at(0)), room];
                    self.block(
                        operands,
                        &head,
                        [of_keys, of_values],
                        queries.split(unit).0,
                        spaces,
                    );
                }
            }
            units.start = end;
        }
    }

    /// # Safety
    /// As for [`Forward::task`].
    #[inline(always)]
    unsafe fn block(
        &self,
        operands: &[Address],
        head: &Head<T>,
        [of_keys, of_values]: [Factor<T>; 2],
        queries: Range<usize>,
        [mut space, mut room]: [Space<T>; 2],
    ) {
        let it @ &Inputs { width, value_width, level, .. } = &self.inputs;
        let (lanes, lowest) = (T::Vector::<L>::LANES, T::from_f64(f64::NEG_INFINITY));
        let (count, columns) = (queries.len(), queries.len().next_multiple_of(lanes));
        let (packed, scores) = (space.take(width, columns), space.take(KEYS, columns));
        let output = space.take(value_width, columns);
        let (mut maxima, [mut shifts, mut sums, mut factors]) =
            ([lowest; WIDE], [[T::ZERO; WIDE]; 3]);
        // SAFETY: the caller's contract. Each matrix is used within the size that it was taken for.
        unsafe {
            it.pack(head.query.from(queries.start, 0), packed, [count, width]);
            elements(packed, width).iter_mut().for_each(|x| *x = *x * head.scale);
            let of_queries = it.factor(Right, packed, [width, columns], &mut room);
            elements(output, value_width).fill(T::ZERO);
            for keys in it.key_blocks(&queries) {
                it.scores(head, [&queries, &keys], [of_keys, of_queries], scores);
                let dropout = it.dropout(head, [&queries, &keys], &space);
                for column in (0..columns).step_by(lanes) {
                    let old = it.load(maxima.as_ptr().add(column));
                    let [mut even, mut odd] = [old, it.load(scores.at(keys.len() - 1, column))];
                    for row in 0..keys.len() / 2 {
                        even = even.max(it.load(scores.at(2 * row, column)));
                        odd = odd.max(it.load(scores.at(2 * row + 1, column)));
                    }
                    // A query that has seen no key yet is not shifted, which would make NaN of it.
                    let (new, zero) = (even.max(odd), T::Vector::<L>::splat(level, T::ZERO));
                    let shift = new.if_equal(T::Vector::<L>::splat(level, lowest), [zero, new]);
                    let (factor, mut sum) = (it.weight(maxima.as_ptr().add(column), shift), zero);
                    for row in 0..keys.len() {
                        let weight = it.weight(scores.at(row, column), shift);
                        sum = sum + weight;
                        match dropout {
                            Some(kept) => weight * it.load(kept.at(row, column)),
                            None => weight,
                        }
                        .store(scores.at(row, column), None);
                    }
                    let sum = it.load(sums.as_ptr().add(column)).mul_add(factor, sum);
                    sum.store(sums.as_mut_ptr().add(column), None);
                    new.store(maxima.as_mut_ptr().add(column), None);
                    shift.store(shifts.as_mut_ptr().add(column), None);
                    factor.store(factors.as_mut_ptr().add(column), None);
                }
                if keys.start > 0 {
                    it.scale_columns(output, value_width, &factors[..columns]);
                }
                let weights = it.factor(Right, scores, [keys.len(), columns], &mut { room });
                it.multiply(
                    [of_values.from(0, keys.start), weights],
                    output,
                    [value_width, keys.len(), columns],
                    output.start,
                );
            }
            for (column, &sum) in sums[..count].iter().enumerate() {
                factors[column] = T::ONE / sum;
                if sum == T::ZERO
                    || sum.to_f64().is_nan() && it.is_hidden(head, queries.start + column)
                {
                    (shifts[column], factors[column]) = (T::ZERO, T::ZERO);
                    (0..value_width).for_each(|row| *output.at(row, column) = T::ZERO);
                }
            }
            it.scale_columns(output, value_width, &factors[..columns]);
            let [result, residual] =
                [operands.len() - 3, operands.len() - 2].map(|at| operands[at]);
            (it.copy)(
                output.transposed(),
                self.output.matrix(result, head.index).from(queries.start, 0),
                [count, value_width],
            );
            let residual = self.residual.matrix::<T>(residual, head.index).from(queries.start, 0);
            for query in 0..count {
                (*residual.at(query, 0), *residual.at(query, 1)) = (shifts[query], factors[query]);
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Forward<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.slots.run(operands[operands.len() - 1], |units, slot| {
            self.inputs.enter(
                #[inline(always)]
                // SAFETY: the caller's contract, and each task has its own units and slot.
                || unsafe { self.task(operands, units, slot) },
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
