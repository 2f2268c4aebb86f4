//! The gradient of the weight: a tile of it stays in registers while the pixels stream past.
//!
//! Taps that reach inside the input from the same rectangle of output pixels form a class. A class
//! is a dense product whose rows are its taps and input channels, and whose batch entries are the lines
//! of that rectangle. The batch is cut into parts, and their gradients are summed in order.
#![allow(unsafe_code)]

use std::ops::Range;

use super::blocks::{Blocks, LineTable, classify};
use crate::backend::cpu::kernels::finish::{Finish, sum_parts};
use crate::backend::cpu::kernels::tile::{BatchEntry, Panel, Row, Rows, Tiles};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Operand, Target, copy_kernel};
use crate::base::{Layout, Result, Type};
use crate::ir::{ConvAxis, ConvShape, Role};
use crate::memory::ALIGNMENT;

/// The pixels of a block: enough to repay the load and store of a tile, and few enough that the
/// block's lines stay in the L1 cache from one tile to the next.
const BLOCK_PIXELS: usize = 200;
/// The fewest pixels of a part, which keeps the summing of parts near one percent of the work.
const PART_PIXELS: usize = 256;
/// With fewer input channels than this, classes have too few rows for a tile. The input is then
/// copied with its padding, which puts all taps in one class.
const FEW_CHANNELS: usize = 8;
/// The rows of a class that meet every panel in turn, while their part of the input stays in the L2 cache.
const BAND_ROWS: usize = 192;
/// Pixels that are a multiple of this apart crowd into few sets of the caches.
const CROWDED_BYTES: usize = 512;
/// The multiply-adds of each element that repay a copy with a cache line between the pixels.
const SPREAD_FROM: usize = 256;

/// The output positions from which a tap reads inside the input.
pub(super) fn reach(axis: &ConvAxis, tap: usize) -> Range<usize> {
    let first_at = |input: usize| {
        (input + axis.padding)
            .saturating_sub(tap * axis.dilation)
            .div_ceil(axis.stride)
            .min(axis.output)
    };
    let (start, end) = (first_at(0), first_at(axis.input));
    if start < end { start..end } else { 0..0 }
}

struct Class {
    rows: Vec<Row>,
    entries: LineTable<BatchEntry>,
    depth: usize,
}

pub(super) struct Weights<T> {
    tiles: Tiles<T>,
    /// The geometry as given, and as the tiles see it: they differ if the input is copied.
    given: ConvShape,
    seen: ConvShape,
    /// The layouts in which the tiles read the input and the output's gradient.
    layouts: [Layout; 2],
    /// What copies each into its layout, if its pixels are spread out.
    spreads: [Option<Box<dyn Kernel>>; 2],
    classes: Vec<Class>,
    /// Panels of output channels, each with its first input channel.
    strips: Vec<(Range<usize>, usize)>,
    blocks: Blocks,
    /// Over the blocks.
    parts: Cuts,
    /// The tasks of one part, which share out the rows of each class.
    shares: usize,
    weight_len: usize,
}

