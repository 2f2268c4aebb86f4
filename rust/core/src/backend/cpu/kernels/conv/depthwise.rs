//! The micro-kernel of a depthwise forward pass or input gradient. Each channel has its own filter, so there
//! is no depth to sum over, and a tile would spend half its time on setting up. This one takes a few pixels
//! through all their channels, and so reads memory in order.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]

use crate::backend::cpu::Target;
use crate::backend::cpu::kernels::tile::{Panel, Row, opaque};
use crate::backend::cpu::simd::{Level, Real, Vector, with_level};

/// Does what a lanewise tile would, for a panel of any width that fills a vector, with a depth of 1 and with
/// these rows. The contract is that of a tile, and the result may overlap nothing.
pub(super) type Depthwise<T> = unsafe fn(&Panel<'_, T>, &[Row]);

pub(super) fn select<T: Real>(target: Target) -> Depthwise<T> {
    with_level!(target, L => run::<T, L>)
}

unsafe fn run<T: Real, L: Level>(all: &Panel<'_, T>, mut pixels: &[Row]) {
    // SAFETY: `select` names only a level that the machine has.
    let level = unsafe { L::assume() };
    level.enter(
        #[inline(always)]
        || {
            macro_rules! groups_of {
                ($($count:literal),+) => {$(
                    while let Some((group, rest)) = pixels.split_first_chunk::<$count>() {
                        // SAFETY: the contract of `Depthwise`.
                        unsafe { through_channels(level, all, group) };
                        pixels = rest;
                    }
                )+};
            }
            // Eight sums hide the latency of two multiply-add units.
            groups_of!(8, 4, 2, 1);
        },
    );
}

#[inline(always)]
unsafe fn through_channels<T: Real, L: Level, const N: usize>(
    level: L,
    all: &Panel<'_, T>,
    pixels: &[Row; N],
) {
    let &Panel {
        a: source,
        b: weights,
        c: result,
        entries: taps,
        columns: channels,
        b_step: width,
        finish,
        ..
    } = all;
    let (lanes, mut sources) = (T::Vector::<L>::LANES, [source; N]);
    for i in 0..N {
        sources[i] = source.wrapping_add(pixels[i].a);
    }
    let is_bare = finish.is_none();
    for vector in 0..channels.div_ceil(lanes) {
        // The last vector moves back to overlap the one before.
        let channel = (vector * lanes).min(channels - lanes);
        let mut sums = [T::Vector::<L>::splat(level, T::ZERO); N];
        // SAFETY: the contract of `Depthwise`.
        unsafe {
            for tap in taps {
                let weight =
                    T::Vector::<L>::load(level, weights.add(tap.b * width + channel), None);
                let at = opaque(tap.a + channel);
                for i in 0..N {
                    sums[i] = T::Vector::<L>::load(level, sources[i].add(at), None)
                        .mul_add(weight, sums[i]);
                }
            }
            for i in 0..N {
                let place = pixels[i].c + channel;
                let sum =
                    if is_bare { sums[i] } else { finish.vector(level, sums[i], place, channel) };
                sum.store(result.add(place), None);
            }
        }
    }
}
