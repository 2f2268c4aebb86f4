//! Batch, instance and group normalisation, in two passes over memory each way. Only eager mode runs it:
//! a plan does better to fuse the decomposition with the convolutions and activations around it.
//!
//! The data are channels-last, or else [`planar`]: samples of rows of channels, where batch normalisation has one sample. The
//! first pass sums blocks of rows, for each channel. Those sums are joined in f64, in a fixed order, into
//! a few factors for each channel of each sample, and the second pass applies these.
#![allow(unsafe_code)]

mod planar;

use std::marker::PhantomData;
use std::ops::Range;

use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::base::{Layout, Result};
use crate::ir::{Affine, Composite, Gradient, NormOperands};

/// The rows of a block, which is read twice from the cache and summed in the data's own precision.
const BLOCK_ROWS: usize = 128;

/// What the three normalisations differ in.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    affine: Affine,
    per_row: bool,
    /// `None` for a group of each channel.
    groups: Option<usize>,
}

pub(super) fn settings(composite: &Composite) -> Option<Settings> {
    match *composite {
        Composite::BatchNorm(op) => {
            Some(Settings { affine: op.affine, per_row: op.per_row, groups: None })
        }
        Composite::GroupNorm(op) => {
            Some(Settings { affine: op.affine, per_row: true, groups: Some(op.groups) })
        }
        _ => None,
    }
}

struct ChannelNorm<T, L> {
    level: L,
    affine: Affine,
    /// Where the output, the means and the variances are among the operands.
    outputs_at: usize,
    /// Set for the backward pass.
    gradient: Option<Gradient>,
    samples: usize,
    groups: usize,
    channels: usize,
    /// The rows of one sample.
    blocks: Cuts,
    /// The data are channels-first, and each block is an image.
    is_planar: bool,
    /// Over the blocks of all samples, and if they are planar over their channels too.
    tasks: Cuts,
    _element: PhantomData<T>,
}

/// With `gradient`, the backward pass, for a seed of the first output and any gradients but that of `eps`.
pub(super) fn select(
    settings: Settings,
    gradient: Option<&Gradient>,
    request: &mut Request,
) -> Box<dyn Kernel> {
    let shape = request.input(0).shape.clone();
    let (channels, pixels) = (shape[1], shape[2..].iter().product::<usize>());
    let is_planar =
        request.input(0).is_row_major() && pixels >= planar::LEAST_PIXELS && shape[0] > 0;
    let data = match is_planar {
        true => Layout::row_major(&shape),
        false => Layout::ordered(&shape, [0].into_iter().chain(2..shape.len()).chain([1])),
    };
    let outputs_at = gradient.map_or(request.inputs.len(), |it| it.output_at(0));
    let seed = gradient.and_then(|it| it.seed_at(0));
    for input in 0..request.inputs.len() {
        match input {
            _ if input == 0 || Some(input) == seed => request.require(input, &data),
            _ if input == outputs_at => {}
            _ => request.require_row_major(input),
        }
    }
    if gradient.is_none_or(|it| it.needed[0]) {
        request.outputs[0].layout = data.clone();
    }
    let (samples, rows) =
        if settings.per_row { (shape[0], pixels) } else { (1, shape[0] * pixels) };
    let (blocks, each) = match is_planar {
        true => (Cuts::new(rows, pixels, shape[0]), channels),
        false => (Cuts::at_most(rows, 4, BLOCK_ROWS), 1),
    };
    let dtype = request.inputs[0].dtype;
    let tasks = request.target.cuts(
        samples * blocks.count * each,
        1,
        passing_over(data.numel() * dtype.size()),
    );
    let (affine, groups, gradient) =
        (settings.affine, settings.groups.unwrap_or(channels), gradient.cloned());
    with_real!(dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData);
        Box::new(ChannelNorm::<T, L> { level, affine, outputs_at, gradient, samples, groups, channels, blocks, is_planar, tasks, _element })
    }))
}

