//! A recurrence over a whole sequence, as one instruction each way.
//!
//! The weight is packed once. Rows of the batch never meet, so each task takes its own through all the
//! steps, and the threads meet only at the end. A step is one product, and then the gates of each row.
#![allow(unsafe_code)]

mod backward;
mod forward;
mod rounded;

use std::ops::Range;

pub(super) use self::backward::select as select_backward;
pub(super) use self::forward::select;
use self::rounded::Rounded;
pub(super) use self::rounded::estimate;
use super::bfloat16::Unit;
use super::matrix::{CopyMatrix, MatRef, copier};
use super::tile::Tiles;
use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real};
use crate::backend::cpu::tasks::{Cuts, Slots, passing_over};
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
    /// Its tasks are the most that there may be.
    slots: Slots,
    tiles: Tiles<T>,
    copy: CopyMatrix<T>,
    /// The weight as the second factor of a step's product: its depth and columns, and their strides.
    weight: [[usize; 2]; 2],
    /// If not, the weight is read as it lies.
    packs: bool,
    /// Takes the place of the tiles.
    rounded: Option<Rounded>,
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
        let rounded = Unit::of(request.target, op.precision)
            .map(|unit| Rounded::new(weight.permute(&[order[1], order[0]]), unit, request.target));
        let tasks = Cuts::new(batch, 1, request.target.task_count(cycles).min(batch / FEWEST_ROWS));
        let weight = [order.map(|axis| weight.shape[axis]), order.map(|axis| weight.strides[axis])];
        Self {
            level,
            op,
            length,
            batch,
            size,
            slots: Slots::new(tasks, rounded.as_ref().map_or(0, Rounded::slot_bytes)),
            rounded,
            tiles,
            copy: copier(request.target),
            weight,
            packs: length > 1 || weight[1][1] != 1,
        }
    }

    /// The bytes at the start of the scratch that the packed weight takes.
    fn packed_bytes(&self) -> usize {
        match &self.rounded {
            Some(rounded) => rounded.conversion.bytes(),
            None => {
                usize::from(self.packs) * self.weight[0][0] * self.weight[0][1] * size_of::<T>()
            }
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.packed_bytes() + self.slots.bytes()
    }

    fn method(&self) -> String {
        let unit = self.rounded.as_ref().map(|rounded| rounded.unit.method() + ", ");
        format!("{}at most {} tasks", unit.unwrap_or_default(), self.slots.tasks.count)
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

    /// Packs the weight, and then gives each task its rows and its slot of the scratch.
    ///
    /// # Safety
    /// As for [`super::Kernel::run`].
    unsafe fn run(
        &self,
        operands: &[Address],
        rows: impl Fn(Range<usize>, Address) + Sync,
    ) -> Result<()> {
        let ([depth, width], scratch, mut slots) =
            (self.weight[0], operands[operands.len() - 1], self.slots);
        if let Some(rounded) = &self.rounded {
            // SAFETY: the caller's contract.
            unsafe {
                rounded.converter.run(&[operands[self.op.weight_at()], scratch, Address::NULL])?
            };
        } else if self.packs {
            let panels = self.tiles.panels(0..width).count();
            let tasks = if slots.tasks.count > 1 { passing_over(self.packed_bytes()) } else { 0 };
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
        slots.tasks = Cuts::new(self.batch, 1, slots.tasks.count.min(thread_count()?));
        let unit = self.rounded.as_ref().map(|rounded| rounded.unit);
        slots.run(Address(scratch.at(self.packed_bytes())), |own, slot| {
            Unit::enter_any(unit, || rows(own, slot))
        });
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
    /// It must run in a task of [`Sequence::run`], with that task's slot. All must be valid for that many rows,
    /// and C overlap only the addend.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        operands: &[Address],
        slot: Address,
        a: *const T,
        c: *mut T,
        addend: *const T,
        count: usize,
    ) {
        if let Some(rounded) = &self.rounded {
            let scratch = [operands[operands.len() - 1], slot];
            // SAFETY: the caller's contract, and only f32 is ever rounded.
            return unsafe { rounded.multiply(scratch, a.cast(), c.cast(), addend.cast(), count) };
        }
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
