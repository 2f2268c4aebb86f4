//! Which source pixels each result pixel reads, and the copy of those windows into the rows of a left factor.
//!
//! The forward pass has one phase. The gradient of the input has one for each remainder of a position by the
//! stride, with only the taps that reach such positions.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::backend::cpu::Target;
use crate::backend::cpu::kernels::bfloat16::{LANES, Packed};
use crate::backend::cpu::kernels::conv::blocks::classify;
use crate::backend::cpu::simd::{Level, with_level};
use crate::ir::{ConvAxis, ConvShape, Role};

/// The taps of an axis, in classes that reach the same positions. It does not depend on the padding.
pub(super) fn tap_classes(axis: &ConvAxis, result: Role) -> Vec<(usize, Vec<usize>)> {
    classify(
        axis.taps,
        |tap| if result == Role::Output { 0 } else { tap * axis.dilation % axis.stride },
    )
}

/// Result positions of one axis that use the same taps: `first + j · step` reads `j · advance + offset`.
pub(super) struct AxisPhase {
    first: usize,
    step: usize,
    count: usize,
    advance: usize,
    /// One for each tap. The sum wraps round, and is padding unless it is below `sources`.
    offsets: Vec<usize>,
    sources: usize,
    /// Which of the [`tap_classes`] it uses, if it has any taps.
    pub class: Option<usize>,
}

fn axis_phases(axis: &ConvAxis, result: Role) -> Vec<AxisPhase> {
    let &ConvAxis { input, output, taps, stride, padding, dilation } = axis;
    if result == Role::Output {
        let offsets = (0..taps).map(|tap| (tap * dilation).wrapping_sub(padding)).collect();
        return vec![AxisPhase {
            first: 0,
            step: 1,
            count: output,
            advance: stride,
            offsets,
            sources: input,
            class: Some(0),
        }];
    }
    let classes = tap_classes(axis, result);
    let phase = |first: usize| {
        let class = classes.iter().position(|class| class.0 == (first + padding) % stride);
        let offset =
            |tap: &usize| ((first + padding) / stride).wrapping_sub(tap * dilation / stride);
        let offsets = class.iter().flat_map(|&class| &classes[class].1).map(offset).collect();
        let count = (input - first).div_ceil(stride);
        AxisPhase { first, step: stride, count, advance: 1, offsets, sources: output, class }
    };
    (0..stride.min(input)).map(phase).collect()
}

pub(super) struct StridePhases([Vec<AxisPhase>; 2]);

impl StridePhases {
    pub fn new(shape: &ConvShape, result: Role) -> Self {
        Self(shape.axes.each_ref().map(|axis| axis_phases(axis, result)))
    }

    pub fn all(&self) -> impl Iterator<Item = StridePhase<'_>> {
        self.0[0]
            .iter()
            .flat_map(|down| self.0[1].iter().map(move |along| StridePhase { down, along }))
    }
}

/// Its pixels are numbered in row-major order through all images, and its taps in row-major order too.
#[derive(Clone, Copy)]
pub(super) struct StridePhase<'a> {
    pub down: &'a AxisPhase,
    pub along: &'a AxisPhase,
}

/// Some pixels of a phase that lie in one line.
struct Run {
    image: usize,
    y: usize,
    xs: Range<usize>,
}

impl StridePhase<'_> {
    /// Those of one image.
    pub fn pixels(self) -> usize {
        self.down.count * self.along.count
    }

    pub fn taps(self) -> usize {
        self.down.offsets.len() * self.along.offsets.len()
    }

    #[inline(always)]
    fn runs(self, pixels: Range<usize>) -> impl Iterator<Item = Run> + use<> {
        let (height, width, mut left) = (self.down.count, self.along.count, pixels.len());
        let (mut x, line) = (pixels.start % width, pixels.start / width);
        let (mut y, mut image) = (line % height, line / height);
        std::iter::from_fn(move || {
            let run = Run { image, y, xs: x..width.min(x + left) };
            (x, left) = (0, left - run.xs.len());
            (y, image) = if y + 1 == height { (0, image + 1) } else { (y + 1, image) };
            (!run.xs.is_empty()).then_some(run)
        })
    }

    /// Where each pixel starts in a result with these strides of images, lines and pixels.
    pub fn starts(self, pixels: Range<usize>, strides: [usize; 3]) -> impl Iterator<Item = usize> {
        self.runs(pixels).flat_map(move |Run { image, y, xs }| {
            let line = image * strides[0] + (self.down.first + y * self.down.step) * strides[1];
            xs.map(move |x| line + (self.along.first + x * self.along.step) * strides[2])
        })
    }
}

