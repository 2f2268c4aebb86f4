//! The two micro-kernels, each of which gives a block of up to 32 × 32 sums.
//!
//! Split factors take three products, `low · high + high · high + high · low`. The fourth is below their error.
#![allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]

use std::marker::PhantomData;

use super::ahead::Ahead;
use super::instructions::{Tiles, Words};
use super::{BLOCK, LANES, Packed};

/// The factors of a block.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub a: Packed,
    pub b: Packed,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

pub(super) trait MicroKernel {
    /// Stores the sums, and may store anything in the rest of 32 rows of 32.
    ///
    /// # Safety
    /// As for [`Unit::multiply`](super::Unit::multiply), and `sums` must be valid for all of those.
    unsafe fn run(&mut self, block: Block, sums: *mut f32, stride: usize, ahead: &Ahead<'_>);
}

/// Tiles 0 to 3 hold the sums, 4 and 5 the rows of A, and 6 and 7 the columns of B.
pub(super) struct OnTiles<T>(pub T);

impl<T: Tiles> MicroKernel for OnTiles<T> {
    #[inline(always)]
    unsafe fn run(&mut self, block: Block, sums: *mut f32, stride: usize, ahead: &Ahead<'_>) {
        ahead.fetch(0..BLOCK);
        // SAFETY: the caller's contract.
        unsafe {
            match (block.rows > LANES, block.columns > LANES) {
                (true, true) => self.sum::<true, true>(block, sums, stride),
                (true, false) => self.sum::<true, false>(block, sums, stride),
                (false, true) => self.sum::<false, true>(block, sums, stride),
                (false, false) => self.sum::<false, false>(block, sums, stride),
            }
        }
    }
}

impl<T: Tiles> OnTiles<T> {
    #[inline(always)]
    unsafe fn sum<const TALL: bool, const WIDE: bool>(
        &mut self,
        block: Block,
        sums: *mut f32,
        stride: usize,
    ) {
        let (Block { a, b, depth, .. }, tiles) = (block, &mut self.0);
        // Tiles are not renamed, so each load comes just before its first use, where it hides behind a product.
        macro_rules! step {
            ($new_a:expr, $new_b:expr) => {{
                let [new_a, new_b]: [Option<*mut u32>; 2] = [$new_a, $new_b];
                if let Some(from) = new_a {
                    tiles.load::<4>(from, a.pitch);
                }
                if let Some(from) = new_b {
                    tiles.load::<6>(from, LANES);
                }
                tiles.add_product::<0, 4, 6>();
                if WIDE {
                    if let Some(from) = new_b {
                        tiles.load::<7>(from.add(b.pitch), LANES);
                    }
                    tiles.add_product::<1, 4, 7>();
                }
                if TALL {
                    if let Some(from) = new_a {
                        tiles.load::<5>(from.add(LANES * a.pitch), a.pitch);
                    }
                    tiles.add_product::<2, 5, 6>();
                    if WIDE {
                        tiles.add_product::<3, 5, 7>();
                    }
                }
            }};
        }
        // SAFETY: the caller's contract.
        unsafe {
            tiles.zero::<0>();
            tiles.zero::<1>();
            tiles.zero::<2>();
            tiles.zero::<3>();
            for step in 0..depth.div_ceil(BLOCK) {
                let (left, right) = (a.start.add(step * LANES), b.start.add(step * LANES * LANES));
                if a.low == 0 {
                    step!(Some(left), Some(right));
                } else {
                    step!(Some(left.add(a.low)), Some(right));
                    step!(Some(left), None);
                    step!(None, Some(right.add(b.low)));
                }
            }
            tiles.store::<0>(sums, stride);
            if WIDE {
                tiles.store::<1>(sums.add(LANES), stride);
            }
            if TALL {
                tiles.store::<2>(sums.add(LANES * stride), stride);
            }
            if TALL && WIDE {
                tiles.store::<3>(sums.add(LANES * stride + LANES), stride);
            }
        }
    }
}

/// Strips of rows by one or two registers. Zen 5 needs twelve sums in flight to keep both of its units busy.
pub(super) struct OnVectors<W>(pub PhantomData<W>);

impl<W: Words> MicroKernel for OnVectors<W> {
    #[inline(always)]
    unsafe fn run(&mut self, block: Block, sums: *mut f32, stride: usize, ahead: &Ahead<'_>) {
        let mut row = 0;
        while row < block.rows {
            let (rest, sums) =
                (Block { a: block.a.from(row, 0), ..block }, sums.wrapping_add(row * stride));
            macro_rules! strip {
                ($rows:literal, $vectors:literal) => {{
                    ahead.fetch(row..row + $rows);
                    // SAFETY: the caller's contract. A has whole tiles, and a strip ends in the last one.
                    unsafe { Self::sum::<$rows, $vectors>(rest, sums, stride) };
                    $rows
                }};
            }
            row += match (block.rows - row, block.columns > LANES) {
                (..=4, true) => strip!(4, 2),
                (5..=6, true) => strip!(6, 2),
                (9..=10, true) => strip!(10, 2),
                (11..=12, true) => strip!(12, 2),
                (_, true) => strip!(8, 2),
                (..=8, false) => strip!(8, 1),
                (_, false) => strip!(16, 1),
            };
        }
    }
}

impl<W: Words> OnVectors<W> {
    #[inline(always)]
    unsafe fn sum<const MR: usize, const NV: usize>(block: Block, to: *mut f32, stride: usize) {
        let Block { a, b, depth, .. } = block;
        let terms = [[0, 0], [a.low, 0], [0, b.low]];
        // SAFETY: the caller's contract.
        unsafe {
            let mut sums = [[W::splat(0); NV]; MR];
            for &[of_a, of_b] in &terms[..if a.low == 0 { 1 } else { 3 }] {
                for pair in 0..depth.div_ceil(2) {
                    let mut columns = [W::splat(0); NV];
                    for j in 0..NV {
                        columns[j] = W::load(b.start.add(of_b + j * b.pitch + pair * LANES));
                    }
                    for i in 0..MR {
                        let factor = W::splat(*a.start.add(of_a + i * a.pitch + pair));
                        for j in 0..NV {
                            sums[i][j] = sums[i][j].add_dot(factor, columns[j]);
                        }
                    }
                }
            }
            for i in 0..MR {
                for j in 0..NV {
                    sums[i][j].store(to.add(i * stride + j * LANES).cast());
                }
            }
        }
    }
}
