//! Running sums and sorting, along rows that lie in order.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::reduce::{Folding, Sum};
use super::tasks::Cuts;
use super::{Address, Kernel, Request};
use crate::error::Result;
use crate::ops::Scan;
use crate::tensor::{Element, with_element};

struct Rows<T> {
    op: Scan,
    len: usize,
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Scan, request: &mut Request) -> Box<dyn Kernel> {
    let [rows, len] = request.require_rows(op.axis);
    let tasks = Cuts::for_work(rows, 1, rows * len * if op.sorts { 60 } else { 4 });
    with_element!(request.inputs[0].dtype, T => Box::new(Rows::<T> { op, len, tasks, _element: PhantomData }))
}

fn running_sums<T: Element>(row: &[T], sums: &mut [T], reverse: bool)
where
    Sum<T>: Folding<Item = T>,
{
    let mut total = Sum::widen(Sum::START);
    for index in (0..row.len()).map(|i| if reverse { row.len() - 1 - i } else { i }) {
        total = Sum::merge(total, Sum::widen(row[index]));
        sums[index] = T::from_scalar(total.to_scalar());
    }
}

fn sort<T: Element>(row: &[T], order: &mut [i64], descending: bool) {
    order.iter_mut().enumerate().for_each(|(index, place)| *place = index as i64);
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    // Ties go by position, which makes the sort stable with no memory of its own.
    order.sort_unstable_by(|a, b| {
        let (x, y) = (row[*a as usize], row[*b as usize]);
        let rising = x.partial_cmp(&y).unwrap_or_else(|| is_nan(x).cmp(&is_nan(y)));
        if descending { rising.reverse() } else { rising }.then(a.cmp(b))
    });
}

impl<T: Element> Kernel for Rows<T>
where
    Sum<T>: Folding<Item = T>,
{
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let len = self.len;
        self.tasks.run(|rows| {
            for start in rows.map(|row| row * len) {
                // SAFETY: all three are dense, and no other task has this row.
                unsafe {
                    let row = operands[0].slice::<T>(start, len);
                    if self.op.sorts {
                        // A sort needs keys that stand still, and another thread may write an input.
                        let keys = operands[2].slice_mut(start, len);
                        keys.copy_from_slice(row);
                        sort(keys, operands[1].slice_mut(start, len), self.op.reverse);
                    } else {
                        running_sums(row, operands[1].slice_mut(start, len), self.op.reverse);
                    }
                }
            }
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        if self.op.sorts { self.tasks.extent() * self.len * size_of::<T>() } else { 0 }
    }
}
