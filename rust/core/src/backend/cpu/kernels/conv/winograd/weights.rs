//! The gradient of the weight. Each plane is a product over the tiles, of the patches of the input and the
//! tiles of the output's gradient. The tiles are cut into parts, whose gradients are summed in order.
#![allow(unsafe_code)]

use std::ops::Range;

use super::prepare;
use super::rules::taps;
use super::tiling::{Planes, Tiling};
use super::transform::{self, TileRange, Transforms};
use crate::backend::cpu::kernels::finish::sum_parts;
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::Result;
use crate::ir::{ConvShape, Role};

/// The tiles of a block of an image, and the channels on each side of a unit. On Zen 3, half or twice as many
/// of either did no better.
const BLOCK_TILES: usize = 64;
const CHANNELS: usize = 64;
/// The fewest tiles of a part, which repay its last transform.
const PART_TILES: usize = 32;

pub(in crate::backend::cpu::kernels::conv) struct Weights<T> {
    tiling: Tiling,
    transforms: Box<dyn Transforms<T>>,
    tiles: Tiles<T>,
    /// A unit of work is one piece of each.
    parts: Cuts,
    inputs: Cuts,
    outputs: Cuts,
    /// The shapes of a block's patches, of its tiles, and of their sums.
    work: [[usize; 2]; 3],
    slots: Slots,
}

/// A piece of the channels. `cuts` has their whole vectors, and the last piece takes the rest too.
fn piece(cuts: Cuts, index: usize, channels: usize) -> Range<usize> {
    let piece = cuts.piece(index);
    piece.start..if index + 1 == cuts.count { channels } else { piece.end }
}

impl<T: Real> Weights<T> {
    pub fn new(shape: &ConvShape, tile: [usize; 2], target: Target) -> Self {
        let tiles = Tiles::<T>::new(target);
        let (tiling, cycles) = prepare(shape, Role::Weight, tile, &tiles);
        let channels = [shape.inputs, shape.outputs];
        let whole = |channels: usize| channels / tiles.lanes * tiles.lanes;
        let [inputs, outputs] = channels.map(|it| Cuts::at_most(whole(it), tiles.lanes, CHANNELS));
        let wanted = target.task_count(cycles).min(32);
        let parts = wanted.div_ceil(inputs.count * outputs.count).min(tiling.count() / PART_TILES);
        let parts = Cuts::new(tiling.count(), 1, 1 << parts.max(1).ilog2());
        let [rows, columns] = channels.map(|it| whole(it).min(CHANNELS) + it % tiles.lanes);
        let block = if tile[0] == 1 { 2 * BLOCK_TILES } else { BLOCK_TILES };
        let work = [[block, rows], [block, columns], [rows, columns]];
        let bytes =
            tiling.planes() * work.map(Planes::<T>::len).iter().sum::<usize>() * size_of::<T>();
        let slots =
            Slots::new(Cuts::new(parts.count * inputs.count * outputs.count, 1, wanted), bytes);
        Self {
            tiling,
            transforms: transform::select(tiling, target),
            tiles,
            parts,
            inputs,
            outputs,
            work,
            slots,
        }
    }

    fn weight_len(&self) -> usize {
        let Tiling { tile, patched, tiled, .. } = self.tiling;
        taps(tile[0]) * taps(tile[1]) * patched.channels * tiled.channels
    }

    /// # Safety
    /// As for [`Kernel::run`], and no other task may have this unit or `slot`.
    unsafe fn run_unit(&self, operands: &[Address], unit: usize, slot: Address) {
        let (it, [input, grad, result, scratch]) =
            (&self.transforms, [0, 1, 2, 3].map(|at| operands[at]));
        let (all_inputs, all_outputs) = (self.tiling.patched.channels, self.tiling.tiled.channels);
        let (band, outputs) = (
            unit / self.outputs.count,
            piece(self.outputs, unit % self.outputs.count, all_outputs),
        );
        let (part, inputs) =
            (band / self.inputs.count, piece(self.inputs, band % self.inputs.count, all_inputs));
        let planes = self.tiling.planes();
        let patches = Planes::new(slot.at(0), self.work[0]);
        let tiles = Planes::new(patches.plane(planes).start, self.work[1]);
        let sums = Planes::new(tiles.plane(planes).start, self.work[2]);
        let own = self.parts.piece(part);
        // SAFETY: the caller's contract, and the slot has room for the largest block and pieces.
        unsafe {
            for block in Cuts::at_most(own.len(), 1, self.work[0][0]).pieces() {
                let (is_first, block) =
                    (block.start == 0, own.start + block.start..own.start + block.end);
                let part = |channels: &Range<usize>| TileRange {
                    tiles: block.clone(),
                    channels: channels.clone(),
                    pixel: None,
                };
                it.patches(input.at(0), &part(&inputs), patches, &mut []);
                it.tiles(grad.at(0), &part(&outputs), tiles);
                for plane in 0..planes {
                    let matrices =
                        [patches.plane(plane).transposed(), tiles.plane(plane), sums.plane(plane)];
                    let addend = if is_first { std::ptr::null() } else { matrices[2].start };
                    self.tiles.multiply(
                        matrices,
                        [inputs.len(), block.len(), outputs.len()],
                        addend,
                    );
                }
            }
            let weight = if part == 0 { result.at::<T>(0) } else { scratch.at(self.partial(part)) };
            let start = weight.add(inputs.start * all_outputs + outputs.start);
            let taps = Planes { start, width: all_outputs, apart: all_inputs * all_outputs };
            it.to_filters(sums, [inputs.len(), outputs.len()], taps);
        }
    }

    /// Where a part after the first lies in the scratch, which starts with the slots.
    fn partial(&self, part: usize) -> usize {
        self.slots.bytes() / size_of::<T>() + (part - 1) * self.weight_len()
    }
}

impl<T: Real> Kernel for Weights<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (result, scratch) = (operands[2], operands[3]);
        self.slots.run(scratch, |units, slot| {
            // SAFETY: the caller's contract, and each task has its own units and slot.
            units.for_each(|unit| unsafe { self.run_unit(operands, unit, slot) });
        });
        let others = Address(scratch.at::<T>(self.partial(1)).cast());
        // SAFETY: every task has finished, and each part is a whole weight.
        unsafe { sum_parts::<T>(result, others, self.parts.count - 1, self.weight_len()) };
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.partial(self.parts.count) * size_of::<T>()
    }

    /// The sums are written, and read by the last transform.
    fn overhead_bytes(&self) -> usize {
        2 * self.tiling.weight_bytes::<T>()
    }

    fn method(&self) -> String {
        let ([height, width], parts) = (self.tiling.tile, self.parts.count);
        format!(
            "Winograd, tiles of {height}×{width}, {parts} parts, {} tasks",
            self.slots.tasks.count
        )
    }
}
