//! Packs a weight as transformed filters: for each panel of result channels, the planes `[depth, panel]`.
#![allow(unsafe_code)]

use std::ops::Range;

use super::tiling::{Planes, Tiling};
use super::transform::{self, Transforms};
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, Role};

/// The source channels whose filters are copied and transformed together, in the L1 cache.
const ROWS: usize = 8;

/// A panel of result channels, and where its filters start.
pub(super) struct Strip {
    pub channels: Range<usize>,
    depth: usize,
    start: usize,
}

impl Strip {
    /// All of them, and the elements of their filters.
    pub fn all<T: Real>(tiling: &Tiling, tiles: &Tiles<T>) -> (Vec<Self>, usize) {
        let (depth, mut len) = (tiling.patched.channels, 0);
        let strip = |channels: Range<usize>| {
            let start = len;
            len += tiling.planes() * Planes::<T>::len([depth, channels.len()]);
            Self { channels, depth, start }
        };
        (tiles.panels(0..tiling.tiled.channels).map(strip).collect(), len)
    }

    #[inline]
    pub fn planes<T>(&self, filters: Address) -> Planes<T> {
        Planes::new(filters.at(self.start), [self.depth, self.channels.len()])
    }
}

pub(in crate::backend::cpu::kernels::conv) struct Filters<T> {
    transforms: Box<dyn Transforms<T>>,
    copy: CopyMatrix<T>,
    strips: Vec<Strip>,
    /// The elements of all filters.
    pub len: usize,
    /// Where each tap starts in the weight, and its strides along the source and the result channels.
    taps: Vec<usize>,
    strides: [usize; 2],
    tasks: Cuts,
}

impl<T: Real> Filters<T> {
    pub fn new(op: &Conv, weight: &Layout, tile: [usize; 2], target: Target) -> Self {
        let tiling = Tiling::new(&op.shape, op.result, tile);
        let (strips, len) = Strip::all(&tiling, &Tiles::<T>::new(target));
        let (mut taps, mut strides) =
            (op.shape.tap_starts(weight), [1, 0].map(|it| weight.strides[it]));
        if op.result == Role::Input {
            taps.reverse();
            strides.reverse();
        }
        let tasks = target.cuts(strips.len() * strips[0].depth.div_ceil(ROWS), 1, len / 2);
        let (transforms, copy) = (transform::select(tiling, target), copier(target));
        Self { transforms, copy, strips, len, taps, strides, tasks }
    }
}

impl<T: Real> Kernel for Filters<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|units| {
            for unit in units {
                let (strip, first) =
                    (&self.strips[unit % self.strips.len()], unit / self.strips.len() * ROWS);
                let (rows, columns) = (ROWS.min(strip.depth - first), strip.channels.len());
                let planes = strip.planes::<T>(operands[1]);
                let planes = Planes { start: planes.plane(0).at(first, 0), ..planes };
                // SAFETY: the caller's contract, and no other task has these rows. The ends of ragged
                // rows are filled before they are read.
                unsafe {
                    for (index, &tap) in self.taps.iter().enumerate() {
                        let (from, to) =
                            (MatRef::new(operands[0].at(tap), self.strides), planes.plane(index));
                        if columns < planes.width {
                            to.start.write_bytes(0, rows * planes.width);
                        }
                        (self.copy)(from.from(first, strip.channels.start), to, [rows, columns]);
                    }
                    self.transforms.filters(planes, [rows, planes.width]);
                }
            }
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }
}
