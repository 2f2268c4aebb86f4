//! A product of packed factors on one thread: the loops around the micro-kernel, and the epilogue.
//!
//! A panel of B stays in the L2 cache while the blocks of A pass over it in turn. Neither unit heeds the
//! floating-point mode, so the epilogue is exact.

use std::mem::MaybeUninit;

use super::ahead::Ahead;
use super::block::{Block, MicroKernel};
use super::instructions::Words;
use super::{BLOCK, Packed};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::simd::{Level, Real, Vector};

/// The depth of one pass. A shallower one would keep A in the L1 cache, but load and store C more often.
const PASS: usize = 512;
/// The bytes of a panel of B, which is a quarter of Zen 4's L2 cache.
const PANEL_BYTES: usize = 256 << 10;

/// Where the rows of C start.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Strided {
        count: usize,
        stride: usize,
    },
    /// Those that are [`Rows::SKIPPED`] are not stored.
    Listed(&'a [usize]),
}

impl Rows<'_> {
    pub const SKIPPED: usize = usize::MAX;

    #[inline(always)]
    pub(super) fn count(self) -> usize {
        match self {
            Self::Strided { count, .. } => count,
            Self::Listed(starts) => starts.len(),
        }
    }

    #[inline(always)]
    pub(super) fn start(self, row: usize) -> usize {
        match self {
            Self::Strided { stride, .. } => row * stride,
            Self::Listed(starts) => starts[row],
        }
    }
}

/// `C = finish(A · B)`, where the rows of C lie along memory.
pub(crate) struct Product<'a> {
    pub a: Packed,
    pub b: Packed,
    pub c: *mut f32,
    pub rows: Rows<'a>,
    pub depth: usize,
    pub columns: usize,
    /// Its addend may be C itself.
    pub finish: Finish<f32>,
}

#[repr(align(64))]
struct Sums(#[allow(dead_code, reason = "it is reached by its address")] [f32; BLOCK * BLOCK]);

/// As [`Unit::multiply`](super::Unit::multiply).
#[inline(always)]
pub(super) unsafe fn run<W: Words>(kernel: &mut impl MicroKernel, product: &Product<'_>) {
    let &Product { a, b, c, rows, depth, columns, finish } = product;
    let mut sums = MaybeUninit::<Sums>::uninit();
    let (sums, pass) = (sums.as_mut_ptr().cast::<f32>(), if a.low == 0 { PASS } else { PASS / 2 });
    let (passes, width) = (depth.div_ceil(pass).max(1), PANEL_BYTES / 2 / PASS);
    for panel in (0..columns).step_by(width) {
        let own = panel..columns.min(panel + width);
        for index in 0..passes {
            let (first, finish) = (index * pass, finish.pass(index == 0, index + 1 == passes, c));
            for row in (0..rows.count()).step_by(BLOCK) {
                for column in own.clone().step_by(BLOCK) {
                    let block = Block {
                        a: a.from(row, first),
                        b: b.from(column, first),
                        rows: BLOCK.min(rows.count() - row),
                        depth: pass.min(depth - first),
                        columns: BLOCK.min(columns - column),
                    };
                    let is_plain = finish.is_none() && [block.rows, block.columns] == [BLOCK; 2];
                    let (to, stride) = match rows {
                        Rows::Strided { stride, .. } if is_plain => {
                            (c.wrapping_add(row * stride + column), stride)
                        }
                        _ => (sums, BLOCK),
                    };
                    let ahead = Ahead::new(product, finish, &block, own.clone(), [row, column]);
                    // SAFETY: the caller's contract, and the sums have room for a block.
                    unsafe {
                        kernel.run(block, to, stride, &ahead);
                        if to == sums {
                            finish_block::<W::Level>(
                                sums,
                                [block.rows, block.columns],
                                product,
                                [row, column],
                                finish,
                            );
                        }
                    }
                }
            }
        }
    }
}

/// Runs the epilogue on a block of sums, and stores it at its corner of C.
#[inline(always)]
unsafe fn finish_block<L: Level>(
    sums: *const f32,
    [rows, columns]: [usize; 2],
    product: &Product<'_>,
    corner: [usize; 2],
    finish: Finish<f32>,
) {
    // Each usual epilogue gets a loop with no tests in it, since AMX sums a block in a few hundred cycles.
    macro_rules! with_only {
        ($($part:ident),*) => {
            store::<L>(sums, [rows, BLOCK], product, corner, Finish { $($part: finish.$part,)* ..Finish::NONE })
        };
    }
    let present = [finish.bias, finish.addend, finish.relu_output].map(|part| !part.is_null());
    // SAFETY: the contract of `run`.
    unsafe {
        match (columns, present, finish.relu) {
            (BLOCK, [false, false, false], false) => with_only!(),
            (BLOCK, [true, false, false], false) => with_only!(bias),
            (BLOCK, [true, false, false], true) => with_only!(bias, relu),
            (BLOCK, [true, true, false], false) => with_only!(bias, addend),
            (BLOCK, [false, true, false], false) => with_only!(addend),
            (BLOCK, [false, false, true], false) => with_only!(relu_output),
            _ => store::<L>(sums, [rows, columns], product, corner, finish),
        }
    }
}

#[inline(always)]
unsafe fn store<L: Level>(
    sums: *const f32,
    [count, columns]: [usize; 2],
    &Product { c, rows, .. }: &Product<'_>,
    [top, left]: [usize; 2],
    finish: Finish<f32>,
) {
    type V<L> = <f32 as Real>::Vector<L>;
    // SAFETY: the contract of `run`. Only the block's own columns are touched, and each just once.
    unsafe {
        let (level, lanes) = (L::assume(), V::<L>::LANES);
        for row in 0..count {
            let start = rows.start(top + row);
            if start == Rows::SKIPPED {
                continue;
            }
            macro_rules! finish {
                ($column:expr, $mask:expr) => {{
                    let (sum, channel) = (
                        V::<L>::load(level, sums.add(row * BLOCK + $column), None),
                        left + $column,
                    );
                    let result = finish.masked(level, sum, [start + channel, channel], $mask);
                    result.store(c.add(start + channel), $mask);
                }};
            }
            let whole = columns / lanes;
            for vector in 0..BLOCK / lanes {
                if vector < whole {
                    finish!(vector * lanes, None);
                }
            }
            if whole * lanes < columns {
                finish!(whole * lanes, Some(V::<L>::mask(level, columns % lanes)));
            }
        }
    }
}
