//! Copying sliding windows out of an axis, and adding them back.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::copy;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Operand, Request};
use crate::base::Result;
use crate::ir::Windows;

/// Row-major windows `[outer, count, size, inner]` into `[outer, extent, inner]`.
struct Overlapper<T> {
    op: Windows,
    inner: usize,
    /// Over the outer positions.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Windows, request: &mut Request) -> Box<dyn Kernel> {
    if !op.transposed {
        let mut source: Operand = request.inputs[0].clone();
        source.layout = op.apply(&source.layout);
        return copy::select(request.target, &source, request.output());
    }
    request.require_row_major(0);
    let shape = &request.output().shape;
    let [outer, inner] = [&shape[..op.axis], &shape[op.axis + 1..]].map(|it| it.iter().product());
    let tasks = request.target.cuts(outer, 1, request.input(0).numel());
    with_real!(request.inputs[0].dtype, T => {
        Box::new(Overlapper { op, inner, tasks, _element: PhantomData::<T> })
    })
}

impl<T: Real> Kernel for Overlapper<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let [line, size, step] =
            [self.op.extent, self.op.size, self.op.step].map(|n| n * self.inner);
        let count = self.op.count();
        self.tasks.run(|positions| {
            for outer in positions {
                // SAFETY: both are dense, and no other task has this position.
                let (windows, sums) = unsafe {
                    (
                        operands[0].slice::<T>(outer * count * size, count * size),
                        operands[1].slice_mut::<T>(outer * line, line),
                    )
                };
                sums.fill(T::ZERO);
                for (index, window) in windows.chunks_exact(size.max(1)).enumerate() {
                    for (sum, &x) in sums[index * step..].iter_mut().zip(window) {
                        *sum = *sum + x;
                    }
                }
            }
        });
        Ok(())
    }
}
