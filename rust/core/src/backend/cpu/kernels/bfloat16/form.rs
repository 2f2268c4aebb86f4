//! How a rounded factor lies in memory.
//!
//! A factor is a matrix of *lines* by *depth*: the rows of A, or the columns of B. Each 32-bit word holds a pair of
//! neighbours along the depth, the earlier one in its low half. A *tile* is 16 lines by 16 pairs, and a factor is
//! filled up to whole tiles with zeros.
//!
//! | Side | Word of line `i` and pair `p` |
//! | --- | --- |
//! | Left | `i · pitch + p` |
//! | Right (the VNNI layout) | `i / 16 · pitch + p · 16 + i % 16` |
//!
//! A split factor is followed by a second one, which holds what the rounding lost.

use crate::backend::cpu::Address;
use crate::backend::cpu::simd::prefetch;

/// The words of a register and of a cache line, and the lines and the pairs of a tile.
pub(crate) const LANES: usize = 16;
/// The rows and the columns of a block of sums, and the depth of a tile.
pub(crate) const BLOCK: usize = 2 * LANES;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Left,
    Right,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub side: Side,
    pub is_split: bool,
}

impl Form {
    /// The pitch, and the words of one part, for `[lines, depth]`.
    fn measure(self, [lines, depth]: [usize; 2]) -> [usize; 2] {
        let (groups, tiles) = (lines.div_ceil(LANES), depth.div_ceil(BLOCK));
        match self.side {
            Side::Left => {
                // One more cache line keeps the rows of a tile out of the same sets.
                let pitch = (tiles + usize::from(tiles.is_multiple_of(8))) * LANES;
                [pitch, groups * LANES * pitch]
            }
            Side::Right => [tiles * LANES * LANES, groups * tiles * LANES * LANES],
        }
    }

    /// The bytes of a factor of `[lines, depth]`, which are whole cache lines.
    pub fn bytes(self, shape: [usize; 2]) -> usize {
        (self.measure(shape)[1] * size_of::<u32>()) << u8::from(self.is_split)
    }

    /// The factor of `[lines, depth]` that starts `offset` bytes into some memory.
    #[inline]
    pub fn at(self, memory: Address, offset: usize, shape: [usize; 2]) -> Packed {
        let ([pitch, words], start) = (self.measure(shape), memory.at::<u8>(offset).cast());
        Packed { start, side: self.side, pitch, low: if self.is_split { words } else { 0 } }
    }
}

/// A factor in memory.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    pub start: *mut u32,
    pub side: Side,
    pub pitch: usize,
    /// The words from the first part to the second, or 0 if it is not split.
    pub low: usize,
}

impl Packed {
    /// The part from a line and an even depth on. On the right side, the line must start a tile.
    #[inline(always)]
    pub fn from(self, line: usize, depth: usize) -> Self {
        let words = match self.side {
            Side::Left => line * self.pitch + depth / 2,
            Side::Right => line / LANES * self.pitch + depth / 2 * LANES,
        };
        Self { start: self.start.wrapping_add(words), ..self }
    }

    /// The words from one row of a tile to the next.
    #[inline(always)]
    pub fn row_stride(self) -> usize {
        if self.side == Side::Left { self.pitch } else { LANES }
    }

    /// Starts to load the tiles of `[lines, depth]`.
    #[inline]
    pub fn fetch(self, [lines, depth]: [usize; 2]) {
        for part in self.parts() {
            for line in (0..lines).step_by(LANES) {
                for first in (0..depth).step_by(BLOCK) {
                    let tile = self.from(line, first).start.wrapping_add(part);
                    (0..LANES).for_each(|row| prefetch(tile.wrapping_add(row * self.row_stride())));
                }
            }
        }
    }

    /// Where each part starts, in words from the first.
    #[inline(always)]
    pub fn parts(self) -> impl Iterator<Item = usize> {
        (0..1 + usize::from(self.low > 0)).map(move |part| part * self.low)
    }
}
