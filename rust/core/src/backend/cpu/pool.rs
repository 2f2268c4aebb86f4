//! Max pooling over channels-last data, vectorised across the channels.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::simd::{Level, Real, token, with_level, with_real};
use super::tasks::Cuts;
use super::{Address, Kernel, Request};
use crate::error::Result;
use crate::ops::{ConvShape, MaxPool, Role};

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
    let tasks = Cuts::for_work(shape.batch * shape.axes[0].output, 1, shape.work() / 2);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        Box::new(Maxima::<T, L> { level: token!(L), shape, tasks, _element: PhantomData })
    }))
}

impl<T: Real, L: Level> Maxima<T, L> {
    /// Pools `N` channels of one output pixel, from `plane`, which starts at the first of them.
    #[inline(always)]
    fn pool<const N: usize>(
        &self,
        plane: &[T],
        [y, x]: [usize; 2],
        maxima: &mut [T],
        places: &mut [i64],
    ) {
        let [down, along] = &self.shape.axes;
        let (mut best, mut best_at) = ([T::from_f64(f64::NEG_INFINITY); N], [0; N]);
        let mut is_first = true;
        for row in 0..down.taps {
            for column in 0..along.taps {
                let (Some(y), Some(x)) = (down.source(y, row), along.source(x, column)) else {
                    continue;
                };
                let place = y * along.input + x;
                let pixel = &plane[place * self.shape.groups..][..N];
                for i in 0..N {
                    #[allow(clippy::eq_op, reason = "it is the test for NaN")]
                    let wins = is_first | (pixel[i] > best[i]) | (pixel[i] != pixel[i]);
                    best[i] = if wins { pixel[i] } else { best[i] };
                    best_at[i] = if wins { place as i64 } else { best_at[i] };
                }
                is_first = false;
            }
        }
        maxima[..N].copy_from_slice(&best);
        places[..N].copy_from_slice(&best_at);
    }
}

impl<T: Real, L: Level> Kernel for Maxima<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let ([down, along], channels) = (&self.shape.axes, self.shape.groups);
        let image = down.input * along.input * channels;
        self.tasks.run(|lines| {
            self.level.enter(
                #[inline(always)]
                || {
                    for pixel in lines.start * along.output..lines.end * along.output {
                        let (line, x) = (pixel / along.output, pixel % along.output);
                        // SAFETY: all three are dense, and no other task has this pixel.
                        let (planes, maxima, places) = unsafe {
                            (
                                operands[0].slice::<T>(line / down.output * image, image),
                                operands[1].slice_mut::<T>(pixel * channels, channels),
                                operands[2].slice_mut::<i64>(pixel * channels, channels),
                            )
                        };
                        let (at, mut c) = ([line % down.output, x], 0);
                        macro_rules! groups_of {
                            ($($width:literal),+) => {$(
                                for _ in 0..(channels - c) / $width {
                                    self.pool::<$width>(&planes[c..], at, &mut maxima[c..], &mut places[c..]);
                                    c += $width;
                                }
                            )+};
                        }
                        groups_of!(16, 8, 4, 1);
                    }
                },
            );
        });
        Ok(())
    }
}
