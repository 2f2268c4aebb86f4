//! Products with few rows or columns whose factors both run along the depth: tiles of dot products,
//! which stream the large factor once and need no transpose.
#![allow(unsafe_code)]

use super::{Block, Product};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::{Level, Real, Vector, prefetch, with_level};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::Result;

/// The columns of a tile.
const COLUMNS: usize = 4;
/// The most rows. With more, A no longer stays in the L2 cache while B streams past.
const MAX_ROWS: usize = 48;
/// The cycles that summing the lanes of one accumulator takes.
const LANE_SUM: f64 = 3.0;
/// A task's part of B is taken to lie outside the caches from this size on.
const FAR_BYTES: usize = 256 << 10;

/// The estimated cost, if this way applies.
pub(super) fn cycles(product: &Product, lanes: usize) -> Option<f64> {
    let applies = product.a.strides[1] == 1 && product.b.strides[0] == 1;
    let steps = product.depth.div_ceil(lanes) as f64;
    let each = steps * if product.rows == 1 { 1.0 } else { 0.55 } + LANE_SUM;
    let results = product.matrices() * product.rows * product.columns.next_multiple_of(COLUMNS);
    (applies && product.rows <= MAX_ROWS).then_some(results as f64 * each)
}

type BlockKernel<T> = unsafe fn([MatRef<T>; 3], [usize; 3]);

pub(super) struct Dot<T> {
    product: Product,
    columns: Cuts,
    /// Over the column pieces of all matrices.
    tasks: Cuts,
    kernel: BlockKernel<T>,
}

impl<T: Real> Dot<T> {
    pub fn new(product: Product, cycles: f64, target: Target) -> Self {
        let (matrices, cycles) = (product.matrices(), product.shared_as::<T>(cycles));
        let columns = target.cuts(product.columns, 4 * COLUMNS, cycles / matrices);
        let tasks = target.cuts(matrices * columns.count, 1, cycles);
        Self { product, columns, tasks, kernel: with_level!(target, L => block::<T, L>) }
    }
}

impl<T: Real> Kernel for Dot<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let p = &self.product;
        let (finish, result, _) = Finish::<T>::bind(p.epilogue, operands);
        let [a, b] = p.factors(operands);
        self.tasks.run(|pieces| {
            for piece in pieces {
                let (columns, matrix) = self.columns.split(piece);
                let b = p.b.matrix(b, matrix).from(0, columns.start);
                let c = p.c.matrix(result, matrix).from(0, columns.start);
                // SAFETY: the block lies within the operands, and no other task has these columns.
                unsafe {
                    (self.kernel)([p.a.matrix(a, matrix), b, c], [p.rows, p.depth, columns.len()]);
                    p.finish_block(finish, result, &Block { matrix, rows: 0..p.rows, columns });
                }
            }
        });
        Ok(())
    }

    fn method(&self) -> String {
        format!("dot tiles, {} tasks", self.tasks.count)
    }
}

/// # Safety
/// The machine must have `L`, and the matrices must be valid for `[rows, depth, columns]`.
unsafe fn block<T: Real, L: Level>([a, b, c]: [MatRef<T>; 3], [rows, depth, columns]: [usize; 3]) {
    // SAFETY: the caller's contract.
    let level = unsafe { L::assume() };
    level.enter(
        #[inline(always)]
        || {
            let is_far = depth * columns * size_of::<T>() >= FAR_BYTES;
            let share = if rows >= if L::REGISTERS >= 32 { 24 } else { 12 } { 1 } else { 2 };
            for column in (0..columns).step_by(COLUMNS) {
                let (mut row, mut turn, width) = (0, 0, COLUMNS.min(columns - column));
                macro_rules! run {
                    ($rows:literal) => {{
                        let parts = [a.from(row, 0), b.from(0, column), c.from(row, column)];
                        // Only a panel's first tile meets B in far memory, so the memory would be
                        // idle during the others. Together they fetch the next panel.
                        let next = column + COLUMNS + turn * share;
                        let ahead = [b.at(0, next), b.at(0, next + share - 1)];
                        // SAFETY: that many rows are left.
                        unsafe {
                            match is_far && rows > $rows && turn * share < COLUMNS {
                                true => {
                                    tile::<T, L, $rows, true>(level, parts, depth, width, ahead)
                                }
                                false => {
                                    tile::<T, L, $rows, false>(level, parts, depth, width, ahead)
                                }
                            }
                        }
                        (row, turn) = (row + $rows, turn + 1);
                    }};
                }
                while row < rows {
                    match rows - row {
                        1 => run!(1),
                        2 | 4 => run!(2),
                        6.. if L::REGISTERS >= 32 => run!(6),
                        _ => run!(3),
                    }
                }
            }
        },
    );
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
unsafe fn tile<T: Real, L: Level, const MR: usize, const FETCHES: bool>(
    level: L,
    [a, b, c]: [MatRef<T>; 3],
    depth: usize,
    width: usize,
    ahead: [*mut T; 2],
) {
    let lanes = T::Vector::<L>::LANES;
    let zero = T::Vector::<L>::splat(level, T::ZERO);
    let mut sums = [[zero; COLUMNS]; MR];
    let (mut a_rows, mut b_columns) = ([a.start; MR], [b.start; COLUMNS]);
    for i in 0..MR {
        a_rows[i] = a.at(i, 0);
    }
    for j in 0..COLUMNS {
        b_columns[j] = b.at(0, j.min(width - 1));
    }
    macro_rules! step {
        ($k:expr, $mask:expr) => {
            let mut factors = [zero; MR];
            for i in 0..MR {
                factors[i] = T::Vector::<L>::load(level, a_rows[i].add($k), $mask);
            }
            for j in 0..COLUMNS {
                let column = T::Vector::<L>::load(level, b_columns[j].add($k), $mask);
                for i in 0..MR {
                    sums[i][j] = factors[i].mul_add(column, sums[i][j]);
                }
            }
        };
    }
    // SAFETY: the contract of `block`. The last step is masked to the depth.
    unsafe {
        for step in 0..depth / lanes {
            if FETCHES {
                prefetch(ahead[0].wrapping_add(step * lanes));
                prefetch(ahead[1].wrapping_add(step * lanes));
            }
            step!(step * lanes, None);
        }
        if !depth.is_multiple_of(lanes) {
            let mask = Some(T::Vector::<L>::mask(level, depth % lanes));
            step!(depth - depth % lanes, mask);
        }
        for i in 0..MR {
            for j in 0..COLUMNS {
                *c.at(i, j.min(width - 1)) = sums[i][j].sum();
            }
        }
    }
}