impl<T: Real> Weights<T> {
    pub fn new(given: &ConvShape, target: Target) -> Result<Self> {
        let (mut seen, tiles) = (given.clone(), given.tiles::<T>(target));
        let meets_padding =
            |axis: &ConvAxis| (0..axis.taps).any(|tap| reach(axis, tap).len() < axis.output);
        if given.inputs < FEW_CHANNELS
            && !given.has_long_lines()
            && given.axes.iter().any(meets_padding)
        {
            for axis in &mut seen.axes {
                let read = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
                (axis.input, axis.padding) = (read.max(axis.padding + axis.input), 0);
            }
            Type::new(T::DTYPE, &seen.dims(Role::Input))?;
        }
        let [(input, spread_input), (grad, spread_grad)] =
            [(Role::Input, seen.outputs), (Role::Output, seen.inputs)].map(|(role, partners)| {
                let layout = seen.layout(role);
                let pays = (layout.shape[1] * size_of::<T>()).is_multiple_of(CROWDED_BYTES)
                    && partners * seen.taps() >= SPREAD_FROM
                    && (role == Role::Output || seen == *given);
                if !pays {
                    return (layout, None);
                }
                let mut wide = layout.shape.clone();
                wide[1] += ALIGNMENT / size_of::<T>();
                let spread = Layout {
                    shape: layout.shape.clone(),
                    ..Layout::ordered(&wide, [0, 2, 3, 1].into_iter())
                };
                let copy = copy_kernel(target, &Operand { dtype: T::DTYPE, layout }, &spread);
                (spread, Some(copy))
            });
        let weight = seen.layout(Role::Weight);
        let [down, along] = &seen.axes;
        let pixels = seen.batch * down.output * along.output;
        let wanted = target.task_count(seen.cycles(tiles.lanes)).min(32);
        let blocks = Blocks::new(seen.batch, down.output, pixels / BLOCK_PIXELS);
        let parts =
            Cuts::new(blocks.count(), 1, 1 << wanted.min(pixels / PART_PIXELS).max(1).ilog2());

        let mut classes = Vec::new();
        for (ys, taps_down) in classify(down.taps, |tap| reach(down, tap)) {
            for (xs, taps_along) in classify(along.taps, |tap| reach(along, tap)) {
                let mut rows = Vec::new();
                for (&y, &x) in
                    taps_down.iter().flat_map(|y| taps_along.iter().map(move |x| (y, x)))
                {
                    // A tap that reads only padding has no batch entries, so its offset is never used.
                    let corner = down.source(ys.start, y).unwrap_or(0) * input.strides[2]
                        + along.source(xs.start, x).unwrap_or(0) * input.strides[3];
                    let tap = y * weight.strides[2] + x * weight.strides[3];
                    let row =
                        |channel| Row { a: corner + channel, c: tap + channel * weight.strides[1] };
                    rows.extend((0..seen.inputs).map(row));
                }
                let entries = LineTable::new(&blocks, |image, y| {
                    ys.contains(&y).then(|| {
                        std::iter::once(BatchEntry {
                            a: image * input.strides[0]
                                + (y - ys.start) * down.stride * input.strides[2],
                            b: (image * down.output + y) * along.output + xs.start,
                        })
                    })
                })?;
                classes.push(Class { rows, entries, depth: xs.len() });
            }
        }
        let strips = if seen.is_depthwise() {
            tiles
                .panels(0..seen.groups)
                .map(|channels| (channels.clone(), channels.start))
                .collect()
        } else {
            let of_group = |group: usize| {
                let panels = tiles.panels(group * seen.outputs..(group + 1) * seen.outputs);
                panels.map(move |channels| (channels, group * given.inputs))
            };
            (0..seen.groups).flat_map(of_group).collect()
        };
        let shares = (wanted.min(8) / parts.count).min(seen.taps() * seen.inputs / 48).max(1);
        let (given, weight_len) = (given.clone(), weight.numel());
        let (layouts, spreads) = ([input, grad], [spread_input, spread_grad]);
        Ok(Self {
            tiles,
            given,
            seen,
            layouts,
            spreads,
            classes,
            strips,
            blocks,
            parts,
            shares,
            weight_len,
        })
    }

    fn is_copied(&self, factor: usize) -> bool {
        self.spreads[factor].is_some() || factor == 0 && self.seen != self.given
    }

    /// Where the copy of a factor starts in the scratch.
    fn copy_start(&self, factor: usize) -> usize {
        let line = ALIGNMENT / size_of::<T>();
        let copies = (0..factor)
            .filter(|&it| self.is_copied(it))
            .map(|it| self.layouts[it].end().next_multiple_of(line));
        ((self.parts.count - 1) * self.weight_len).next_multiple_of(line) + copies.sum::<usize>()
    }

    /// The elements of one line and of one image of the input.
    fn input_strides(shape: &ConvShape) -> [usize; 2] {
        let line = shape.axes[1].input * shape.groups * shape.inputs;
        [line, shape.axes[0].input * line]
    }

