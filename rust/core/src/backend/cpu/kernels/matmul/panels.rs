//! Packs all of B: panels as wide as the register tile, each row-major, and the last padded to that width.
#![allow(unsafe_code)]

use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{Layout, Result};

pub(super) struct Panels<T> {
    copy: CopyMatrix<T>,
    strides: [usize; 2],
    depth: usize,
    width: usize,
    /// Over the columns.
    tasks: Cuts,
}

impl<T: Real> Panels<T> {
    pub fn new(b: &Layout, width: usize, target: Target) -> Self {
        let tasks = target.cuts(b.shape[1], width, 2 * passing_over(b.numel() * size_of::<T>()));
        Self {
            copy: copier(target),
            strides: [b.strides[0], b.strides[1]],
            depth: b.shape[0],
            width,
            tasks,
        }
    }

    pub fn bytes(&self) -> usize {
        self.depth * self.tasks.extent().next_multiple_of(self.width) * size_of::<T>()
    }
}

impl<T: Real> Kernel for Panels<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|columns| {
            for first in columns.clone().step_by(self.width) {
                let from = MatRef::new(operands[0].at(0), self.strides).from(0, first);
                let to = MatRef::new(operands[1].at(first * self.depth), [self.width, 1]);
                // SAFETY: the caller's contract, and no other task has this panel.
                unsafe { (self.copy)(from, to, [self.depth, self.width.min(columns.end - first)]) };
            }
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }
}
