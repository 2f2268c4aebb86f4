//! What the next block needs, which is fetched while this one is summed. A block touches two cache lines in each
//! of 32 rows of C, and the CPU does not foresee that by itself.

use std::ops::Range;
use std::ptr::null;

use super::block::Block;
use super::multiply::{Product, Rows};
use super::{BLOCK, LANES};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::simd::prefetch;

pub(super) struct Ahead<'a> {
    /// The next block's first column in C, and in what the epilogue reads beside it, or null.
    results: [*const f32; 3],
    rows: Rows<'a>,
    top: usize,
    /// Runs of the factors, each with its number of cache lines.
    runs: [(*const u32, usize); 3],
}

impl<'a> Ahead<'a> {
    /// For the block at a corner of C, within a panel of columns. The blocks of a band share out the fetching of
    /// the next band of A, and those of the first band fetch B.
    #[inline(always)]
    pub fn new(
        &Product { c, rows, depth, .. }: &Product<'a>,
        finish: Finish<f32>,
        block: &Block,
        panel: Range<usize>,
        [row, column]: [usize; 2],
    ) -> Self {
        let is_last = column + BLOCK >= panel.end;
        let [top, left] = if is_last { [row + BLOCK, panel.start] } else { [row, column + BLOCK] };
        let addend = if finish.addend == c { null() } else { finish.addend };
        let mut results = [c.cast_const(), addend, finish.relu_output];
        for result in &mut results {
            if !result.is_null() {
                *result = result.wrapping_add(left);
            }
        }
        let mut runs = [(null(), 0); 3];
        if row + BLOCK < rows.count() && block.depth == depth {
            let each = (BLOCK * block.a.pitch / LANES).div_ceil(panel.len().div_ceil(BLOCK));
            let done = (column - panel.start) / BLOCK * each;
            runs[0] = (block.a.from(BLOCK, 0).start.wrapping_add(done * LANES).cast_const(), each);
        }
        if top == 0 {
            for half in 0..2 {
                let start = block.b.from(BLOCK + half * LANES, 0).start;
                runs[1 + half] = (start.cast_const(), block.depth.div_ceil(2));
            }
        }
        Self { results, rows, top, runs }
    }

    /// Fetches the share of some of a block's rows. Small shares keep the queue of misses from filling.
    #[inline(always)]
    pub fn fetch(&self, rows: Range<usize>) {
        for result in self.results {
            if !result.is_null() {
                for row in self.top + rows.start..self.rows.count().min(self.top + rows.end) {
                    let start = result.wrapping_add(self.rows.start(row));
                    prefetch(start);
                    prefetch(start.wrapping_add(LANES));
                }
            }
        }
        for (start, lines) in self.runs {
            for line in rows.start * lines / BLOCK..rows.end * lines / BLOCK {
                prefetch(start.wrapping_add(line * LANES));
            }
        }
    }
}
