//! Binary search of sorted rows.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use super::{Address, Kernel, Request};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{Element, Result, with_element};
use crate::ir::SearchSorted;

/// The searches that advance together, so that their reads wait for memory at the same time.
const TOGETHER: usize = 32;

struct Searcher<T> {
    right: bool,
    /// The lengths of a sorted row, and of a row of values.
    len: usize,
    count: usize,
    /// Over all the values.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: SearchSorted, request: &mut Request) -> Box<dyn Kernel> {
    (0..2).for_each(|input| request.require_row_major(input));
    let [len, count] = [0, 1].map(|i| request.input(i).shape[request.input(i).rank() - 1]);
    let values = request.output().numel();
    let tasks = request.target.cuts(values, TOGETHER, values * 4 * (len + 2).ilog2() as usize);
    with_element!(request.inputs[0].dtype, T => {
        Box::new(Searcher::<T> { right: op.right, len, count, tasks, _element: PhantomData })
    })
}

/// Settles the bits of each place from the highest down.
fn search<T: Copy>(row: &[T], values: &[T], places: &mut [i64], stops: impl Fn(T, T) -> bool) {
    places.fill(0);
    for bit in (0..usize::BITS - row.len().leading_zeros()).rev() {
        for (place, &value) in places.iter_mut().zip(values) {
            let further = (*place as usize + (1 << bit)).min(row.len());
            *place = select_unpredictable(stops(row[further - 1], value), *place, further as i64);
        }
    }
}

impl<T: Element> Kernel for Searcher<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|mut left| {
            while !left.is_empty() {
                let (start, index) = (left.start, left.start / self.count);
                let taken = TOGETHER.min(left.len()).min((index + 1) * self.count - start);
                // SAFETY: all three are row-major, and no other task has these places.
                let (row, values, places) = unsafe {
                    let row = operands[0].slice::<T>(index * self.len, self.len);
                    (row, operands[1].slice(start, taken), operands[2].slice_mut(start, taken))
                };
                match self.right {
                    true => search(row, values, places, |element, value| element > value),
                    false => search(row, values, places, |element, value| element >= value),
                }
                left.start += taken;
            }
        });
        Ok(())
    }
}