    /// # Safety
    /// The addresses must be valid for the given input and for the padded one.
    unsafe fn pad(&self, input: Address, padded: Address) {
        let [[line, image], [wide_line, wide_image]] =
            [&self.given, &self.seen].map(Self::input_strides);
        let [down, along] = &self.given.axes;
        let corner =
            down.padding * wide_line + along.padding * self.given.groups * self.given.inputs;
        Cuts::for_work(self.given.batch, 1, self.given.batch * wide_image / 2).run(|images| {
            for index in images {
                // SAFETY: the caller's contract, and no other task has this image.
                let (from, to) = unsafe {
                    (
                        input.slice::<T>(index * image, image),
                        padded.slice_mut(index * wide_image, wide_image),
                    )
                };
                to.fill(T::ZERO);
                for (from, to) in from.chunks(line).zip(to[corner..].chunks_mut(wide_line)) {
                    to[..line].copy_from_slice(from);
                }
            }
        });
    }

    /// # Safety
    /// The addresses must be valid for the input as it is seen, the output's gradient, and a weight.
    unsafe fn run_task(&self, [input, grad, sums]: [Address; 3], part: usize, share: usize) {
        let [of_input, of_grad] = self.layouts.each_ref().map(|layout| &layout.strides);
        for (pass, index) in self.parts.piece(part).enumerate() {
            let block = self.blocks.block(index);
            let [a, b] = [of_input, of_grad].map(|strides| block.first_image * strides[0]);
            for class in &self.classes {
                let shares = Cuts::new(class.rows.len(), 12, self.shares);
                let rows =
                    if share < shares.count { &class.rows[shares.piece(share)] } else { continue };
                let strips = |rows| self.strips.iter().map(move |strip| (rows, strip));
                for (rows, (columns, first_input)) in rows.chunks(BAND_ROWS).flat_map(strips) {
                    let c = sums.at(columns.start);
                    let panel = Panel {
                        a: input.at(a + first_input),
                        b: grad.at(b + columns.start),
                        c,
                        rows: Rows::Listed(rows),
                        columns: columns.len(),
                        entries: class.entries.of(&block),
                        depth: class.depth,
                        a_step: self.seen.axes[1].stride * of_input[3],
                        b_step: of_grad[3],
                        finish: Finish::NONE.pass(pass == 0, false, c),
                    };
                    // SAFETY: a class covers only pixels from which its taps read inside the input,
                    // and no other task has these rows of this part.
                    unsafe { self.tiles.run(&panel) };
                }
            }
        }
    }
}

impl<T: Real> Kernel for Weights<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let ([result, scratch], mut factors) =
            ([operands[2], operands[3]], [operands[0], operands[1]]);
        // The scratch holds the parts after the first, and then the copies.
        let region = |index: usize| Address(scratch.at::<T>((index - 1) * self.weight_len).cast());
        for (index, factor) in factors.iter_mut().enumerate().filter(|it| self.is_copied(it.0)) {
            let copy = Address(scratch.at::<T>(self.copy_start(index)).cast());
            // SAFETY: the caller's contract.
            unsafe {
                match &self.spreads[index] {
                    Some(spread) => spread.run(&[*factor, copy, Address::NULL])?,
                    None => self.pad(*factor, copy),
                }
            }
            *factor = copy;
        }
        let tasks = self.parts.count * self.shares;
        Cuts::new(tasks, 1, tasks).run(|task| {
            let (part, share) = (task.start / self.shares, task.start % self.shares);
            let sums = if part == 0 { result } else { region(part) };
            // SAFETY: the caller's contract.
            unsafe { self.run_task([factors[0], factors[1], sums], part, share) };
        });
        // SAFETY: every task has finished, and each part is a whole weight.
        unsafe { sum_parts::<T>(result, scratch, self.parts.count - 1, self.weight_len) };
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.copy_start(2) * size_of::<T>()
    }

    fn table_bytes(&self) -> usize {
        self.classes.iter().map(|class| size_of_val(&class.rows[..]) + class.entries.bytes()).sum()
    }

    fn method(&self) -> String {
        let (classes, parts) = (self.classes.len(), self.parts.count);
        format!("direct, {classes} tap classes, {parts} parts, {} tasks", parts * self.shares)
    }
}
