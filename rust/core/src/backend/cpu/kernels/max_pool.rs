//! Max pooling over channels-last data, vectorised across the channels.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::Result;
use crate::ir::{ConvAxis, ConvShape, MaxPool, Role};

/// The vectors that are pooled at once, so that no comparison waits for the one before.
const SIDE_BY_SIDE: usize = 4;

struct Maxima<T, L> {
    level: L,
    shape: ConvShape,
    /// Over the output lines of all images.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: &MaxPool, request: &mut Request) -> Box<dyn Kernel> {
    let shape = ConvShape::clone(&op.shape);
    request.require(0, &shape.layout(Role::Input));
    request.outputs.iter_mut().for_each(|output| output.layout = shape.layout(Role::Output));
    let tasks = request.target.cuts(shape.batch * shape.axes[0].output, 1, shape.work() / 2);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Box::new(Maxima::<T, L> { level: token!(L), shape, tasks, _element: PhantomData })
    }))
}

/// The input positions of an output position's window, a dilation apart. Padding is left out.
#[inline(always)]
fn window(axis: &ConvAxis, output: usize) -> Range<usize> {
    let (mut start, mut end) = (output * axis.stride, axis.input + axis.padding);
    end = end.min(start + (axis.taps - 1) * axis.dilation + 1);
    while start < axis.padding {
        start += axis.dilation;
    }
    start - axis.padding..end.saturating_sub(axis.padding)
}

impl<T: Real, L: Level> Maxima<T, L> {
    /// Pools `N` vectors of channels, or all if they do not fill one, of one output pixel.
    ///
    /// # Safety
    /// `plane` must be valid for those channels of an image, and the results for as many elements.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the maxima in registers")]
    unsafe fn pool<const N: usize>(
        &self,
        plane: *const T,
        [ys, xs]: &[Range<usize>; 2],
        maxima: *mut T,
        places: *mut i64,
    ) {
        let ([down, along], channels, level) = (&self.shape.axes, self.shape.groups, self.level);
        let lanes = T::Vector::<L>::LANES;
        let mask =
            if channels < lanes { Some(T::Vector::<L>::mask(level, channels)) } else { None };
        // Each lane carries its place in its bits, counted from the window's first.
        let first =
            if ys.is_empty() || xs.is_empty() { 0 } else { ys.start * along.input + xs.start };
        let mut best = [T::Vector::<L>::splat(level, T::from_f64(f64::NEG_INFINITY)); N];
        let mut best_at = [T::Vector::<L>::splat(level, T::carrying(0)); N];
        let mut y = ys.start;
        while y < ys.end {
            let mut place = y * along.input + xs.start;
            while place < y * along.input + xs.end {
                let at = T::Vector::<L>::splat(level, T::carrying((place - first) as u32));
                for i in 0..N {
                    // SAFETY: the window lies within the image.
                    let x = unsafe {
                        T::Vector::<L>::load(level, plane.add(place * channels + i * lanes), mask)
                    };
                    (best[i], best_at[i]) =
                        (x.if_beats(best[i], [x, best[i]]), x.if_beats(best[i], [at, best_at[i]]));
                }
                place += along.dilation;
            }
            y += down.dilation;
        }
        let mut carriers = [T::ZERO; 16];
        for i in 0..N {
            // SAFETY: the caller's contract, and no vector has over 16 lanes.
            unsafe {
                best[i].store(maxima.add(i * lanes), mask);
                best_at[i].store(carriers.as_mut_ptr(), None);
                for (lane, carrier) in carriers[..lanes].iter().enumerate() {
                    if mask.is_none() || lane < channels {
                        *places.add(i * lanes + lane) = first as i64 + i64::from(carrier.carried());
                    }
                }
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Maxima<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let ([down, along], channels) = (&self.shape.axes, self.shape.groups);
        let (image, lanes) = (down.input * along.input * channels, T::Vector::<L>::LANES);
        self.tasks.run(|lines| {
            self.level.enter(
                #[inline(always)]
                || {
                    for line in lines {
                        let (start, ys) =
                            (line / down.output * image, window(down, line % down.output));
                        for x in 0..along.output {
                            let (pixel, window) = (
                                (line * along.output + x) * channels,
                                [ys.clone(), window(along, x)],
                            );
                            let mut done = 0;
                            while done < channels {
                                // The last vector moves back, to end with the channels.
                                let channel = done.min(channels.saturating_sub(lanes));
                                let (plane, at) =
                                    (operands[0].at(start + channel), pixel + channel);
                                let (maxima, places) = (operands[1].at(at), operands[2].at(at));
                                let is_wide = channels - done >= SIDE_BY_SIDE * lanes;
                                // SAFETY: all three are dense, and no other task has this pixel.
                                unsafe {
                                    match is_wide {
                                        true => self
                                            .pool::<SIDE_BY_SIDE>(plane, &window, maxima, places),
                                        false => self.pool::<1>(plane, &window, maxima, places),
                                    }
                                }
                                done += lanes * if is_wide { SIDE_BY_SIDE } else { 1 };
                            }
                        }
                    }
                },
            );
        });
        Ok(())
    }
}
