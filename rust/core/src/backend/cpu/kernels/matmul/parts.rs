//! Cutting a deep product with a small result along its depth (split-K). Each part gives a product of its own in
//! the scratch, and these are summed in order.
#![allow(unsafe_code)]

use super::{Block, Product};
use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::finish::{Finish, add_into};
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, passing_over};

/// A result of this many elements has enough blocks for the threads, and is not cut along its depth.
pub(super) const SPLIT_BELOW: usize = 32 << 10;

impl Product {
    /// The scratch for so many parts.
    pub fn partial_bytes<T>(&self, parts: usize) -> usize {
        if parts > 1 {
            (parts * self.rows * self.columns * size_of::<T>()).next_multiple_of(64)
        } else {
            0
        }
    }

    pub fn partial<T>(&self, scratch: Address, part: usize) -> MatRef<T> {
        MatRef::new(scratch.at(part * self.rows * self.columns), [self.columns, 1])
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::backend::cpu::Kernel::run), once every part is in the scratch.
    pub unsafe fn sum_parts<T: Real>(
        &self,
        operands: &[Address],
        parts: usize,
        copy: CopyMatrix<T>,
    ) {
        let (finish, result, scratch) = Finish::<T>::bind(self.epilogue, operands);
        let (size, columns) = (self.rows * self.columns, self.columns);
        Cuts::for_work(self.rows, 8, passing_over(size * size_of::<T>())).run(|rows| {
            let (start, len) = (rows.start * columns, rows.len() * columns);
            // SAFETY: the rows lie within each part and within C, and no other task has them.
            unsafe {
                for part in 1..parts {
                    add_into::<T>(
                        scratch.slice_mut(start, len),
                        scratch.slice(part * size + start, len),
                    );
                }
                let c = self.c.matrix(result, 0).from(rows.start, 0);
                copy(self.partial(scratch, 0).from(rows.start, 0), c, [rows.len(), columns]);
                self.finish_block(finish, result, &Block { matrix: 0, rows, columns: 0..columns });
            }
        });
    }
}