/// The scratch: two sums for each block, and then four factors for each sample, each a row of channels.
/// The result is `a · g + b · (x - mean) + c`, where the forward pass has no `g`.
#[derive(Clone, Copy)]
struct Scratch {
    sums: Address,
    factors: Address,
}

const MEAN: usize = 0;
const A: usize = 1;
const B: usize = 2;
const C: usize = 3;

impl<T: Real, L: Level> ChannelNorm<T, L> {
    fn sum(&self, scratch: Scratch, block: usize, which: usize, channel: usize) -> *mut T {
        scratch.sums.at((2 * block + which) * self.channels + channel)
    }

    fn factor(&self, scratch: Scratch, sample: usize, which: usize, channel: usize) -> *mut T {
        scratch.factors.at((4 * sample + which) * self.channels + channel)
    }

    /// Calls `body` in tasks, with each block, its sample, and its rows among those of all samples.
    #[inline(always)]
    fn for_blocks(&self, body: impl Fn(usize, usize, Range<usize>) + Sync) {
        self.tasks.run(|blocks| {
            self.level.enter(
                #[inline(always)]
                || {
                    for block in blocks {
                        let (rows, sample) = self.blocks.split(block);
                        let first = sample * self.blocks.extent();
                        body(block, sample, first + rows.start..first + rows.end);
                    }
                },
            );
        });
    }

    /// The mask of the vector that starts at a channel.
    #[inline(always)]
    fn mask(&self, channel: usize) -> Option<<T::Vector<L> as Vector<T, L>>::Mask> {
        let left = self.channels - channel;
        if left < T::Vector::<L>::LANES {
            Some(T::Vector::<L>::mask(self.level, left))
        } else {
            None
        }
    }

    /// For each block and channel: forwards its mean and its squares about that, and backwards the sums of
    /// `g` and of `g · (x - mean)`.
    ///
    /// # Safety
    /// The addresses must be those of this kernel's operands. Backwards, the factors must hold the means.
    unsafe fn sum_blocks(&self, x: Address, seed: Option<Address>, scratch: Scratch) {
        if self.is_planar {
            // SAFETY: the caller's contract.
            return unsafe { self.sum_planes(x, seed, scratch) };
        }
        self.for_blocks(
            #[inline(always)]
            |block, sample, rows| {
                let zero = T::Vector::<L>::splat(self.level, T::ZERO);
                for channel in (0..self.channels).step_by(T::Vector::<L>::LANES) {
                    let mask = self.mask(channel);
                    macro_rules! load {
                        ($from:expr, $row:expr) => {
                            T::Vector::<L>::load(
                                self.level,
                                $from.at($row * self.channels + channel),
                                mask,
                            )
                        };
                    }
                    // Two sums that take turns hide the latency of an addition.
                    macro_rules! sum {
                        (|$row:ident| $term:expr) => {{
                            let [mut even, mut odd] = [zero; 2];
                            for $row in rows.clone() {
                                (even, odd) = (odd, even + $term);
                            }
                            even + odd
                        }};
                    }
                    // SAFETY: the caller's contract, and no other task has this block.
                    unsafe {
                        let sums = match seed {
                            None => {
                                let count = T::Vector::<L>::splat(
                                    self.level,
                                    T::from_f64(rows.len() as f64),
                                );
                                // Summed about its first row, a constant channel has an exact mean.
                                let pivot =
                                    if rows.is_empty() { zero } else { load!(x, rows.start) };
                                let mean = pivot + sum!(|row| load!(x, row) - pivot) / count;
                                [mean, sum!(|row| (load!(x, row) - mean) * (load!(x, row) - mean))]
                            }
                            Some(g) => {
                                let mean = T::Vector::<L>::load(
                                    self.level,
                                    self.factor(scratch, sample, MEAN, channel),
                                    mask,
                                );
                                [
                                    sum!(|row| load!(g, row)),
                                    sum!(|row| load!(g, row) * (load!(x, row) - mean)),
                                ]
                            }
                        };
                        sums[0].store(self.sum(scratch, block, 0, channel), mask);
                        sums[1].store(self.sum(scratch, block, 1, channel), mask);
                    }
                }
            },
        );
    }

