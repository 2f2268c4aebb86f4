//! The copy that moves a tensor's innermost axis outside two others, of which the last is short. It turns
//! the gradient of a convolution's weight, `(kH, kW, in, out)`, into PyTorch's `(out, in, kH, kW)`.
//!
//! As a stack of transposes, each would write rows of `kH * kW` elements, which fill no vector and no
//! cache line. So a block of the source's rows is first gathered in the order of the two inner axes,
//! and that is transposed as one matrix.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::simd::prefetch;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{DType, Layout, Result, with_element};

/// A block has so many rows of the result, and at most so many columns. It stays in the L2 cache.
const ROWS: usize = 128;
const COLUMNS: usize = 160;
/// It keeps the stage's columns out of one set of the cache.
const PADDING: usize = 16;
/// The rows of the result that are written while the next ones are fetched.
const BAND: usize = 16;
/// With longer rows than this, the plain transposes fill their vectors.
const MOST_TAPS: usize = 32;

struct Gatherer<T> {
    /// The extents of the result, and the steps of each in the source.
    shape: [usize; 3],
    steps: [usize; 3],
    row_step: usize,
    /// How many of the middle axis a block has.
    depth: usize,
    /// Over the blocks.
    tasks: Cuts,
    copy: CopyMatrix<T>,
}

/// `layouts` are the coalesced ones of the result and of the source.
pub(super) fn select(target: Target, dtype: DType, layouts: &[Layout]) -> Option<Box<dyn Kernel>> {
    let (&[rows, middle, taps], to, from) = (&layouts[0].shape[..], &layouts[0], &layouts[1])
    else {
        return None;
    };
    if taps > MOST_TAPS || to.strides[1..] != [taps, 1] || from.strides[0] != 1 || rows < 8 {
        return None;
    }
    let depth = (COLUMNS / taps).min(16);
    let blocks = rows.div_ceil(ROWS) * middle.div_ceil(depth);
    let tasks = Cuts::new(blocks, 1, target.task_count(to.numel() * dtype.size() / 12));
    let (shape, steps) = ([rows, middle, taps], [0, 1, 2].map(|axis| from.strides[axis]));
    Some(with_element!(dtype, T => {
        let (row_step, copy) = (to.strides[0], copier::<T>(target));
        Box::new(Gatherer { shape, steps, row_step, depth, tasks, copy })
    }))
}

/// The CPU follows too few streams to fetch so many short runs by itself.
fn fetch<T>(start: *const T, len: usize) {
    (0..len).step_by(64 / size_of::<T>()).for_each(|at| prefetch(start.wrapping_add(at)));
}

impl<T: Copy> Kernel for Gatherer<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let ([rows, middle, taps], [_, middle_step, tap_step]) = (self.shape, self.steps);
        let (from, to, row_blocks) = (operands[0], operands[1], rows.div_ceil(ROWS));
        self.tasks.run(|blocks| {
            let mut stage = [const { MaybeUninit::<[T; ROWS + PADDING]>::uninit() }; COLUMNS];
            for block in blocks {
                let (row, first) = (block % row_blocks * ROWS, block / row_blocks * self.depth);
                let (height, depth) = (ROWS.min(rows - row), self.depth.min(middle - first));
                // SAFETY: the block lies within both layouts, and no other task has it. The copy reads
                // only the part of the stage that has been filled.
                unsafe {
                    for tap in 0..taps {
                        for index in 0..depth {
                            let run =
                                from.at::<T>(row + (first + index) * middle_step + tap * tap_step);
                            fetch(run.wrapping_add(tap_step), height);
                            run.copy_to_nonoverlapping(
                                stage[index * taps + tap].as_mut_ptr().cast(),
                                height,
                            );
                        }
                    }
                    let staged = MatRef::new(stage.as_mut_ptr().cast::<T>(), [1, ROWS + PADDING]);
                    let part =
                        MatRef::new(to.at(row * self.row_step + first * taps), [self.row_step, 1]);
                    for band in (0..height).step_by(BAND) {
                        for ahead in band + BAND..height.min(band + 2 * BAND) {
                            fetch(part.at(ahead, 0), depth * taps);
                        }
                        let shape = [BAND.min(height - band), depth * taps];
                        (self.copy)(staged.from(band, 0), part.from(band, 0), shape);
                    }
                }
            }
        });
        Ok(())
    }
}
