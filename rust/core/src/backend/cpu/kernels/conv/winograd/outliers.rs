//! Which tiles of 4 × 4 must be computed pixel by pixel. Every pixel of such a tile takes a rounding error from all
//! of the patch, even from outside its own window. That would spread a NaN, or a number such as -1e9 that marks
//! missing data.

use super::rules::LONGEST;
use crate::backend::cpu::simd::Real;

/// A number is an outlier if it is this large, and so many times the largest in some window of its patch.
const LEAST: f64 = 512.0;
const RATIO: f64 = 128.0;
/// A patch is searched only if the squares of its transform's corners, which every pixel enters, add up to this.
pub(super) const SUSPECT: f64 = LEAST * LEAST;

/// `pixel` gives the channels at a place of the patch, and `is_stored` tells the places of the tile that lie in
/// the result.
#[cold]
pub(super) fn has_outlier<'a, T: Real>(
    pixel: impl Fn(usize, usize) -> &'a [T],
    is_stored: impl Fn(usize, usize) -> bool,
) -> bool {
    // The bits of magnitudes are in their order, with NaN last.
    let size =
        |numbers: &[T]| numbers.iter().map(|it| it.to_f64().abs().to_bits()).max().unwrap_or(0);
    let sizes: [[u64; LONGEST]; LONGEST] =
        std::array::from_fn(|y| std::array::from_fn(|x| size(pixel(y, x))));
    let window = |at: usize| {
        (0..9).fold(0, |largest, tap| sizes[at / 4 + tap / 3][at % 4 + tap % 3].max(largest))
    };
    let least = (0..16).filter(|at| is_stored(at / 4, at % 4)).map(window).min();
    let [least, most] =
        [least, sizes.into_iter().flatten().max()].map(|it| f64::from_bits(it.unwrap_or(0)));
    !most.is_finite() || most >= LEAST.max(RATIO * least)
}
