//! The position of the largest or the smallest element along an axis.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::reduce::{Extents, arrange};
use super::{Address, Kernel, Request};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{Element, Result, with_element};
use crate::ir::{Fold, Reduce};

pub(super) fn select(op: Reduce, request: &mut Request) -> Box<dyn Kernel> {
    let (extents, largest) = (arrange(op, request), op.fold == Fold::ArgMax);
    with_element!(request.inputs[0].dtype, T => Box::new(Locator::<T> { extents, largest, _element: PhantomData }))
}

/// Finds the position of the first extreme.
struct Locator<T> {
    extents: Extents,
    largest: bool,
    _element: PhantomData<T>,
}

impl<T: Element> Kernel for Locator<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Extents { outer, reduced, inner } = self.extents;
        // SAFETY: the input is dense.
        let data: &[T] = unsafe { operands[0].slice(0, outer * reduced * inner) };
        let is_nan = |x: T| x.partial_cmp(&x).is_none();
        Cuts::for_work(outer * inner, 1, 2 * data.len()).run(|positions| {
            for position in positions {
                let start = position / inner * reduced * inner + position % inner;
                let mut best = (0, data[start]);
                for (index, &x) in data[start..].iter().step_by(inner).take(reduced).enumerate() {
                    let beats = if self.largest { x > best.1 } else { x < best.1 };
                    if beats || is_nan(x) && !is_nan(best.1) {
                        best = (index, x);
                    }
                }
                // SAFETY: the position lies within the output, and no other task has it.
                unsafe { *operands[1].at(position) = best.0 as i64 };
            }
        });
        Ok(())
    }
}
