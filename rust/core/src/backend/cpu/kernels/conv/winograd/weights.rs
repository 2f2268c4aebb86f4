//! The gradient of the weight. Each plane is a product over the tiles, of the patches of the input and the
//! tiles of the output's gradient. The tiles are cut into parts, whose gradients are summed in order.
#![allow(unsafe_code)]

use std::ops::Range;

use super::transform::Transforms;
use super::{PLANES, Planes, Tiling};
use crate::backend::cpu::kernels::finish::sum_parts;
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::{Level, Real};
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::Result;
use crate::ir::{ConvShape, Role};

/// The tiles of a block, and the channels on each side of a unit. Its three sets of planes then take 768 KiB
/// in f32, which suits an L2 cache of 1 MiB.
const BLOCK_TILES: usize = 64;
const CHANNELS: usize = 64;
/// The fewest tiles of a part, which repay its last transform.
const PART_TILES: usize = 128;

pub(super) struct Weights<T, L> {
    transforms: Transforms<T, L>,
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

impl<T: Real, L: Level> Weights<T, L> {
    pub fn new(level: L, shape: &ConvShape, cycles: usize, target: Target) -> Self {
        let (tiling, tiles) = (Tiling::new(shape, Role::Weight), Tiles::<T>::new(target));
        let channels = [shape.inputs, shape.outputs];
        let whole = |channels: usize| channels / tiles.lanes * tiles.lanes;
        let [inputs, outputs] = channels.map(|it| Cuts::at_most(whole(it), tiles.lanes, CHANNELS));
        let wanted = target.task_count(cycles).min(32);
        let parts = wanted.div_ceil(inputs.count * outputs.count).min(tiling.count() / PART_TILES);
        let parts = Cuts::new(tiling.count(), 1, 1 << parts.max(1).ilog2());
        let [rows, columns] = channels.map(|it| whole(it).min(CHANNELS) + it % tiles.lanes);
        let work = [[BLOCK_TILES, rows], [BLOCK_TILES, columns], [rows, columns]];
        let bytes = work.map(Planes::<T>::len).iter().sum::<usize>() * size_of::<T>();
        let slots =
            Slots::new(Cuts::new(parts.count * inputs.count * outputs.count, 1, wanted), bytes);
        Self {
            transforms: Transforms::new(level, tiling),
            tiles,
            parts,
            inputs,
            outputs,
            work,
            slots,
        }
    }

    fn weight_len(&self) -> usize {
        9 * self.transforms.tiling.patched.channels * self.transforms.tiling.tiled.channels
    }

    /// # Safety
    /// As for [`Kernel::run`], and no other task may have this unit or `slot`.
    #[inline(always)]
    unsafe fn run_unit(&self, operands: &[Address], unit: usize, slot: Address) {
        let (it, [input, grad, result, scratch]) =
            (&self.transforms, [0, 1, 2, 3].map(|at| operands[at]));
        let (all_inputs, all_outputs) = (it.tiling.patched.channels, it.tiling.tiled.channels);
        let (band, outputs) = (
            unit / self.outputs.count,
            piece(self.outputs, unit % self.outputs.count, all_outputs),
        );
        let (part, inputs) =
            (band / self.inputs.count, piece(self.inputs, band % self.inputs.count, all_inputs));
        let patches = Planes::new(slot.at(0), self.work[0]);
        let tiles = Planes::new(patches.end(), self.work[1]);
        let sums = Planes::new(tiles.end(), self.work[2]);
        let own = self.parts.piece(part);
        // SAFETY: the caller's contract, and the slot has room for the largest block and pieces.
        unsafe {
            for block in Cuts::at_most(own.len(), 1, BLOCK_TILES).pieces() {
                let (is_first, block) =
                    (block.start == 0, own.start + block.start..own.start + block.end);
                it.patches(input.at(0), [&block, &inputs], patches);
                it.tiles(grad.at(0), [&block, &outputs], tiles);
                for plane in 0..PLANES {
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

impl<T: Real, L: Level> Kernel for Weights<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (result, scratch) = (operands[2], operands[3]);
        self.slots.run(scratch, |units, slot| {
            self.transforms.level.enter(
                #[inline(always)]
                || {
                    for unit in units {
                        // SAFETY: the caller's contract, and each task has its own units and slot.
                        unsafe { self.run_unit(operands, unit, slot) };
                    }
                },
            );
        });
        let others = Address(scratch.at::<T>(self.partial(1)).cast());
        // SAFETY: every task has finished, and each part is a whole weight.
        unsafe { sum_parts::<T>(result, others, self.parts.count - 1, self.weight_len()) };
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.partial(self.parts.count) * size_of::<T>()
    }

    fn method(&self) -> String {
        format!("Winograd, {} parts, {} tasks", self.parts.count, self.slots.tasks.count)
    }
}
