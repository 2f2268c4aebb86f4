//! The forward pass, and the gradient of the input.
#![allow(unsafe_code)]

use std::ops::Range;

use super::transform::Transforms;
use super::{NEAR_BYTES, PLANES, Planes, Tiling};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::{Level, Real};
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Target, thread_count};
use crate::base::{Layout, Result};
use crate::ir::{Conv, Epilogue, Role};

/// The planes of a block while the filters stay in the L2 cache beside them, and its fewest tiles.
const BLOCK_BYTES: usize = 192 << 10;
const FEWEST_TILES: usize = 24;
/// The tiles of a block that repay reading the filters from further away.
const MOST_TILES: usize = 72;
/// The source channels whose filters are copied and transformed together, in the L1 cache.
const FILTER_ROWS: usize = 8;

pub(super) struct Data<T, L> {
    transforms: Transforms<T, L>,
    tiles: Tiles<T>,
    copy: CopyMatrix<T>,
    epilogue: Epilogue,
    /// Panels of result channels, each with where its filters start in the scratch.
    strips: Vec<(Range<usize>, usize)>,
    filters_len: usize,
    /// Where each tap starts in the weight, and its strides along the source and the result channels.
    taps: [usize; 9],
    weight_strides: [usize; 2],
    blocks: Cuts,
    /// Pieces of the strips, for when there are too few blocks.
    shares: Cuts,
    /// The shapes of a block's patches and of its products with one strip.
    work: [[usize; 2]; 2],
    filter_tasks: Cuts,
    slots: Slots,
}

impl<T: Real, L: Level> Data<T, L> {
    pub fn new(level: L, op: &Conv, weight: &Layout, cycles: usize, target: Target) -> Self {
        let (tiling, tiles) = (Tiling::new(&op.shape, op.result), Tiles::<T>::new(target));
        let (depth, mut filters_len) = (tiling.patched.channels, 0);
        let strip = |channels: Range<usize>| {
            let start = filters_len;
            filters_len += Planes::<T>::len([depth, channels.len()]);
            (channels, start)
        };
        let strips: Vec<_> = tiles.panels(0..tiling.tiled.channels).map(strip).collect();
        let [outputs, inputs, down, along] = [0, 1, 2, 3].map(|axis| weight.strides[axis]);
        let mut taps = std::array::from_fn(|tap| tap / 3 * down + tap % 3 * along);
        let mut weight_strides = [inputs, outputs];
        if op.result == Role::Input {
            taps.reverse();
            weight_strides.reverse();
        }
        let tile_bytes =
            PLANES * (depth + tiles.widest().min(tiling.tiled.channels)) * size_of::<T>();
        let most = match filters_len * size_of::<T>() > NEAR_BYTES {
            true => MOST_TILES,
            false => (BLOCK_BYTES / tile_bytes).clamp(FEWEST_TILES, MOST_TILES),
        };
        // No sum runs across blocks, so there may be more of them for more threads.
        let wanted = target.task_count(cycles);
        let busy = wanted.min(thread_count().unwrap_or(1).max(2) * 2);
        let most =
            most.min(tiling.count() / busy.div_ceil(strips.len()) / 6 * 6).max(FEWEST_TILES / 2);
        let blocks = Cuts::at_most(tiling.count(), 6, most);
        let shares = Cuts::new(strips.len(), 1, busy.div_ceil(blocks.count));
        let work = [[most, depth], [most, tiles.widest().min(tiling.tiled.channels)]];
        let bytes = work.map(Planes::<T>::len).iter().sum::<usize>() * size_of::<T>();
        Self {
            transforms: Transforms::new(level, tiling),
            tiles,
            copy: copier(target),
            epilogue: op.epilogue,
            filter_tasks: target.cuts(
                strips.len() * depth.div_ceil(FILTER_ROWS),
                1,
                filters_len / 2,
            ),
            strips,
            filters_len,
            taps,
            weight_strides,
            slots: Slots::new(Cuts::new(blocks.count * shares.count, 1, wanted), bytes),
            blocks,
            shares,
            work,
        }
    }

    #[inline(always)]
    fn filters(&self, scratch: Address, (channels, start): &(Range<usize>, usize)) -> Planes<T> {
        Planes::new(scratch.at(*start), [self.transforms.tiling.patched.channels, channels.len()])
    }

    /// # Safety
    /// The addresses must be those of the weight and the scratch, and no other task may have this unit.
    #[inline(always)]
    unsafe fn transform_filters(&self, weight: Address, scratch: Address, unit: usize) {
        let (strip, first) =
            (&self.strips[unit % self.strips.len()], unit / self.strips.len() * FILTER_ROWS);
        let rows = first..(first + FILTER_ROWS).min(self.transforms.tiling.patched.channels);
        let planes = self.filters(scratch, strip);
        // SAFETY: the caller's contract. The ends of ragged rows are filled before they are read.
        unsafe {
            for (index, &tap) in self.taps.iter().enumerate() {
                let from =
                    MatRef::new(weight.at(tap), self.weight_strides).from(first, strip.0.start);
                let to = planes.plane(index).from(first, 0);
                if strip.0.len() < planes.width {
                    to.start.write_bytes(0, rows.len() * planes.width);
                }
                (self.copy)(from, to, [rows.len(), strip.0.len()]);
            }
            self.transforms.filters(planes, rows);
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], with the filters transformed. No other task may have this unit or `slot`.
    #[inline(always)]
    unsafe fn run_unit(&self, operands: &[Address], unit: usize, slot: Address) {
        let (finish, result, scratch) = Finish::<T>::bind(self.epilogue, operands);
        let (share, block) = self.shares.split(unit);
        let (tiles, depth) = (self.blocks.piece(block), self.transforms.tiling.patched.channels);
        let patches = Planes::new(slot.at(0), self.work[0]);
        let products = Planes::new(patches.end(), self.work[1]);
        // SAFETY: the caller's contract, and the slot has room for the largest block and strip.
        unsafe {
            self.transforms.patches(operands[0].at(0), [&tiles, &(0..depth)], patches);
            for strip @ (channels, _) in &self.strips[share] {
                let filters = self.filters(scratch, strip);
                for plane in 0..PLANES {
                    let matrices =
                        [patches.plane(plane), filters.plane(plane), products.plane(plane)];
                    self.tiles.multiply(
                        matrices,
                        [tiles.len(), depth, channels.len()],
                        std::ptr::null(),
                    );
                }
                self.transforms.to_tiles(products, [&tiles, channels], result.at(0), finish);
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Data<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (level, scratch) = (self.transforms.level, operands[operands.len() - 1]);
        self.filter_tasks.run(|units| {
            level.enter(
                #[inline(always)]
                || {
                    for unit in units {
                        // SAFETY: the caller's contract, and each task has its own units.
                        unsafe { self.transform_filters(operands[1], scratch, unit) };
                    }
                },
            );
        });
        self.slots.run(Address(scratch.at::<T>(self.filters_len).cast()), |units, slot| {
            level.enter(
                #[inline(always)]
                || {
                    for unit in units {
                        // SAFETY: the caller's contract, and each task has its own units and slot.
                        unsafe { self.run_unit(operands, unit, slot) };
                    }
                },
            );
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.filters_len * size_of::<T>() + self.slots.bytes()
    }

    fn method(&self) -> String {
        format!("Winograd, {} tasks", self.slots.tasks.count)
    }
}
