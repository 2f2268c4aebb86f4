//! 3 × 3 convolution by Winograd's F(2 × 2, 3 × 3) (Lavin and Gray, 2016), which takes 16 multiplications
//! for a tile of 2 × 2 pixels where the direct method takes 36.
//!
//! The filter and each tile's 4 × 4 patch are transformed into 16 planes. Each plane is one matrix product
//! over the channels, and a last transform gives the tile. The transforms only add and halve, so the error
//! is near that of the direct method, and a pixel still depends on its own window alone. But terms cancel:
//! an infinity can give NaN, and a tap of zero leaves a rounding error where the direct method leaves none.
#![allow(unsafe_code)]

mod data;
mod transform;
mod weights;

use std::ops::Range;

use super::super::matrix::MatRef;
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level};
use crate::backend::cpu::{Kernel, Request, Target};
use crate::ir::{Conv, ConvAxis, ConvShape, Role};

const PLANES: usize = 16;
/// The cost of transforming one vector of channels of a tile, in vector multiply-adds on Zen 4.
const TILE_TRANSFORM: usize = 60;
/// What a tile costs whatever its channels: its addresses, and its share of the calls of the micro-kernel.
const TILE: usize = 200;
/// The cost for a filter, while its planes fit the L2 cache and when they do not.
const FILTER_TRANSFORM: [usize; 2] = [60, 160];
const NEAR_BYTES: usize = 512 << 10;

/// The kernel, if it applies and should take at most four fifths of the direct method's time. The margin
/// is for CPUs whose transforms cost more beside their two multiply-add units.
pub(super) fn select<T: Real>(op: &Conv, request: &Request) -> Option<Box<dyn Kernel>> {
    let (shape, target) = (&*op.shape, request.target);
    let lanes = with_level!(target, L => T::Vector::<L>::LANES);
    let suits = |axis: &ConvAxis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1);
    if !target.allows_winograd()
        || shape.groups > 1
        || shape.inputs.min(shape.outputs) < lanes.max(8)
        || !shape.axes.iter().all(suits)
    {
        return None;
    }
    let pairs = shape.inputs * shape.outputs.div_ceil(lanes);
    let reads = |axis: &ConvAxis| (3 * axis.output).saturating_sub(2 * axis.padding.min(2));
    let direct =
        (shape.batch * reads(&shape.axes[0]) * reads(&shape.axes[1])).saturating_mul(pairs);
    let vectors = shape.inputs.div_ceil(lanes) + shape.outputs.div_ceil(lanes);
    let is_far = PLANES * shape.inputs * shape.outputs * size_of::<T>() > NEAR_BYTES;
    let cycles = Tiling::new(shape, op.result)
        .count()
        .saturating_mul(PLANES * pairs + TILE_TRANSFORM * vectors + TILE)
        .saturating_add(FILTER_TRANSFORM[usize::from(is_far)] * pairs);
    (cycles < direct / 5 * 4).then(|| build::<T>(op, request, cycles / 2, target))
}

fn build<T: Real>(op: &Conv, request: &Request, cycles: usize, target: Target) -> Box<dyn Kernel> {
    with_level!(target, L => match op.result {
        Role::Weight => Box::new(weights::Weights::<T, L>::new(token!(L), &op.shape, cycles, target)),
        _ => Box::new(data::Data::<T, L>::new(token!(L), op, request.input(1), cycles, target)),
    })
}

/// A channels-last tensor.
#[derive(Clone, Copy)]
struct Images {
    size: [usize; 2],
    channels: usize,
}

/// The tiles that cover a tensor, and the patches of another that they go with.
#[derive(Clone, Copy)]
struct Tiling {
    batch: usize,
    tiled: Images,
    patched: Images,
    /// Where a patch starts, from the corner of its tile. It wraps round if it is negative.
    shift: [usize; 2],
}

/// A square of pixels. Positions outside the image may have wrapped round.
#[derive(Clone, Copy)]
struct Corner {
    image: usize,
    at: [usize; 2],
}

impl Images {
    /// Where each pixel of a square starts, unless it lies outside.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "closures are not inlined here")]
    fn square<const N: usize>(self, Corner { image, at }: Corner) -> [[Option<usize>; N]; N] {
        let ([height, width], mut found) = (self.size, [[None; N]; N]);
        for down in 0..N {
            for along in 0..N {
                let (y, x) = (at[0].wrapping_add(down), at[1].wrapping_add(along));
                if y < height && x < width {
                    found[down][along] = Some(((image * height + y) * width + x) * self.channels);
                }
            }
        }
        found
    }
}

impl Tiling {
    /// The gradient of the input is a convolution of the output's with the flipped filter.
    fn new(shape: &ConvShape, result: Role) -> Self {
        let input = Images { size: shape.axes.map(|axis| axis.input), channels: shape.inputs };
        let output = Images { size: shape.axes.map(|axis| axis.output), channels: shape.outputs };
        let (tiled, patched, shift) = match result {
            Role::Input => (input, output, shape.axes.map(|axis| axis.padding.wrapping_sub(2))),
            _ => (output, input, shape.axes.map(|axis| axis.padding.wrapping_neg())),
        };
        Self { batch: shape.batch, tiled, patched, shift }
    }

    fn count(&self) -> usize {
        self.batch * self.tiled.size[0].div_ceil(2) * self.tiled.size[1].div_ceil(2)
    }

    /// The corners of some tiles, each moved by `shift`.
    #[inline(always)]
    fn corners(
        &self,
        tiles: Range<usize>,
        shift: [usize; 2],
    ) -> impl Iterator<Item = Corner> + use<> {
        let [down, along] = self.tiled.size.map(|extent| extent.div_ceil(2));
        let (line, mut x) = (tiles.start / along, tiles.start % along);
        let (mut image, mut y) = (line / down, line % down);
        tiles.map(move |_| {
            let corner =
                Corner { image, at: [shift[0].wrapping_add(2 * y), shift[1].wrapping_add(2 * x)] };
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
}

/// 16 row-major matrices of one shape.
#[derive(Clone, Copy)]
struct Planes<T> {
    start: *mut T,
    width: usize,
    apart: usize,
}

impl<T> Planes<T> {
    /// Rows are whole cache lines. One more line keeps the planes out of the same sets of the cache.
    fn new(start: *mut T, [rows, columns]: [usize; 2]) -> Self {
        let line = 64 / size_of::<T>();
        let width = columns.next_multiple_of(line);
        Self { start, width, apart: (rows * width).next_multiple_of(2 * line) + line }
    }

    /// The elements that planes of this shape take.
    fn len(shape: [usize; 2]) -> usize {
        PLANES * Self::new(std::ptr::null_mut(), shape).apart
    }

    fn end(&self) -> *mut T {
        self.start.wrapping_add(PLANES * self.apart)
    }

    #[inline(always)]
    fn plane(&self, index: usize) -> MatRef<T> {
        MatRef::new(self.start.wrapping_add(index * self.apart), [self.width, 1])
    }
}

/// The starts of the vectors that cover `len` elements, which fill at least one. The last moves back to
/// overlap the one before.
#[inline(always)]
fn vectors<T: Real, L: Level>(len: usize) -> impl Iterator<Item = usize> {
    let lanes = T::Vector::<L>::LANES;
    (0..len.div_ceil(lanes)).map(move |index| (index * lanes).min(len - lanes))
}
