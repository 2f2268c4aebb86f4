//! The forward pass, and the gradient of the input, from packed [`Filters`](super::Filters).
#![allow(unsafe_code)]

use std::ops::Range;

use super::filters::Strip;
use super::tiling::{Planes, Tiling};
use super::transform::{self, TileRange, Transforms};
use super::{NEAR_BYTES, prepare};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Target, thread_count};
use crate::base::Result;
use crate::ir::{Conv, Epilogue};

/// The planes of a block while the filters stay in the L2 cache beside them.
const BLOCK_BYTES: usize = 192 << 10;
/// The fewest tiles of a block, and those that repay reading the filters from further away. Tiles of 4 × 4
/// take half as many.
const TILES: [usize; 2] = [24, 72];
/// The result channels that share the work of finding a tile's pixels.
const CHANNELS: usize = 64;

pub(in crate::backend::cpu::kernels::conv) struct Data<T> {
    tiling: Tiling,
    transforms: Box<dyn Transforms<T>>,
    tiles: Tiles<T>,
    epilogue: Epilogue,
    strips: Vec<Strip>,
    /// The strips whose products are transformed together.
    together: usize,
    blocks: Cuts,
    /// Pieces of the strips, for when there are too few blocks.
    shares: Cuts,
    /// The shapes of a block's patches and of its products with some strips.
    work: [[usize; 2]; 2],
    slots: Slots,
}

impl<T: Real> Data<T> {
    pub fn new(op: &Conv, tile: [usize; 2], target: Target) -> Self {
        let tiles = Tiles::<T>::new(target);
        let (tiling, cycles) = prepare(&op.shape, op.result, tile, &tiles);
        let (strips, filters_len) = Strip::all(&tiling, &tiles);
        let together = (CHANNELS / tiles.width()).max(1);
        let widths = [
            tiling.patched.channels,
            (tiles.widest() + (together - 1) * tiles.width()).min(tiling.tiled.channels),
        ];
        let tile_bytes = tiling.planes() * (widths[0] + widths[1]) * size_of::<T>();
        let [fewest, most] = TILES.map(|count| if tile[1] > 2 { count / 2 } else { count });
        let is_far = filters_len * size_of::<T>() > NEAR_BYTES;
        let most = if is_far { most } else { (BLOCK_BYTES / tile_bytes).clamp(fewest, most) };
        // No sum runs across blocks, so there may be more of them for more threads.
        let wanted = target.task_count(cycles);
        let busy = wanted.min(thread_count().unwrap_or(1).max(2) * 2);
        let most = most.min((tiling.count() / busy.div_ceil(strips.len())).next_multiple_of(6));
        let most = (most / 6 * 6).max(TILES[0] / 2);
        let blocks = Cuts::at_most(tiling.count(), 6, most);
        let shares = Cuts::new(strips.len(), 1, busy.div_ceil(blocks.count));
        let work = widths.map(|width| [most, width]);
        let len = tiling.planes() * work.map(Planes::<T>::len).iter().sum::<usize>();
        let slots =
            Slots::new(Cuts::new(blocks.count * shares.count, 1, wanted), len * size_of::<T>());
        let (transforms, epilogue) = (transform::select(tiling, target), op.epilogue);
        Self { tiling, transforms, tiles, epilogue, strips, together, blocks, shares, work, slots }
    }

    /// Computes some tiles, or one `pixel` of each, for some strips. `outliers` is as for [`Transforms::patches`].
    ///
    /// # Safety
    /// As for [`Kernel::run`]. The tiles must lie in one block, and no other task may have these or `slot`.
    unsafe fn compute(
        &self,
        operands: &[Address],
        slot: Address,
        (tiles, strips): (Range<usize>, &[Strip]),
        pixel: Option<[usize; 2]>,
        outliers: &mut [bool],
    ) {
        let (finish, result, _) = Finish::<T>::bind(self.epilogue, operands);
        let depth = self.tiling.patched.channels;
        let mut part = TileRange { tiles, channels: 0..depth, pixel };
        let patches = Planes::new(slot.at(0), self.work[0]);
        let products = Planes::new(patches.plane(self.tiling.planes()).start, self.work[1]);
        // SAFETY: the caller's contract, and the slot has room for the largest block and strip.
        unsafe {
            self.transforms.patches(operands[0].at(0), &part, patches, outliers);
            for strips in strips.chunks(self.together) {
                part.channels = strips[0].channels.start..strips[strips.len() - 1].channels.end;
                for plane in 0..self.tiling.planes() {
                    for strip @ Strip { channels, .. } in strips {
                        let sums =
                            products.plane(plane).from(0, channels.start - part.channels.start);
                        let matrices =
                            [patches.plane(plane), strip.planes(operands[1]).plane(plane), sums];
                        self.tiles.multiply(
                            matrices,
                            [part.tiles.len(), depth, channels.len()],
                            std::ptr::null(),
                        );
                    }
                }
                self.transforms.to_tiles(products, &part, result.at(0), finish);
            }
        }
    }
}

impl<T: Real> Kernel for Data<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let [height, width] = self.tiling.tile;
        self.slots.run(operands[operands.len() - 1], |units, slot| {
            for unit in units {
                let (share, block) = self.shares.split(unit);
                // SAFETY: the caller's contract, and each task has its own units and slot.
                let compute = |tiles, pixel, outliers: &mut [bool]| unsafe {
                    self.compute(
                        operands,
                        slot,
                        (tiles, &self.strips[share.clone()]),
                        pixel,
                        outliers,
                    )
                };
                let (mut tiles, mut outliers) = (self.blocks.piece(block), [false; TILES[1]]);
                compute(tiles.clone(), None, &mut outliers);
                for run in outliers[..tiles.len()].chunk_by(|a, b| a == b) {
                    tiles = tiles.start..tiles.start + run.len();
                    for at in (0..height * width).filter(|_| run[0]) {
                        compute(tiles.clone(), Some([at / width, at % width]), &mut []);
                    }
                    tiles.start = tiles.end;
                }
            }
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.slots.bytes()
    }

    fn overhead_bytes(&self) -> usize {
        self.tiling.weight_bytes::<T>()
    }

    fn method(&self) -> String {
        let [height, width] = self.tiling.tile;
        format!("Winograd, tiles of {height}×{width}, {} tasks", self.slots.tasks.count)
    }
}