    /// # Safety
    /// The addresses must be those of this kernel's operands, and the factors be filled.
    unsafe fn apply(&self, x: Address, seed: Option<Address>, result: Address, scratch: Scratch) {
        if self.is_planar {
            // SAFETY: the caller's contract.
            return unsafe { self.apply_to_planes(x, seed, result, scratch) };
        }
        self.for_blocks(
            #[inline(always)]
            |_, sample, rows| {
                let lanes = T::Vector::<L>::LANES;
                let whole = self.channels - self.channels % lanes;
                let tail = if whole < self.channels { self.mask(whole) } else { None };
                for row in rows {
                    macro_rules! apply {
                        ($channel:expr, $mask:expr) => {{
                            let at = row * self.channels + $channel;
                            macro_rules! factor {
                                ($which:expr) => {
                                    T::Vector::<L>::load(
                                        self.level,
                                        self.factor(scratch, sample, $which, $channel),
                                        $mask,
                                    )
                                };
                            }
                            let centred =
                                T::Vector::<L>::load(self.level, x.at(at), $mask) - factor!(MEAN);
                            let mut value = centred.mul_add(factor!(B), factor!(C));
                            if let Some(g) = seed {
                                value = T::Vector::<L>::load(self.level, g.at(at), $mask)
                                    .mul_add(factor!(A), value);
                            }
                            value.store(result.at(at), $mask);
                        }};
                    }
                    // SAFETY: the caller's contract, and no other task has this row.
                    unsafe {
                        for channel in (0..whole).step_by(lanes) {
                            apply!(channel, None);
                        }
                        if tail.is_some() {
                            apply!(whole, tail);
                        }
                    }
                }
            },
        );
    }

    /// Each group of each sample: its place among the statistics, its sample, and its channels.
    fn sets(&self) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let size = self.channels / self.groups.max(1);
        (0..self.samples * self.groups).map(move |set| {
            let first = set % self.groups * size;
            (set, set / self.groups, first..first + size)
        })
    }

    /// The rows and the two sums of each block of a sample, for one channel.
    ///
    /// # Safety
    /// The sums must be filled.
    unsafe fn sums(
        &self,
        scratch: Scratch,
        sample: usize,
        channel: usize,
        rows: &[f64],
    ) -> impl Iterator<Item = [f64; 3]> {
        rows.iter().zip(sample * self.blocks.count..).map(move |(&rows, block)| {
            // SAFETY: the caller's contract.
            let [first, second] =
                [0, 1].map(|which| unsafe { *self.sum(scratch, block, which, channel) }.to_f64());
            [rows, first, second]
        })
    }
}

/// An element of an operand, or a number in place of one that is absent.
///
/// # Safety
/// The operand must have it.
unsafe fn number<T: Real>(operand: Option<&Address>, index: usize, absent: f64) -> f64 {
    // SAFETY: the caller's contract.
    operand.map_or(absent, |operand| unsafe { *operand.at::<T>(index) }.to_f64())
}

impl<T: Real, L: Level> ChannelNorm<T, L> {
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn forward(&self, operands: &[Address], scratch: Scratch, rows: &[f64]) {
        let NormOperands { input: &x, eps, weight, bias } =
            self.affine.operands(&operands[..self.outputs_at]);
        let [result, means, variances] = [0, 1, 2].map(|output| operands[self.outputs_at + output]);
        // SAFETY: the caller's contract. Each step fills what the next one reads.
        unsafe {
            self.sum_blocks(x, None, scratch);
            for (set, sample, channels) in self.sets() {
                let count = (channels.len() * self.blocks.extent()) as f64;
                let sums = || {
                    channels.clone().flat_map(|channel| self.sums(scratch, sample, channel, rows))
                };
                let mean = sums().map(|[rows, mean, _]| rows * mean).sum::<f64>() / count;
                let squares =
                    sums().map(|[rows, own, squares]| squares + rows * (own - mean) * (own - mean));
                let variance = T::from_f64(squares.sum::<f64>() / count);
                (*means.at(set), *variances.at(set)) = (T::from_f64(mean), variance);
                let inverse = 1.0 / (variance.to_f64() + number::<T>(Some(eps), 0, 0.0)).sqrt();
                for channel in channels {
                    let scale = inverse * number::<T>(weight, channel, 1.0);
                    for (which, factor) in
                        [(MEAN, mean), (B, scale), (C, number::<T>(bias, channel, 0.0))]
                    {
                        *self.factor(scratch, sample, which, channel) = T::from_f64(factor);
                    }
                }
            }
            self.apply(x, None, result, scratch);
        }
    }

