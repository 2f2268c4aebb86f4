//! Rounding a matrix into a [packed form](super::form), one tile at a time.
//!
//! Floats that lie along the depth give the rows of a left tile, and those that lie along the lines give the rows
//! of a right one. Each is the other's transpose.
#![allow(clippy::needless_range_loop, reason = "constant bounds keep a tile in registers")]

use std::mem::MaybeUninit;

use super::instructions::Words;
use super::{BLOCK, LANES, Packed, Side};
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::kernels::tile::opaque;

type Tile<W> = [W; LANES];

/// As [`Unit::pack`](super::Unit::pack).
#[inline(always)]
pub(super) unsafe fn pack<W: Words>(from: MatRef<f32>, to: Packed, [lines, depth]: [usize; 2]) {
    let along_lines = from.strides[0] == 1 && (from.strides[1] != 1 || depth == 1);
    let (groups, steps) = (lines.div_ceil(LANES), depth.div_ceil(BLOCK));
    let (outer, inner) = if along_lines { (steps, groups) } else { (groups, steps) };
    let transposes = along_lines != (to.side == Side::Right);
    let (mut gathered, mut between) =
        (MaybeUninit::<[[f32; BLOCK]; LANES]>::uninit(), MaybeUninit::<Tile<W>>::uninit());
    let between = between.as_mut_ptr();
    for slow in 0..outer {
        for fast in 0..inner {
            let (group, step) = if along_lines { (fast, slow) } else { (slow, fast) };
            let (line, first) = (group * LANES, step * BLOCK);
            let shape = [LANES.min(lines - line), BLOCK.min(depth - first)];
            let (mut from, to) = (from.from(line, first), to.from(line, first));
            // SAFETY: the contract of the routine, and the tile's part of the matrix has this shape.
            unsafe {
                if !along_lines && from.strides[1] != 1 {
                    from = gather(from, gathered.as_mut_ptr().cast(), shape);
                }
                for part in to.parts() {
                    let rows = if transposes {
                        (between.cast(), LANES)
                    } else {
                        (to.start.add(part), to.row_stride())
                    };
                    match (along_lines, shape == [LANES, BLOCK], part > 0) {
                        (true, true, false) => round::<W, true>(from, [LANES, BLOCK], false, rows),
                        (true, true, true) => round::<W, true>(from, [LANES, BLOCK], true, rows),
                        (true, false, is_low) => round::<W, true>(from, shape, is_low, rows),
                        (false, true, false) => {
                            round::<W, false>(from, [LANES, BLOCK], false, rows)
                        }
                        (false, true, true) => round::<W, false>(from, [LANES, BLOCK], true, rows),
                        (false, false, is_low) => round::<W, false>(from, shape, is_low, rows),
                    }
                    if transposes {
                        store_transposed(between.read(), to.start.add(part), to.row_stride());
                    }
                }
            }
        }
    }
}

/// Copies the floats of a tile, which lie along neither axis, into dense rows.
#[inline(never)]
unsafe fn gather(from: MatRef<f32>, to: *mut f32, [lines, depth]: [usize; 2]) -> MatRef<f32> {
    let to = MatRef::new(to, [BLOCK, 1]);
    for line in 0..lines {
        for step in 0..depth {
            // SAFETY: the caller has checked the shape.
            unsafe { *to.at(line, step) = *from.at(line, step) };
        }
    }
    to
}

/// So many words, and zeros after them.
#[inline(always)]
unsafe fn load<W: Words>(from: *const u32, count: usize) -> W {
    // SAFETY: the caller has checked the memory and the instructions.
    unsafe {
        match count {
            0 => W::splat(0),
            LANES.. => W::load(from),
            _ => W::load_first(from, count),
        }
    }
}

/// Writes a right tile if the floats lie `ALONG_LINES`, and else a left one, to rows with a start and a stride.
#[inline(always)]
unsafe fn round<W: Words, const ALONG_LINES: bool>(
    from: MatRef<f32>,
    [lines, depth]: [usize; 2],
    is_low: bool,
    (to, stride): (*mut u32, usize),
) {
    let (apart, step) =
        if ALONG_LINES { (from.strides[1], 2 * from.strides[1]) } else { (LANES, from.strides[0]) };
    let [mut read, mut written] = [0; 2];
    for row in 0..LANES {
        // SAFETY: the caller has checked the shape and the instructions.
        unsafe {
            let mut floats = [W::splat(0); 2];
            for half in 0..2 {
                let count = match ALONG_LINES {
                    true if 2 * row + half < depth => lines,
                    false if row < lines => depth.saturating_sub(half * LANES),
                    _ => 0,
                };
                floats[half] =
                    load(from.start.wrapping_add(half * apart).wrapping_add(read).cast(), count);
                if is_low {
                    floats[half] = floats[half].remainder();
                }
            }
            let [first, second] = floats;
            if ALONG_LINES { W::narrow_across(first, second) } else { W::narrow(first, second) }
                .store(to.add(written));
        }
        (read, written) = (opaque(read + step), opaque(written + stride));
    }
}

/// A perfect shuffle rotates the eight bits of a word's place by one, so four of them swap its row and column.
#[inline(always)]
unsafe fn store_transposed<W: Words>(tile: Tile<W>, to: *mut u32, stride: usize) {
    // SAFETY: the caller has checked the memory and the instructions.
    unsafe {
        let (tile, mut written) = (shuffled(shuffled(shuffled(shuffled(tile)))), 0);
        for row in 0..LANES {
            tile[row].store(to.add(written));
            written = opaque(written + stride);
        }
    }
}

#[inline(always)]
unsafe fn shuffled<W: Words>(old: Tile<W>) -> Tile<W> {
    let mut new = old;
    for row in 0..LANES / 2 {
        // SAFETY: the caller has checked the instructions.
        [new[2 * row], new[2 * row + 1]] = unsafe { W::zip(old[row], old[row + LANES / 2]) };
    }
    new
}

/// As [`Unit::transpose`](super::Unit::transpose). Two lines make the pairs of the even and of the odd depths.
#[inline(always)]
pub(super) unsafe fn transpose<W: Words>(from: Packed, to: Packed, [lines, depth]: [usize; 2]) {
    for own in from.parts() {
        for line in (0..lines).step_by(BLOCK) {
            for first in (0..depth).step_by(BLOCK) {
                // SAFETY: the contract of the routine.
                unsafe {
                    let (source, count, mut read) =
                        (from.from(line, first).start.add(own), lines - line, 0);
                    let mut halves = [[W::splat(0); LANES]; 2];
                    for row in 0..LANES {
                        let mut two = [W::splat(0); 2];
                        for half in 0..2 {
                            two[half] = load(
                                source.wrapping_add(read),
                                if 2 * row + half < count { LANES } else { 0 },
                            );
                            read = opaque(read + from.pitch);
                        }
                        [halves[0][row], halves[1][row]] = W::swap_halves(two[0], two[1]);
                    }
                    let start = to.from(first, line).start.add(if own > 0 { to.low } else { 0 });
                    for parity in 0..2 {
                        store_transposed(
                            halves[parity],
                            start.add(parity * to.pitch),
                            2 * to.pitch,
                        );
                    }
                }
            }
        }
    }
}
