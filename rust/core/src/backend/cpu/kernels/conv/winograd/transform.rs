//! The transforms of patches, tiles and filters. Each applies a rule to both axes, on vectors of channels.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice::from_raw_parts;

use super::outliers::{SUSPECT, has_outlier};
use super::rules::{
    self, FILTER, LONGEST, PATCH, TILE, TO_FILTER, TO_TILE, lengths, points, unrolled,
};
use super::tiling::{Images, OUTSIDE, Planes, Tiling};
use crate::backend::cpu::Target;
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::tile::opaque;
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level};

/// Some channels of some tiles.
pub(super) struct TileRange {
    pub tiles: Range<usize>,
    /// They fill at least a vector.
    pub channels: Range<usize>,
    /// If set, only this pixel of each tile counts, and only its window of each patch.
    pub pixel: Option<[usize; 2]>,
}

/// The safety contract of each method is that its tensors and planes are valid for the rows and channels
/// that it is given, and that nothing else writes them.
pub(super) trait Transforms<T>: Send + Sync {
    /// `Bᵀ d B`, with a row of the planes for each tile. It notes the tiles that have
    /// [outliers](super::outliers), if `outliers` has a place for each.
    unsafe fn patches(
        &self,
        from: *const T,
        part: &TileRange,
        to: Planes<T>,
        outliers: &mut [bool],
    );

    /// `A y Aᵀ`, the transpose of [`Transforms::to_tiles`].
    unsafe fn tiles(&self, from: *const T, part: &TileRange, to: Planes<T>);

    /// `Aᵀ m A`, and then the epilogue.
    unsafe fn to_tiles(&self, from: Planes<T>, part: &TileRange, to: *mut T, finish: Finish<T>);

    /// `G g Gᵀ`, in place, from the taps in the first planes. Rows are whole vectors.
    unsafe fn filters(&self, planes: Planes<T>, shape: [usize; 2]);

    /// `Gᵀ s G`, the transpose of [`Transforms::filters`].
    unsafe fn to_filters(&self, from: Planes<T>, shape: [usize; 2], to: Planes<T>);
}

pub(super) fn select<T: Real>(tiling: Tiling, target: Target) -> Box<dyn Transforms<T>> {
    let zeros = vec![T::ZERO; tiling.tiled.channels.max(tiling.patched.channels)];
    with_level!(target, L => {
        let level = token!(L);
        match tiling.tile {
            [1, 2] => Box::new(Tiled::<T, L, 1, 2> { level, tiling, zeros }),
            [2, 2] => Box::new(Tiled::<T, L, 2, 2> { level, tiling, zeros }),
            [4, 4] => Box::new(Tiled::<T, L, 4, 4> { level, tiling, zeros }),
            _ => unreachable!("no other tile is chosen"),
        }
    })
}

/// For tiles of `H` by `W` pixels.
struct Tiled<T, L, const H: usize, const W: usize> {
    level: L,
    tiling: Tiling,
    /// What a pixel outside the image reads.
    zeros: Vec<T>,
}

/// The starts of the vectors that cover `len` elements, which fill at least one. The last moves back to
/// overlap the one before.
#[inline(always)]
fn vectors<T: Real, L: Level>(len: usize) -> impl Iterator<Item = usize> {
    let lanes = T::Vector::<L>::LANES;
    (0..len.div_ceil(lanes)).map(move |index| (index * lanes).min(len - lanes))
}

/// Returns a place, and moves it on to the next plane. The compiler would otherwise keep the offsets of all
/// planes, which no registers hold.
#[inline(always)]
fn step<T>(place: &mut *mut T, apart: usize) -> *mut T {
    std::mem::replace(place, place.wrapping_add(opaque(apart)))
}

impl<T: Real, L: Level, const H: usize, const W: usize> Tiled<T, L, H, W> {
    /// Applies a rule to each column of a square, and then to each row of that. Every load comes before
    /// the first store.
    #[inline(always)]
    unsafe fn both_axes<const RULE: u8>(
        level: L,
        from: impl Fn(usize, usize) -> *const T,
        mut store: impl FnMut(usize, usize, T::Vector<L>),
    ) {
        let zero = T::Vector::<L>::splat(level, T::ZERO);
        let zeros = [zero, zero, zero, zero, zero, zero];
        let mut half = [zeros, zeros, zeros, zeros, zeros, zeros];
        unrolled!(x in lengths(RULE, W)[0] => {
            let mut column = zeros;
            unrolled!(y in lengths(RULE, H)[0] => {
                // SAFETY: the contract of the trait.
                column[y] = unsafe { T::Vector::<L>::load(level, from(y, x), None) };
            });
            half[x] = rules::apply::<T, L, RULE, H>(level, column);
        });
        unrolled!(y in lengths(RULE, H)[1] => {
            let row = [half[0][y], half[1][y], half[2][y], half[3][y], half[4][y], half[5][y]];
            let row = rules::apply::<T, L, RULE, W>(level, row);
            unrolled!(x in lengths(RULE, W)[1] => { store(y, x, row[x]) });
        });
    }

    /// A bit for each line and each column that counts, of a patch or else of a tile.
    #[inline(always)]
    fn window(is_patch: bool, part: &TileRange) -> [u8; 2] {
        let reach = if is_patch { [rules::taps(H), rules::taps(W)] } else { [1; 2] };
        part.pixel.map_or([u8::MAX; 2], |pixel| [0, 1].map(|i| ((1 << reach[i]) - 1) << pixel[i]))
    }