/// What to gather.
pub(super) struct Patches<'a> {
    pub phase: StridePhase<'a>,
    /// A left factor whose lines are the source's pixels.
    pub source: Packed,
    /// Its depth, as an even number.
    pub channels: usize,
    pub pixels: Range<usize>,
    pub taps: Range<usize>,
}

impl Patches<'_> {
    /// The depth for which the destination must have room, if so much is gathered.
    pub fn room(depth: usize) -> usize {
        depth + 2 * LANES
    }
}

/// Gives each pixel a line of the destination, with its taps one after another, and zeros to the end of its tile.
///
/// # Safety
/// The source must be valid for the phase, and the destination for the pixels and [`Patches::room`].
pub(super) type Gather = unsafe fn(&Patches<'_>, Packed);

pub(super) fn gatherer(target: Target) -> Gather {
    with_level!(target, L => gather::<L>)
}

/// It copies whole cache lines. What the last one of a tap writes past its channels, the next tap overwrites.
unsafe fn gather<L: Level>(windows: &Patches<'_>, to: Packed) {
    type Line = [u32; LANES];
    let &Patches {
        phase: phase @ StridePhase { down, along },
        source,
        channels,
        ref pixels,
        ref taps,
    } = windows;
    let (words, across) = (channels / 2, along.offsets.len().max(1));
    // SAFETY: the caller's contract, and the target has the instructions. A position is read only if it is inside.
    unsafe {
        L::assume().enter(
            #[inline(always)]
            || {
                for (own, other) in source.parts().zip(to.parts()) {
                    let mut row = to.start.add(other);
                    for Run { image, y, xs } in phase.runs(pixels.clone()) {
                        let (mut tap_y, mut tap_x) = (taps.start / across, taps.start % across);
                        for tap in 0..taps.len() {
                            let source_y = (y * down.advance).wrapping_add(down.offsets[tap_y]);
                            let width = if source_y < down.sources { along.sources } else { 0 };
                            let line = (image * down.sources)
                                .wrapping_add(source_y)
                                .wrapping_mul(along.sources);
                            let (mut to_line, offset) =
                                (row.add(tap * words), along.offsets[tap_x]);
                            for x in xs.clone() {
                                let source_x = (x * along.advance).wrapping_add(offset);
                                for index in 0..words.div_ceil(LANES) {
                                    *to_line.cast::<Line>().add(index) = match source_x < width {
                                        true => *source
                                            .start
                                            .add(own + (line + source_x) * source.pitch)
                                            .cast::<Line>()
                                            .add(index),
                                        false => [0; LANES],
                                    };
                                    // The fence keeps the compiler from calling `memcpy` for a line or two.
                                    std::sync::atomic::compiler_fence(
                                        std::sync::atomic::Ordering::SeqCst,
                                    );
                                }
                                to_line = to_line.wrapping_add(to.pitch);
                            }
                            (tap_y, tap_x) = if tap_x + 1 == across {
                                (tap_y + 1, 0)
                            } else {
                                (tap_y, tap_x + 1)
                            };
                        }
                        for _ in xs {
                            if !words.is_multiple_of(LANES) {
                                *row.add(taps.len() * words).cast::<Line>() = [0; LANES];
                            }
                            row = row.wrapping_add(to.pitch);
                        }
                    }
                }
            },
        );
    }
}
