//! Running sums, running products and linear recurrences, along rows or down columns. Floats are
//! carried in double precision.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::reduce::{Extents, convert};
use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, token, with_level};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{DType, Element, Result};
use crate::ir::{Running, Scan};

/// The most columns whose totals are carried side by side.
const WIDTH: usize = 1024;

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

struct Scanner<T, W, L> {
    level: L,
    op: Scan,
    extents: Extents,
    columns: Cuts,
    /// Over the outer positions and pieces of columns.
    tasks: Cuts,
    _types: PhantomData<(T, W)>,
}

pub(super) fn select(op: Scan, request: &mut Request) -> Box<dyn Kernel> {
    let extents = request.require_rows_or_columns(op.axis, 4);
    if op.running == Running::Linked {
        request.require(1, &request.output().clone());
    }
    let Extents { outer, inner, .. } = extents;
    let wanted =
        request.target.task_count(request.output().numel() * if inner == 1 { 4 } else { 1 });
    let columns = Cuts::at_most(inner, 16, (inner * outer / wanted).clamp(WIDTH / 4, WIDTH));
    let tasks = Cuts::new(outer * columns.count, 1, wanted);
    macro_rules! scanner {
        ($T:ty, $W:ty) => {
            with_level!(request.target, L => {
                let (level, _types) = (token!(L), PhantomData::<($T, $W)>);
                Box::new(Scanner { level, op, extents, columns, tasks, _types })
            })
        };
    }
    match request.inputs[0].dtype {
        DType::F32 => scanner!(f32, f64),
        DType::F64 => scanner!(f64, f64),
        DType::I64 => scanner!(i64, i64),
        DType::Bool => unreachable!("the type rule refuses bools"),
    }
}

impl<T: Element, W: Total, L: Level> Scanner<T, W, L> {
    /// `step` takes the total so far, the next element, and the link between them.
    ///
    /// # Safety
    /// The inputs, the links and the results must be dense, and no other task may have these units.
    #[inline(always)]
    unsafe fn scan(
        &self,
        [inputs, links, results]: [Address; 3],
        units: Range<usize>,
        step: impl Fn(W, W, W) -> W,
    ) {
        let (Extents { reduced: len, inner, .. }, reverse) = (self.extents, self.op.reverse);
        // The link between two positions lies at the higher.
        let [first, onward, to_link] =
            if reverse { [(len - 1) * inner, inner.wrapping_neg(), inner] } else { [0, inner, 0] };
        if inner == 1 {
            for row in units {
                let mut at = row * len + first;
                // SAFETY: the caller's contract, and each position lies within the row.
                unsafe {
                    let mut total: W = convert(*inputs.at::<T>(at));
                    *results.at::<T>(at) = *inputs.at(at);
                    for _ in 1..len {
                        at = at.wrapping_add(onward);
                        total = step(
                            total,
                            convert(*inputs.at::<T>(at)),
                            convert(*links.at::<T>(at + to_link)),
                        );
                        *results.at::<T>(at) = convert(total);
                    }
                }
            }
            return;
        }
        let mut totals = [convert::<i64, W>(0); WIDTH];
        for unit in units {
            let (columns, outer) = self.columns.split(unit);
            let (mut at, width) = (outer * len * inner + first + columns.start, columns.len());
            let totals = &mut totals[..width];
            // SAFETY: the caller's contract, and each row lies within the block.
            unsafe {
                results.slice_mut::<T>(at, width).copy_from_slice(inputs.slice(at, width));
                for (total, &x) in totals.iter_mut().zip(inputs.slice::<T>(at, width)) {
                    *total = convert(x);
                }
                for _ in 1..len {
                    at = at.wrapping_add(onward);
                    let (row, links) =
                        (inputs.slice::<T>(at, width), links.slice::<T>(at + to_link, width));
                    let results = results.slice_mut::<T>(at, width);
                    for i in 0..width {
                        totals[i] = step(totals[i], convert(row[i]), convert(links[i]));
                        results[i] = convert(totals[i]);
                    }
                }
            }
        }
    }
}

impl<T: Element, W: Total, L: Level> Kernel for Scanner<T, W, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let &[.., last, output, _] = operands else { unreachable!("there is an input") };
        let operands = [operands[0], last, output];
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                // SAFETY: all are dense, and no other task has these units.
                || unsafe {
                    match self.op.running {
                        Running::Sum => self.scan(operands, units, |total, x, _| total.plus(x)),
                        Running::Product => {
                            self.scan(operands, units, |total, x, _| total.times(x))
                        }
                        Running::Linked => {
                            self.scan(operands, units, |total, x, link| total.times(link).plus(x))
                        }
                    }
                },
            );
        });
        Ok(())
    }
}