    /// Gives each tile a row of the planes, which a rule makes of a square of a tensor.
    #[inline(always)]
    unsafe fn spread<const RULE: u8>(
        &self,
        images: &Images,
        from: *const T,
        part: &TileRange,
        to: Planes<T>,
        outliers: &mut [bool],
    ) {
        let (level, window) = (self.level, Self::window(RULE == PATCH, part));
        level.enter(
            #[inline(always)]
            || {
                let (from, to, zeros) = (from.wrapping_add(part.channels.start), to, self.zeros.as_ptr());
                for (row, corner) in self.tiling.corners(&part.tiles).enumerate() {
                    let down = self.tiling.places::<0>(images, corner, window[0]);
                    let along = self.tiling.places::<1>(images, corner, window[1]);
                    let mut pixels = [[zeros; LONGEST]; LONGEST];
                    unrolled!(y in lengths(RULE, H)[0] => {
                        unrolled!(x in lengths(RULE, W)[0] => {
                            let place = down[y] + along[x];
                            pixels[y][x] = if place < OUTSIDE { from.wrapping_add(place) } else { zeros };
                        });
                    });
                    let mut squares = T::Vector::<L>::splat(level, T::ZERO);
                    for at in vectors::<T, L>(part.channels.len()) {
                        let mut next = to.plane(0).at(row, at);
                        // SAFETY: the contract of the trait, and the zeros are as many as the channels.
                        unsafe {
                            Self::both_axes::<RULE>(level,
                                #[inline(always)]
                                |y, x| pixels[y][x].add(at),
                                #[inline(always)]
                                |y, x, new| {
                                    if RULE == PATCH && y % (LONGEST - 1) == 0 && x % (LONGEST - 1) == 0 && W > 2 {
                                        squares = new.mul_add(new, squares);
                                    }
                                    new.store(step(&mut next, to.apart), None);
                                },
                            );
                        }
                    }
                    if W > 2 && let Some(has_one) = outliers.get_mut(row) {
                        // SAFETY: as above.
                        let pixel = |y: usize, x: usize| unsafe { from_raw_parts(pixels[y][x], part.channels.len()) };
                        let is_plain = squares.sum() < T::from_f64(SUSPECT);
                        let is_stored = |y: usize, x: usize| {
                            let (tiling, tiled) = (&self.tiling, &self.tiling.tiled);
                            tiling.places::<0>(tiled, corner, u8::MAX)[y] + tiling.places::<1>(tiled, corner, u8::MAX)[x] < OUTSIDE
                        };
                        *has_one = !is_plain && has_outlier(pixel, is_stored);
                    }
                }
            },
        );
    }

    /// Applies a rule across the planes, at each place of a matrix.
    #[inline(always)]
    unsafe fn across<const RULE: u8>(&self, from: Planes<T>, shape: [usize; 2], to: Planes<T>) {
        let (level, wide) = (self.level, const { lengths(RULE, W)[0] });
        level.enter(
            #[inline(always)]
            || {
                let (from, to) = (from, to);
                for row in 0..shape[0] {
                    for at in vectors::<T, L>(shape[1]) {
                        let mut next = to.plane(0).at(row, at);
                        // SAFETY: the contract of the trait.
                        unsafe {
                            Self::both_axes::<RULE>(
                                level,
                                #[inline(always)]
                                |y, x| from.plane(y * wide + x).at(row, at),
                                #[inline(always)]
                                |_, _, new| new.store(step(&mut next, to.apart), None),
                            );
                        }
                    }
                }
            },
        );
    }
}

impl<T: Real, L: Level, const H: usize, const W: usize> Transforms<T> for Tiled<T, L, H, W> {
    unsafe fn patches(
        &self,
        from: *const T,
        part: &TileRange,
        to: Planes<T>,
        outliers: &mut [bool],
    ) {
        // SAFETY: the caller's contract.
        unsafe { self.spread::<PATCH>(&self.tiling.patched, from, part, to, outliers) }
    }

    unsafe fn tiles(&self, from: *const T, part: &TileRange, to: Planes<T>) {
        // SAFETY: the caller's contract.
        unsafe { self.spread::<TILE>(&self.tiling.tiled, from, part, to, &mut []) }
    }

    unsafe fn to_tiles(&self, from: Planes<T>, part: &TileRange, to: *mut T, finish: Finish<T>) {
        let (level, window) = (self.level, Self::window(false, part));
        level.enter(
            #[inline(always)]
            || {
                let (from, to, finish) = (from, to, finish);
                for (row, corner) in self.tiling.corners(&part.tiles).enumerate() {
                    let down = self.tiling.places::<0>(&self.tiling.tiled, corner, window[0]);
                    let along = self.tiling.places::<1>(&self.tiling.tiled, corner, window[1]);
                    for at in vectors::<T, L>(part.channels.len()) {
                        let channel = part.channels.start + at;
                        // SAFETY: the caller's contract.
                        unsafe {
                            Self::both_axes::<TO_TILE>(
                                level,
                                #[inline(always)]
                                |y, x| from.plane(y * const { points(W) } + x).at(row, at),
                                #[inline(always)]
                                |y, x, sum| {
                                    let place = down[y] + along[x] + channel;
                                    if place < OUTSIDE {
                                        let pixel = finish.vector(level, sum, place, channel);
                                        pixel.store(to.add(place), None);
                                    }
                                },
                            );
                        }
                    }
                }
            },
        )
    }

    unsafe fn filters(&self, planes: Planes<T>, shape: [usize; 2]) {
        // SAFETY: the caller's contract, by which no vectors overlap.
        unsafe { self.across::<FILTER>(planes, shape, planes) }
    }

    unsafe fn to_filters(&self, from: Planes<T>, shape: [usize; 2], to: Planes<T>) {
        // SAFETY: the caller's contract.
        unsafe { self.across::<TO_FILTER>(from, shape, to) }
    }
}
