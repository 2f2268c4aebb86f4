//! Running sums, running products and linear recurrences, along rows that lie in order. Floats are
//! carried in double precision.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::tasks::Cuts;
use super::{Address, Kernel, Request};
use crate::error::Result;
use crate::ops::{Running, Scan};
use crate::tensor::{DType, Element};

/// The type in which a running total is carried.
trait Total: Element {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

impl Total for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
}

impl Total for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
}

struct Rows<T, W> {
    op: Scan,
    len: usize,
    tasks: Cuts,
    _types: PhantomData<(T, W)>,
}

pub(super) fn select(op: Scan, request: &mut Request) -> Box<dyn Kernel> {
    let [rows, len] = request.require_rows(op.axis);
    if op.running == Running::Linked {
        request.require(1, &request.output().clone());
    }
    let tasks = Cuts::for_work(rows, 1, rows * len * 4);
    match request.inputs[0].dtype {
        DType::F32 => Box::new(Rows::<f32, f64> { op, len, tasks, _types: PhantomData }),
        DType::F64 => Box::new(Rows::<f64, f64> { op, len, tasks, _types: PhantomData }),
        _ => Box::new(Rows::<i64, i64> { op, len, tasks, _types: PhantomData }),
    }
}

fn convert<A: Element, B: Element>(x: A) -> B {
    B::from_scalar(x.to_scalar())
}

impl<T: Element, W: Total> Rows<T, W> {
    /// `step` takes the total so far, the next element, and the link between them.
    #[inline(always)]
    fn scan(&self, [row, links]: [&[T]; 2], results: &mut [T], step: impl Fn(W, W, W) -> W) {
        let (last, reverse) = (row.len() - 1, self.op.reverse);
        let start = if reverse { last } else { 0 };
        let mut total: W = convert(row[start]);
        results[start] = row[start];
        let advance = |((result, &x), &link): ((&mut T, &T), &T)| {
            total = step(total, convert(x), convert(link));
            *result = convert(total);
        };
        match reverse {
            true => results[..last].iter_mut().zip(row).zip(&links[1..]).rev().for_each(advance),
            false => results[1..].iter_mut().zip(&row[1..]).zip(&links[1..]).for_each(advance),
        }
    }
}

impl<T: Element, W: Total> Kernel for Rows<T, W> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let &[.., last, output, _] = operands else { unreachable!("there is an input") };
        self.tasks.run(|rows| {
            for start in rows.map(|row| row * self.len) {
                // SAFETY: all are dense, and no other task has this row.
                let (inputs, results) = unsafe {
                    let inputs = [operands[0], last].map(|input| input.slice(start, self.len));
                    (inputs, output.slice_mut(start, self.len))
                };
                match self.op.running {
                    Running::Sum => self.scan(inputs, results, |total, x, _| total.plus(x)),
                    Running::Product => self.scan(inputs, results, |total, x, _| total.times(x)),
                    Running::Linked => {
                        self.scan(inputs, results, |total, x, link| total.times(link).plus(x))
                    }
                }
            }
        });
        Ok(())
    }
}
