//! The transforms of F(2 × 2, 3 × 3). Each is a rule for one axis, applied to both, on vectors of channels.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "constant bounds keep a square in registers")]

use std::ops::Range;

use super::{Images, Planes, Tiling, vectors};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::simd::{Level, Real, Vector};

/// Applies a rule to the rows of a square, and then to the columns of that.
macro_rules! both_axes {
    ($square:expr, $from:literal => $to:literal, |$line:pat_param| $rule:expr) => {{
        let square = $square;
        let (mut half, mut whole) = ([[square[0][0]; $from]; $to], [[square[0][0]; $to]; $to]);
        for i in 0..$from {
            let $line = square[i];
            let new = $rule;
            for j in 0..$to {
                half[j][i] = new[j];
            }
        }
        for j in 0..$to {
            let $line = half[j];
            let new = $rule;
            for i in 0..$to {
                whole[i][j] = new[i];
            }
        }
        whole
    }};
}

type Square<T, L, const N: usize> = [[<T as Real>::Vector<L>; N]; N];

/// What the transforms need. The safety contract of each is that its tensors and planes are valid for the
/// rows and channels that it is given, which fill at least a vector, and that nothing else writes them.
pub(super) struct Transforms<T, L> {
    pub level: L,
    pub tiling: Tiling,
    /// What a pixel outside the image reads.
    zeros: Vec<T>,
}

impl<T: Real, L: Level> Transforms<T, L> {
    pub fn new(level: L, tiling: Tiling) -> Self {
        Self {
            level,
            tiling,
            zeros: vec![T::ZERO; tiling.tiled.channels.max(tiling.patched.channels)],
        }
    }

    /// One vector from each of the first N × N planes.
    #[inline(always)]
    unsafe fn load<const N: usize>(
        &self,
        planes: Planes<T>,
        row: usize,
        at: usize,
    ) -> Square<T, L, N> {
        let mut square = [[T::Vector::<L>::splat(self.level, T::ZERO); N]; N];
        for i in 0..N * N {
            // SAFETY: the contract of the type.
            square[i / N][i % N] =
                unsafe { T::Vector::<L>::load(self.level, planes.plane(i).at(row, at), None) };
        }
        square
    }

    #[inline(always)]
    unsafe fn store<const N: usize>(
        square: Square<T, L, N>,
        planes: Planes<T>,
        row: usize,
        at: usize,
    ) {
        for i in 0..N * N {
            // SAFETY: the contract of the type.
            unsafe { square[i / N][i % N].store(planes.plane(i).at(row, at), None) };
        }
    }

    /// Gives each tile a row of the planes, which `rule` makes of an N × N square of a tensor.
    #[inline(always)]
    unsafe fn spread<const N: usize>(
        &self,
        (images, shift): (Images, [usize; 2]),
        from: *const T,
        [tiles, channels]: [&Range<usize>; 2],
        to: Planes<T>,
        rule: impl Fn(Square<T, L, N>) -> Square<T, L, 4>,
    ) {
        for (row, corner) in self.tiling.corners(tiles.clone(), shift).enumerate() {
            let (places, mut pixels) = (images.square::<N>(corner), [[self.zeros.as_ptr(); N]; N]);
            for i in 0..N * N {
                if let Some(place) = places[i / N][i % N] {
                    pixels[i / N][i % N] = from.wrapping_add(place + channels.start);
                }
            }
            for at in vectors::<T, L>(channels.len()) {
                let mut square = [[T::Vector::<L>::splat(self.level, T::ZERO); N]; N];
                // SAFETY: the contract of the type, and the zeros are as many as the channels.
                unsafe {
                    for i in 0..N * N {
                        square[i / N][i % N] =
                            T::Vector::<L>::load(self.level, pixels[i / N][i % N].add(at), None);
                    }
                    Self::store(rule(square), to, row, at);
                }
            }
        }
    }

    /// `Bᵀ d B`, for the patches of some tiles.
    #[inline(always)]
    pub unsafe fn patches(&self, from: *const T, part: [&Range<usize>; 2], to: Planes<T>) {
        let tensor = (self.tiling.patched, self.tiling.shift);
        // SAFETY: the contract of the type.
        unsafe {
            self.spread::<4>(
                tensor,
                from,
                part,
                to,
                #[inline(always)]
                |patch| both_axes!(patch, 4 => 4, |[a, b, c, d]| [a - c, b + c, c - b, b - d]),
            );
        }
    }

    /// `A y Aᵀ`, the transpose of [`Transforms::to_tiles`].
    #[inline(always)]
    pub unsafe fn tiles(&self, from: *const T, part: [&Range<usize>; 2], to: Planes<T>) {
        let zero = T::Vector::<L>::splat(self.level, T::ZERO);
        // SAFETY: the contract of the type.
        unsafe {
            self.spread::<2>(
                (self.tiling.tiled, [0; 2]),
                from,
                part,
                to,
                #[inline(always)]
                |tile| both_axes!(tile, 2 => 4, |[a, b]| [a, a + b, a - b, zero - b]),
            );
        }
    }

    /// `Aᵀ m A`, and then the epilogue.
    #[inline(always)]
    pub unsafe fn to_tiles(
        &self,
        from: Planes<T>,
        [tiles, channels]: [&Range<usize>; 2],
        to: *mut T,
        finish: Finish<T>,
    ) {
        for (row, corner) in self.tiling.corners(tiles.clone(), [0; 2]).enumerate() {
            let places = self.tiling.tiled.square::<2>(corner);
            for at in vectors::<T, L>(channels.len()) {
                // SAFETY: the contract of the type.
                unsafe {
                    let tile = both_axes!(self.load::<4>(from, row, at), 4 => 2, |[a, b, c, d]| [a + b + c, b - c - d]);
                    for i in 0..4 {
                        let Some(place) = places[i / 2][i % 2] else { continue };
                        let channel = channels.start + at;
                        let pixel =
                            finish.vector(self.level, tile[i / 2][i % 2], place + channel, channel);
                        pixel.store(to.add(place + channel), None);
                    }
                }
            }
        }
    }

    /// `G g Gᵀ`, in place, from the taps in the first nine planes.
    #[inline(always)]
    pub unsafe fn filters(&self, planes: Planes<T>, rows: Range<usize>) {
        let half = T::Vector::<L>::splat(self.level, T::from_f64(0.5));
        for row in rows {
            for at in vectors::<T, L>(planes.width) {
                // SAFETY: the contract of the type. Rows are whole vectors, so none overlap.
                unsafe {
                    let filter = both_axes!(self.load::<3>(planes, row, at), 3 => 4, |[a, b, c]| {
                        [a, (a + c + b) * half, (a + c - b) * half, c]
                    });
                    Self::store(filter, planes, row, at);
                }
            }
        }
    }

    /// `Gᵀ s G`, the transpose of [`Transforms::filters`].
    #[inline(always)]
    pub unsafe fn to_filters(&self, from: Planes<T>, [rows, columns]: [usize; 2], to: Planes<T>) {
        let half = T::Vector::<L>::splat(self.level, T::from_f64(0.5));
        for row in 0..rows {
            for at in vectors::<T, L>(columns) {
                // SAFETY: the contract of the type.
                unsafe {
                    let taps = both_axes!(self.load::<4>(from, row, at), 4 => 3, |[a, b, c, d]| {
                        [a + (b + c) * half, (b - c) * half, d + (b + c) * half]
                    });
                    Self::store(taps, to, row, at);
                }
            }
        }
    }
}
