//! A recurrence over a whole sequence, as one instruction each way.
//!
//! The weight is packed once. Rows of the batch never meet, so each task takes its own through all the
//! steps, and the threads meet only at the end. A step is one product, and then the gates of each row.
#![allow(unsafe_code)]

mod backward;
mod forward;

use std::ops::Range;

pub(super) use self::backward::select as select_backward;
pub(super) use self::forward::select;
use super::matrix::{CopyMatrix, MatRef, copier};
use super::tile::Tiles;
use super::{Address, Request};
use crate::backend::cpu::simd::{Level, Real};
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::backend::cpu::thread_count;
use crate::base::Result;
use crate::ir::Recurrent;

/// The fewest rows of a task. Each task reads the whole weight at every step.
const FEWEST_ROWS: usize = 4;

/// What both directions know.
struct Sequence<T, L> {
    level: L,
    op: Recurrent,
    length: usize,
    batch: usize,
    size: usize,
    /// The most tasks.
    tasks: usize,
    tiles: Tiles<T>,
    copy: CopyMatrix<T>,
    /// The weight as the second factor of a step's product: its depth and columns, and their strides.
    weight: [[usize; 2]; 2],
    /// If not, the weight is read as it lies.
    packs: bool,
}

impl<T: Real, L: Level> Sequence<T, L> {
    /// Backwards, the product is with the weight itself, and forwards with its transpose.
    fn new(level: L, op: Recurrent, is_backward: bool, request: &mut Request) -> Self {
        if op.has_lengths {
            request.require_row_major(op.float_count());
        }
        let (from_input, weight) = (request.input(0), request.input(op.weight_at()));
        let (length, [rows, size]) = (from_input.shape[0], [weight.shape[0], weight.shape[1]]);
        let (batch, order) =
            (from_input.numel() / length / rows, if is_backward { [0, 1] } else { [1, 0] });
        let tiles = Tiles::new(request.target);
        let cycles = from_input.numel().saturating_mul(2 + size / tiles.lanes / 2);
        let weight = [order.map(|axis| weight.shape[axis]), order.map(|axis| weight.strides[axis])];
        Self {
            level,
            op,
            length,
            batch,
            size,
            tasks: request.target.task_count(cycles).min(batch / FEWEST_ROWS).max(1),
            tiles,
            copy: copier(request.target),
            weight,
            packs: length > 1 || weight[1][1] != 1,
        }
    }

    /// The elements of the scratch that the packed weight takes.
    fn packed_len(&self) -> usize {
        if self.packs { self.weight[0][0] * self.weight[0][1] } else { 0 }
    }

    /// One panel of the weight, as the product reads it.
    #[inline(always)]
    fn panel(&self, operands: &[Address], columns: &Range<usize>) -> MatRef<T> {
        match self.packs {
            true => MatRef::new(
                operands[operands.len() - 1].at(self.weight[0][0] * columns.start),
                [columns.len(), 1],
            ),
            false => MatRef::new(operands[self.op.weight_at()].at(columns.start), self.weight[1]),
        }
    }

    /// Packs the weight, and then gives each task its rows.
    ///
    /// # Safety
    /// As for [`super::Kernel::run`].
    unsafe fn run(&self, operands: &[Address], rows: impl Fn(Range<usize>) + Sync) -> Result<()> {
        let [depth, width] = self.weight[0];
        if self.packs {
            let panels = self.tiles.panels(0..width).count();
            let tasks =
                if self.tasks > 1 { passing_over(self.packed_len() * size_of::<T>()) } else { 0 };
            Cuts::for_work(panels, 1, tasks).run(|piece| {
                let weight = MatRef::new(operands[self.op.weight_at()].at::<T>(0), self.weight[1]);
                for columns in self.tiles.panels(0..width).take(piece.end).skip(piece.start) {
                    // SAFETY: the caller's contract, and no other task has this panel.
                    unsafe {
                        (self.copy)(
                            weight.from(0, columns.start),
                            self.panel(operands, &columns),
                            [depth, columns.len()],
                        )
                    };
                }
            });
        }
        // A row's bits do not depend on the rows beside it, so the threads may decide the tasks.
        Cuts::new(self.batch, 1, self.tasks.min(thread_count()?)).run(rows);
        Ok(())
    }

    /// The step that runs at a position in the order of the forward pass.
    #[inline(always)]
    fn time(&self, position: usize) -> usize {
        if self.op.reverse { self.length - 1 - position } else { position }
    }

    /// Which of some rows have ended before a step, counted from the first of them.
    ///
    /// # Safety
    /// `operands` must start with the inputs, which must have these rows.
    #[inline(always)]
    unsafe fn ended(
        &self,
        operands: &[Address],
        rows: &Range<usize>,
        position: usize,
    ) -> impl Iterator<Item = usize> {
        // SAFETY: the caller's contract.
        let lengths = self
            .op
            .operands(operands)
            .lengths
            .map(|it| unsafe { it.slice::<i64>(rows.start, rows.len()) });
        let time = self.time(position) as i64;
        lengths
            .unwrap_or_default()
            .iter()
            .enumerate()
            .filter(move |pair| *pair.1 <= time)
            .map(|pair| pair.0)
    }

    /// `C = A · weight + addend` for dense rows. The addend is null, or is laid out as C is.
    ///
    /// # Safety
    /// All must be valid for that many rows, the weight be packed, and C overlap only the addend.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        operands: &[Address],
        a: *const T,
        c: *mut T,
        addend: *const T,
        count: usize,
    ) {
        let [depth, width] = self.weight[0];
        for columns in self.tiles.panels(0..width) {
            let b = self.panel(operands, &columns);
            let a = MatRef::new(a.cast_mut(), [depth, 1]);
            let c = MatRef::new(c.wrapping_add(columns.start), [width, 1]);
            let addend = if addend.is_null() { addend } else { addend.wrapping_add(columns.start) };
            // SAFETY: the caller's contract.
            unsafe { self.tiles.multiply([a, b, c], [count, depth, columns.len()], addend) };
        }
    }
}

/// The first `N` runs of `len` elements.
#[inline(always)]
fn runs<T, const N: usize>(mut row: &[T], len: usize) -> [&[T]; N] {
    std::array::from_fn(|_| row.split_off(..len).expect("the row has as many"))
}

#[inline(always)]
fn runs_mut<T, const N: usize>(mut row: &mut [T], len: usize) -> [&mut [T]; N] {
    std::array::from_fn(|_| row.split_off_mut(..len).expect("the row has as many"))
}
