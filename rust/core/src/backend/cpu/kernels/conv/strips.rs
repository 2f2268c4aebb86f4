//! Packs a weight for the direct method: `[tap, depth, panel]` for each panel of result channels, which
//! a tile reads in sequence.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, Role};

/// A panel of result channels.
pub(super) struct Strip {
    pub channels: Range<usize>,
    /// The first source channel.
    pub source: usize,
    /// Where its packed weights start, and the length of their rows.
    pub start: usize,
    pub width: usize,
}

pub(super) struct Strips {
    pub all: Vec<Strip>,
    /// The source channels of one tap.
    pub depth: usize,
    /// The elements of all packed weights.
    pub len: usize,
}

impl Strips {
    pub fn new<T: Real>(op: &Conv, tiles: &Tiles<T>) -> Self {
        let shape = &op.shape;
        if shape.is_depthwise() {
            let width = shape.groups.next_multiple_of(tiles.lanes);
            let all = vec![Strip { channels: 0..shape.groups, source: 0, start: 0, width }];
            return Self { all, depth: 1, len: shape.taps() * width };
        }
        let (groups, depth, columns) = match op.result {
            Role::Output => (shape.groups, shape.inputs, shape.outputs),
            _ => (shape.groups, shape.outputs, shape.inputs),
        };
        let (mut all, mut len) = (Vec::new(), 0);
        for group in 0..groups {
            for channels in tiles.panels(group * columns..(group + 1) * columns) {
                let width = channels.len().next_multiple_of(tiles.lanes);
                all.push(Strip { channels, source: group * depth, start: len, width });
                len += shape.taps() * depth * width;
            }
        }
        Self { all, depth, len }
    }
}

pub(super) struct Pack<T> {
    pub strips: Strips,
    copy: CopyMatrix<T>,
    /// Where each strip and each tap starts in the weight, and its strides down and along a strip.
    starts: Vec<usize>,
    taps: Vec<usize>,
    strides: [usize; 2],
    tasks: Cuts,
}

impl<T: Real> Pack<T> {
    pub fn new(op: &Conv, weight: &Layout, target: Target) -> Self {
        let tiles = &Tiles::<T>::new(target);
        let (strips, [outputs, inputs]) =
            (Strips::new(op, tiles), [0, 1].map(|it| weight.strides[it]));
        let is_forward = op.result == Role::Output || op.shape.is_depthwise();
        let start = |strip: &Strip| match is_forward {
            true => strip.channels.start * outputs,
            false => strip.source * outputs + strip.channels.start % op.shape.inputs * inputs,
        };
        Self {
            copy: copier(target),
            starts: strips.all.iter().map(start).collect(),
            taps: op.shape.tap_starts(weight),
            strides: if is_forward { [inputs, outputs] } else { [outputs, inputs] },
            tasks: target.cuts(strips.all.len(), 1, strips.len / 2),
            strips,
        }
    }
}

impl<T: Real> Kernel for Pack<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Strips { all, depth, .. } = &self.strips;
        self.tasks.run(|strips| {
            for (strip, start) in all[strips.clone()].iter().zip(&self.starts[strips]) {
                let packed = MatRef::new(operands[1].at(strip.start), [strip.width, 1]);
                for (index, tap) in self.taps.iter().enumerate() {
                    let from = MatRef::new(operands[0].at(start + tap), self.strides);
                    let shape = [*depth, strip.channels.len()];
                    // SAFETY: the caller's contract, and no other task has this strip.
                    unsafe { (self.copy)(from, packed.from(index * depth, 0), shape) };
                }
            }
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }
}
