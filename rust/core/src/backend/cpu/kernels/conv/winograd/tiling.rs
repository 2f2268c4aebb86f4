//! How tiles cover the images, and the planes that their transforms fill.

use std::ops::Range;

use super::rules::{self, LONGEST, unrolled};
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::ir::{ConvShape, Role};

/// Added to the position of a pixel that is not to be read or written.
pub(super) const OUTSIDE: usize = 1 << (usize::BITS - 2);

/// A channels-last tensor.
#[derive(Clone, Copy)]
pub(super) struct Images {
    size: [usize; 2],
    pub channels: usize,
    /// Where its part of a tile starts, from the tile's corner. It wraps round if it is negative.
    shift: [usize; 2],
}

/// The tiles that cover a tensor, and the patches of another that they go with.
///
/// The pixels of a tile lie one dilation apart. With tiles of 2 and a dilation of 3, those along an
/// axis start at 0, 1, 2, 6, 7, 8, 12 and so on.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    batch: usize,
    pub tile: [usize; 2],
    dilation: [usize; 2],
    /// The tiles along each axis of an image.
    counts: [usize; 2],
    pub tiled: Images,
    pub patched: Images,
}

/// A tile, by its image and its number along each axis.
#[derive(Clone, Copy)]
pub(super) struct Corner(usize, [usize; 2]);

impl Tiling {
    /// The gradient of the input is a convolution of the output's with the flipped filter.
    pub fn new(shape: &ConvShape, result: Role, tile: [usize; 2]) -> Self {
        let (axes, shift) = (shape.axes, [0; 2]);
        let input = Images { size: axes.map(|axis| axis.input), channels: shape.inputs, shift };
        let output = Images { size: axes.map(|axis| axis.output), channels: shape.outputs, shift };
        let (tiled, patched, shift) = match result {
            Role::Input => {
                (input, output, axes.map(|it| it.padding.wrapping_sub((it.taps - 1) * it.dilation)))
            }
            _ => (output, input, axes.map(|axis| axis.padding.wrapping_neg())),
        };
        let dilation = axes.map(|axis| axis.dilation);
        let counts = [0, 1].map(|i| {
            let span = tile[i] * dilation[i];
            tiled.size[i] / span * dilation[i] + (tiled.size[i] % span).min(dilation[i])
        });
        let patched = Images { shift, ..patched };
        Self { batch: shape.batch, tile, dilation, counts, tiled, patched }
    }

    pub fn count(&self) -> usize {
        self.batch * self.counts[0] * self.counts[1]
    }

    #[inline]
    pub fn planes(&self) -> usize {
        rules::points(self.tile[0]) * rules::points(self.tile[1])
    }

    /// Those of the transformed filters.
    pub fn weight_bytes<T>(&self) -> usize {
        self.planes() * self.tiled.channels * self.patched.channels * size_of::<T>()
    }

    #[inline(always)]
    pub fn corners(&self, tiles: &Range<usize>) -> impl Iterator<Item = Corner> + use<> {
        let [down, along] = self.counts;
        let (line, mut x) = (tiles.start / along, tiles.start % along);
        let (mut image, mut y) = (line / down, line % down);
        tiles.clone().map(move |_| {
            let corner = Corner(image, [y, x]);
            x += 1;
            if x == along {
                (x, y) = (0, y + 1);
                if y == down {
                    (y, image) = (0, image + 1);
                }
            }
            corner
        })
    }

    /// The positions along one axis of a tile or a patch. Those of a line and of a column add up to that of a
    /// pixel. Any that is beyond the image, or whose bit is not in the `window`, is [`OUTSIDE`].
    #[inline(always)]
    pub fn places<const AXIS: usize>(
        &self,
        images: &Images,
        corner: Corner,
        window: u8,
    ) -> [usize; LONGEST] {
        let line = images.size[1] * images.channels;
        let (start, stride) =
            [(corner.0 * images.size[0] * line, line), (0, images.channels)][AXIS];
        let (number, dilation, mut found) =
            (corner.1[AXIS], self.dilation[AXIS], [OUTSIDE; LONGEST]);
        let phase = if dilation == 1 { 0 } else { number % dilation };
        let first = ((number - phase) * self.tile[AXIS] + phase).wrapping_add(images.shift[AXIS]);
        unrolled!(step in LONGEST => {
            let at = first.wrapping_add(step * dilation);
            if window >> step & 1 == 1 && at < images.size[AXIS] {
                found[step] = start + at * stride;
            }
        });
        found
    }
}

/// Row-major matrices of one shape, one for each point of a patch.
#[derive(Clone, Copy)]
pub(super) struct Planes<T> {
    pub start: *mut T,
    pub width: usize,
    pub apart: usize,
}

impl<T> Planes<T> {
    /// Rows are whole cache lines. One more line keeps the planes out of the same sets of the cache.
    pub fn new(start: *mut T, [rows, columns]: [usize; 2]) -> Self {
        let line = 64 / size_of::<T>();
        let width = columns.next_multiple_of(line);
        Self { start, width, apart: (rows * width).next_multiple_of(2 * line) + line }
    }

    /// The elements that each plane of this shape takes.
    pub fn len(shape: [usize; 2]) -> usize {
        Self::new(std::ptr::null_mut(), shape).apart
    }

    #[inline(always)]
    pub fn plane(&self, index: usize) -> MatRef<T> {
        MatRef::new(self.start.wrapping_add(index * self.apart), [self.width, 1])
    }
}
