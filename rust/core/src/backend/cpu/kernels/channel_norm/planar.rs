//! The two passes over channels-first data, where each channel of an image is one run of memory.

use std::ops::Range;

use super::{A, B, C, ChannelNorm, MEAN, Scratch};
use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::runs;
use crate::backend::cpu::simd::{Level, Real};

/// A smaller plane does not repay the sums across its vectors.
pub(super) const LEAST_PIXELS: usize = 64;
/// The elements that are centred at a time, in the L1 cache.
const PIECE: usize = 1024;

/// One channel of one image.
struct Plane {
    block: usize,
    sample: usize,
    channel: usize,
    elements: Range<usize>,
}

impl<T: Real, L: Level> ChannelNorm<T, L> {
    /// Calls `body` in tasks, with each plane and with room for a piece of it.
    #[inline(always)]
    fn for_planes(&self, body: impl Fn(Plane, &mut [T; PIECE]) + Sync) {
        let pixels = self.blocks.extent() / self.blocks.count;
        self.tasks.run(|planes| {
            self.level.enter(
                #[inline(always)]
                || {
                    let mut room = [T::ZERO; PIECE];
                    for plane in planes {
                        let (block, channel) = (plane / self.channels, plane % self.channels);
                        let (sample, elements) =
                            (block / self.blocks.count, plane * pixels..(plane + 1) * pixels);
                        body(Plane { block, sample, channel, elements }, &mut room);
                    }
                },
            );
        });
    }

    /// # Safety
    /// As for [`ChannelNorm::sum_blocks`].
    pub(super) unsafe fn sum_planes(&self, x: Address, seed: Option<Address>, scratch: Scratch) {
        let level = self.level;
        self.for_planes(
            #[inline(always)]
            |Plane { block, sample, channel, elements }, room| {
                // SAFETY: the caller's contract, and no other task has this plane.
                unsafe {
                    let x = x.slice::<T>(elements.start, elements.len());
                    macro_rules! total {
                        (about $centre:expr, |$centred:ident, $start:pat_param| $sum:expr) => {{
                            let mut total = 0.0;
                            for (piece, $start) in x.chunks(PIECE).zip(elements.clone().step_by(PIECE)) {
                                let $centred = &mut room[..piece.len()];
                                runs::shift(level, piece, $centred, $centre);
                                total += $sum;
                            }
                            total
                        }};
                    }
                    let sums = match seed {
                        None => {
                            // Summed about its first element, a constant plane has an exact mean.
                            let excess = total!(about x[0], |centred, _| runs::sum(level, centred));
                            let mean = x[0] + T::from_f64(excess / x.len() as f64);
                            [mean, T::from_f64(total!(about mean, |it, _| runs::dot(level, it, it)))]
                        }
                        Some(g) => {
                            let mean = *self.factor(scratch, sample, MEAN, channel);
                            let along = total!(about mean, |it, start| runs::dot(level, it, g.slice(start, it.len())));
                            [runs::sum::<T, L>(level, g.slice(elements.start, x.len())), along].map(T::from_f64)
                        }
                    };
                    [*self.sum(scratch, block, 0, channel), *self.sum(scratch, block, 1, channel)] = sums;
                }
            },
        );
    }

    /// # Safety
    /// As for [`ChannelNorm::apply`].
    pub(super) unsafe fn apply_to_planes(
        &self,
        x: Address,
        seed: Option<Address>,
        result: Address,
        scratch: Scratch,
    ) {
        let level = self.level;
        self.for_planes(
            #[inline(always)]
            |Plane { sample, channel, elements, .. }, room| {
                // SAFETY: the caller's contract, and no other task has this plane.
                unsafe {
                    let factor = |which| *self.factor(scratch, sample, which, channel);
                    for start in elements.clone().step_by(PIECE) {
                        let len = PIECE.min(elements.end - start);
                        let (centred, result) = (&mut room[..len], result.slice_mut(start, len));
                        runs::shift(level, x.slice(start, len), centred, factor(MEAN));
                        let (g, a) =
                            seed.map_or((&*centred, T::ZERO), |g| (g.slice(start, len), factor(A)));
                        runs::combine(level, [g, centred], result, [a, factor(B), factor(C)]);
                    }
                }
            },
        );
    }
}
