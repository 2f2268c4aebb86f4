//! The geometry of a matrix product.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::copy::Stack;
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::passing_over;
use crate::base::{Layout, Shape};
use crate::ir::{Epilogue, Matmul};

/// `C = A · B` for a stack of matrices.
#[derive(Clone)]
pub(super) struct Product {
    pub a: Stack,
    pub b: Stack,
    pub c: Stack,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub epilogue: Epilogue,
    /// It is the transpose of the product that was asked for: `a` is the second operand, and the
    /// bias runs along the rows.
    pub swapped: bool,
}

impl Product {
    pub fn new(op: Matmul, a: &Layout, b: &Layout, c: &Layout) -> Self {
        let batch = &c.shape[..c.rank() - 2];
        let stack = |layout: &Layout| {
            let matrix = &layout.shape[layout.rank() - 2..];
            let shape: Shape = batch.iter().chain(matrix).copied().collect();
            let mut stack = Stack::new(&layout.expand(&shape), batch.len());
            // An axis of one element may as well run along memory.
            stack.strides = [0, 1].map(|i| if matrix[i] <= 1 { 1 } else { stack.strides[i] });
            stack
        };
        let (rows, columns) = (c.shape[batch.len()], c.shape[batch.len() + 1]);
        let (depth, epilogue) = (a.shape[a.rank() - 1], op.epilogue);
        Self {
            a: stack(a),
            b: stack(b),
            c: stack(c),
            rows,
            depth,
            columns,
            epilogue,
            swapped: false,
        }
    }

    pub fn transposed(&self) -> Self {
        let flip = |stack: &Stack| Stack {
            outer: stack.outer.clone(),
            strides: [stack.strides[1], stack.strides[0]],
        };
        Self {
            a: flip(&self.b),
            b: flip(&self.a),
            c: flip(&self.c),
            rows: self.columns,
            columns: self.rows,
            swapped: !self.swapped,
            ..*self
        }
    }

    pub fn matrices(&self) -> usize {
        self.c.outer.numel()
    }

    /// The cycles by which to count its tasks, given those of its arithmetic.
    pub fn shared_as<T>(&self, cycles: f64) -> usize {
        let Self { rows, depth, columns, .. } = *self;
        let largest = (rows * depth).max(depth * columns).max(rows * columns);
        (cycles as usize).max(passing_over(largest * size_of::<T>()))
    }

    /// The addresses of A and B.
    pub fn factors(&self, operands: &[Address]) -> [Address; 2] {
        [operands[usize::from(self.swapped)], operands[usize::from(!self.swapped)]]
    }

    /// Runs the epilogue on a stored block of one matrix of C.
    ///
    /// # Safety
    /// The addresses must be those of this product's operands, and the block must lie within C.
    pub unsafe fn finish_block<T: Real>(&self, finish: Finish<T>, result: Address, block: &Block) {
        let Block { matrix, rows, columns } = block;
        let c = self.c.matrix::<T>(result, *matrix).from(rows.start, columns.start);
        let position = (c.start.addr() - result.0.addr()) / size_of::<T>();
        let (c, shape, channel) = match self.swapped {
            true => (c.transposed(), [columns.len(), rows.len()], rows.start),
            false => (c, [rows.len(), columns.len()], columns.start),
        };
        // SAFETY: the caller's contract.
        unsafe { finish.from(position, channel).apply(c, shape) }
    }
}

/// A rectangle of one matrix of C.
pub(super) struct Block {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}
