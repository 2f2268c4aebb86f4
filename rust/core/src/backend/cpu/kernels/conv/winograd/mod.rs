//! Convolution with 3 taps by Winograd's minimal filtering (Lavin and Gray, 2016). For each pixel, a 3 × 3
//! filter then takes 4 multiplications with tiles of 2 × 2, or 2.25 with tiles of 4 × 4, instead of 9.
//!
//! The filter and each tile's patch are transformed into planes. Each plane is one matrix product over the
//! channels, and a last transform gives the tile. Terms must cancel in that: an infinity can give NaN, and
//! a tap of zero leaves a rounding error where the direct method leaves none. With tiles of 2, a pixel
//! still depends on its own window alone. So sequences and layers with no padding of their own get only those,
//! and a causal layer stays causal.
#![allow(unsafe_code)]

mod data;
mod filters;
mod outliers;
mod rules;
mod tiling;
mod transform;
mod weights;

pub(super) use self::data::Data;
pub(super) use self::filters::Filters;
use self::tiling::Tiling;
pub(super) use self::weights::Weights;
use crate::backend::cpu::Target;
use crate::backend::cpu::kernels::tile::Tiles;
use crate::backend::cpu::simd::Real;
use crate::ir::{Conv, ConvAxis, ConvShape, Role};

// Costs are in vector multiply-adds, and were fitted on Zen 3 and Zen 4.

/// The transform of one vector of channels of a tile, for each plane.
const TILE_TRANSFORM: usize = 4;
/// What a tile costs whatever its channels: its addresses, and its share of the calls of the micro-kernel.
const TILE: usize = 200;
/// The transform of one vector of a filter, for each plane: while all fit the L2 cache, while they fit a
/// core's share of the last cache, and when not.
const FILTER_TRANSFORM: [usize; 3] = [4, 14, 28];
/// The same, for only reading filters that are kept.
const FILTER_READ: [usize; 3] = [0, 4, 8];
/// The same, for the sums that become the gradient of a filter. Those are transformed from the cache.
const FILTER_SUMS: [usize; 3] = [4, 14, 18];
const NEAR_BYTES: usize = 512 << 10;
const CACHED_BYTES: usize = 4 << 20;

fn cost<T: Real>(shape: &ConvShape, tiling: &Tiling, lanes: usize, filter: [usize; 3]) -> usize {
    let (planes, pairs) = (tiling.planes(), shape.inputs * shape.outputs.div_ceil(lanes));
    let vectors = shape.inputs.div_ceil(lanes) + shape.outputs.div_ceil(lanes);
    let bytes = tiling.weight_bytes::<T>();
    let distance = usize::from(bytes > NEAR_BYTES) + usize::from(bytes > CACHED_BYTES);

    let each = planes * (pairs + TILE_TRANSFORM * vectors) + TILE;
    tiling.count().saturating_mul(each).saturating_add(planes * filter[distance] * pairs)
}

/// The best tile, if one applies and should take at most five sixths of the direct method's time. The
/// margin is for CPUs whose transforms cost more beside their two multiply-add units. `is_kept` says that
/// the filters are transformed once for many calls.
pub(super) fn choose<T: Real>(op: &Conv, target: Target, is_kept: bool) -> Option<[usize; 2]> {
    best::<T>(op, target, Tiles::<T>::new(target).lanes, is_kept)
}

/// The cost of the best tile in f32 with AVX-512, which every CPU with a matrix unit has. Most of those do two
/// multiply-adds a cycle, where Zen 4 does one, so the filters' way through memory weighs double.
pub(super) fn multiply_adds(op: &Conv, target: Target) -> Option<usize> {
    const LANES: usize = 16;
    let tiling = Tiling::new(&op.shape, op.result, best::<f32>(op, target, LANES, false)?);
    let mut filter = if op.result == Role::Weight { FILTER_SUMS } else { FILTER_TRANSFORM };
    filter[2] *= 2;
    Some(cost::<f32>(&op.shape, &tiling, LANES, filter).saturating_mul(LANES))
}

fn best<T: Real>(op: &Conv, target: Target, lanes: usize, is_kept: bool) -> Option<[usize; 2]> {
    let shape = &*op.shape;
    let tiles: &[[usize; 2]] = match shape.axes.map(|axis| (axis.taps, axis.stride)) {
        [(3, 1), (3, 1)] if shape.axes.iter().any(|axis| axis.padding == 0) => &[[2, 2]],
        [(3, 1), (3, 1)] => &[[2, 2], [4, 4]],
        [(1, 1), (3, 1)] => &[[1, 2]],
        _ => return None,
    };
    if !target.allows_winograd()
        || shape.groups > 1
        || shape.inputs.min(shape.outputs) < lanes.max(8)
    {
        return None;
    }
    let reads = |axis: &ConvAxis| {
        (axis.taps * axis.output).saturating_sub(2 * axis.padding.min(2 * axis.dilation))
    };
    let direct = (shape.batch * reads(&shape.axes[0]) * reads(&shape.axes[1]))
        .saturating_mul(shape.inputs * shape.outputs.div_ceil(lanes));
    // The direct method sums the weight's gradient more slowly than it does the other directions.
    let (filter, limit) = match op.result {
        Role::Weight => (FILTER_SUMS, direct),
        _ => (if is_kept { FILTER_READ } else { FILTER_TRANSFORM }, direct / 6 * 5),
    };
    let cost =
        |&tile: &[usize; 2]| cost::<T>(shape, &Tiling::new(shape, op.result, tile), lanes, filter);
    tiles.iter().copied().min_by_key(cost).filter(|tile| cost(tile) < limit)
}

/// The tiling of a kernel, and its estimated cycles.
fn prepare<T: Real>(
    shape: &ConvShape,
    result: Role,
    tile: [usize; 2],
    tiles: &Tiles<T>,
) -> (Tiling, usize) {
    let tiling = Tiling::new(shape, result, tile);
    (tiling, cost::<T>(shape, &tiling, tiles.lanes, FILTER_READ) / 2)
}