    /// With `r = 1 / sqrt(variance + eps)` and means over a group, the input's gradient is
    /// `r · (w · g - mean(w · g) - r² · (x - mean) · mean(w · g · (x - mean)))`.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn backward(
        &self,
        gradient: &Gradient,
        operands: &[Address],
        scratch: Scratch,
        rows: &[f64],
    ) {
        let NormOperands { input: &x, eps, weight, .. } =
            self.affine.operands(&operands[..self.outputs_at]);
        let [means, variances] = [1, 2].map(|output| operands[self.outputs_at + output]);
        let seed = gradient.seed_at(0).map(|at| operands[at]);
        let grad = |input: usize| Some(operands[gradient.input_count() + gradient.grad_at(input)?]);
        // The gradients of the bias and of the weight.
        let mut totals = vec![[0.0; 2]; self.channels];
        // SAFETY: the caller's contract. Each step fills what the next one reads.
        unsafe {
            for (set, sample, channels) in self.sets() {
                channels.for_each(|channel| {
                    *self.factor(scratch, sample, MEAN, channel) = *means.at(set)
                });
            }
            self.sum_blocks(x, seed, scratch);
            for (set, sample, channels) in self.sets() {
                let count = (channels.len() * self.blocks.extent()) as f64;
                let inverse = 1.0
                    / (number::<T>(Some(&variances), set, 0.0) + number::<T>(Some(eps), 0, 0.0))
                        .sqrt();
                let (mut plain, mut along) = (0.0, 0.0);
                for channel in channels.clone() {
                    let add =
                        |[a, b]: [f64; 2], [_, first, second]: [f64; 3]| [a + first, b + second];
                    let [first, second] =
                        self.sums(scratch, sample, channel, rows).fold([0.0; 2], add);
                    let scale = number::<T>(weight, channel, 1.0);
                    (plain, along) = (plain + scale * first, along + scale * second);
                    totals[channel] = add(totals[channel], [0.0, first, second * inverse]);
                }
                for channel in channels {
                    let a = inverse * number::<T>(weight, channel, 1.0);
                    for (which, factor) in [
                        (A, a),
                        (B, -inverse.powi(3) * along / count),
                        (C, -inverse * plain / count),
                    ] {
                        *self.factor(scratch, sample, which, channel) = T::from_f64(factor);
                    }
                }
            }
            let inputs =
                [self.affine.bias.then(|| self.outputs_at - 1), self.affine.weight.then_some(2)];
            for (which, result) in
                inputs.into_iter().enumerate().filter_map(|(i, input)| Some((i, grad(input?)?)))
            {
                totals
                    .iter()
                    .enumerate()
                    .for_each(|(channel, it)| *result.at(channel) = T::from_f64(it[which]));
            }
            grad(0).into_iter().for_each(|result| self.apply(x, seed, result, scratch));
        }
    }
}

impl<T: Real, L: Level> Kernel for ChannelNorm<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let sums = operands[operands.len() - 1];
        let factors =
            Address(sums.at::<T>(2 * self.samples * self.blocks.count * self.channels).cast());
        let rows: Vec<f64> = self.blocks.pieces().map(|rows| rows.len() as f64).collect();
        // SAFETY: the caller's contract.
        unsafe {
            match &self.gradient {
                Some(gradient) => {
                    self.backward(gradient, operands, Scratch { sums, factors }, &rows)
                }
                None => self.forward(operands, Scratch { sums, factors }, &rows),
            }
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        (2 * self.blocks.count + 4) * self.samples * self.channels * size_of::<T>()
    }
}
