//! Products on the register tile, blocked for the caches.
//!
//! The tile wants the rows of B and C along memory. A panel of B that is not so is packed first,
//! and a block of C that is not so is staged and then transposed into place.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Block, Product};
use crate::backend::cpu::kernels::finish::{Finish, add_into};
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::tile::{BatchEntry, Panel, Row, Rows, Tiles};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, passing_over, with_stack};
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::Result;

/// The bytes of a packed panel of B, which should stay in a 32 KiB L1 cache beside rows of A.
const PACK_BYTES: usize = 24 << 10;
/// The bytes of a staged block of C.
const STAGE_BYTES: usize = 16 << 10;
/// The bytes of A that a block may pass over once for each panel, from the L2 cache.
const A_BLOCK_BYTES: usize = 192 << 10;
/// With this many rows, packing a panel that the L1 cache would not hold as it lies pays for itself.
/// With fewer, Zen 3 does better to feed the tiles from its L2 cache.
const ROWS_TO_PACK: usize = 96;
/// Rows of B that are a multiple of this apart crowd into few sets of the L2 cache too.
const CROWDED_BYTES: usize = 2048;
/// The bytes that the rows of a panel may span as they lie, for the TLB to hold their pages.
const PAGES_BYTES: usize = 160 << 10;
/// A factor of this size comes from the last cache or from memory.
const FAR_BYTES: usize = 4 << 20;
/// The lines of such a factor that the CPU can prefetch side by side, and the least bytes of each.
const STREAMS: usize = 8;
const RUN_BYTES: usize = 2048;
/// The cycles for transposing four bytes.
const TRANSPOSE: f64 = 0.3;

fn is_staged(product: &Product) -> bool {
    product.c.strides[1] != 1
}

/// The estimated cost.
pub(super) fn cycles<T: Real>(product: &Product, tiles: &Tiles<T>) -> f64 {
    let &Product { rows, depth, columns, .. } = product;
    let vectors = columns.div_ceil(tiles.lanes);
    // Two multiply-adds a cycle, unless too few accumulators wait for one another.
    let accumulators = (rows.min(8) * vectors.min(tiles.for_rows(rows).vectors)) as f64;
    let each = (4.0 / accumulators).max(if vectors == 1 { 0.6 } else { 0.5 });
    let transposing = |shape: [usize; 2]| {
        let in_registers = shape[0].min(shape[1]) * size_of::<T>() >= 32;
        let each = if in_registers { TRANSPOSE * (size_of::<T>() / 4) as f64 } else { 1.2 };
        shape[0] as f64 * shape[1] as f64 * each
    };
    let mut total = (rows * vectors) as f64 * (depth as f64 * each + 2.0);
    if product.b.strides[1] != 1 {
        total += transposing([depth, columns]);
    }
    if is_staged(product) {
        total += transposing([rows, columns]);
    }
    total * product.matrices() as f64
}

pub(super) struct Tiled<T> {
    product: Product,
    tiles: Tiles<T>,
    copy: CopyMatrix<T>,
    packs: bool,
    /// The depth of one pass.
    pass: usize,
    /// Each part of the depth gives a product of its own in the scratch, and these are summed.
    parts: Cuts,
    rows: Cuts,
    columns: Cuts,
    /// Over the blocks of all parts and matrices.
    tasks: Cuts,
}

impl<T: Real> Tiled<T> {
    /// Chooses the blocking: whether to pack B, the depth of one pass (BLIS's KC), and the tasks.
    ///
    /// A forward pass of 512 × 1024 × 1024 has many rows and a B that is far larger than the L1
    /// cache, so it packs panels of B and cuts the result among the tasks. The gradient of a small
    /// weight, 64 × 4096 × 64, is deep and has a small result, so it is cut into parts along its
    /// depth (split-K).
    pub fn new(product: Product, tiles: Tiles<T>, target: Target) -> Self {
        let (&Product { rows, depth, columns, .. }, size) = (&product, size_of::<T>());
        let tiles = tiles.for_rows(rows);
        let wanted = target.task_count(product.shared_as::<T>(cycles(&product, &tiles)));
        let line_bytes = (product.b.strides[0] * size).max(1);
        let lies_well = depth * line_bytes <= PACK_BYTES || line_bytes <= tiles.widest() * size;
        let is_crowded = line_bytes.is_multiple_of(CROWDED_BYTES);
        let pays = rows >= if is_crowded { ROWS_TO_PACK / 4 } else { ROWS_TO_PACK };
        let packs = product.b.strides[1] != 1 || !lies_well && pays;
        let pass = match packs {
            true => PACK_BYTES / size / tiles.widest(),
            false if rows <= 4 || is_crowded => (PACK_BYTES / line_bytes).max(16),
            false => (PACK_BYTES / line_bytes).max((PAGES_BYTES / line_bytes).clamp(32, 128)),
        };
        // A deep product with a small result is cut along its depth, so that each thread keeps to
        // its own rows of the large factor.
        // The parts together stay smaller than the smaller factor, which other cuts would read again.
        let most = if product.matrices() == 1 { depth / rows.max(columns).max(96) } else { 1 };
        // Few rows only stream B past. From far memory, that takes long runs of a few of its lines.
        let streams = rows <= 4 && !packs && depth * columns * size >= FAR_BYTES;
        let (most, pass) = match streams {
            true if product.matrices() == 1 => (depth / 96, STREAMS),
            _ => (most, pass),
        };
        let parts = wanted.min(1 << most.clamp(1, 8).ilog2());
        let parts = Cuts::new(depth, 8, parts);

        let (row_unit, column_unit) = (if rows >= 96 { 24 } else { 4 }, tiles.width());
        let (mut longest, mut widest) = (A_BLOCK_BYTES / size / pass.min(depth).max(1), columns);
        if is_staged(&product) && parts.count == 1 {
            widest = columns.min(2 * column_unit).min(64);
            longest = longest.min(STAGE_BYTES / size / widest.next_multiple_of(column_unit));
        }
        let mut row_cuts = Cuts::at_most(rows, row_unit, longest.max(row_unit));
        let mut column_cuts =
            Cuts::at_most(columns, column_unit, widest.next_multiple_of(column_unit));
        let blocks = |a: Cuts, b: Cuts| product.matrices() * parts.count * a.count * b.count;
        while blocks(row_cuts, column_cuts) < wanted {
            let more_rows = Cuts::new(rows, row_unit, 2 * row_cuts.count);
            let more_columns = Cuts::new(columns, column_unit, 2 * column_cuts.count);
            // Each block of rows packs B again, so it must stay tall.
            let rows_may = rows / more_rows.count >= if packs { 48 } else { 12 };
            let columns_may = more_columns.count > column_cuts.count
                && (!streams || columns * size / more_columns.count >= RUN_BYTES);
            if rows_may && more_rows.count > row_cuts.count {
                row_cuts = more_rows;
            } else if columns_may {
                column_cuts = more_columns;
            } else {
                break;
            }
        }
        let tasks = Cuts::new(blocks(row_cuts, column_cuts), 1, wanted);
        let copy = copier(target);
        Self {
            product,
            tiles,
            copy,
            packs,
            pass,
            parts,
            rows: row_cuts,
            columns: column_cuts,
            tasks,
        }
    }

    /// Sums one block over `depths` into `c`, whose rows lie along memory.
    ///
    /// # Safety
    /// The matrices must start at the block's corner and be valid for it. If B is packed, `pack`
    /// must have [`PACK_BYTES`].
    unsafe fn multiply(
        &self,
        [a, b, c]: [MatRef<T>; 3],
        block: &Block,
        depths: Range<usize>,
        finish: Finish<T>,
        pack: *mut T,
    ) {
        let stride = Row { a: a.strides[0], c: c.strides[0] };
        let passes = Cuts::at_most(depths.len(), 8, self.pass);
        for (index, pass) in passes.pieces().enumerate() {
            let (first, depth) = (depths.start + pass.start, pass.len());
            for columns in self.tiles.panels(0..block.columns.len()) {
                let mut b = b.from(first, columns.start);
                if self.packs {
                    let width = columns.len().next_multiple_of(self.tiles.lanes);
                    let packed = MatRef::new(pack, [width, 1]);
                    // SAFETY: `pass` keeps the widest panel within the buffer.
                    unsafe { (self.copy)(b, packed, [depth, columns.len()]) };
                    b = packed;
                }
                let (c, finish) =
                    (c.at(0, columns.start), finish.from(columns.start, columns.start));
                let panel = Panel {
                    a: a.at(0, first),
                    b: b.start,
                    c,
                    rows: Rows::Strided { count: block.rows.len(), stride },
                    columns: columns.len(),
                    entries: &[BatchEntry { a: 0, b: 0 }],
                    depth,
                    a_step: a.strides[1],
                    b_step: b.strides[0],
                    finish: finish.pass(index == 0, index + 1 == passes.count, c),
                };
                // SAFETY: the caller's contract.
                unsafe { self.tiles.run(&panel) };
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::run`]. If B is packed or C is staged, `stack` must have room for both.
    unsafe fn run_block(&self, operands: &[Address], index: usize, stack: *mut u8) {
        let p = &self.product;
        let (finish, result, scratch) = Finish::<T>::bind(p.epilogue, operands);
        let (columns, band) = self.columns.split(index);
        let (rows, layer) = self.rows.split(band);
        let (matrix, part) = if self.parts.count > 1 { (0, layer) } else { (layer, 0) };
        let [a, b] = p.factors(operands);
        let a = p.a.matrix(a, matrix).from(rows.start, 0);
        let b = p.b.matrix(b, matrix).from(0, columns.start);
        let c = p.c.matrix(result, matrix).from(rows.start, columns.start);
        let block = Block { matrix, rows, columns };
        let multiply = |c, finish| {
            // SAFETY: the block lies within the operands, and no other task has it.
            unsafe {
                self.multiply([a, b, c], &block, self.parts.piece(part), finish, stack.cast())
            }
        };
        if self.parts.count > 1 {
            let partial = self.partial(scratch, part).from(block.rows.start, block.columns.start);
            return multiply(partial, Finish::NONE);
        }
        if is_staged(p) {
            let stage =
                MatRef::new(stack.wrapping_add(PACK_BYTES).cast(), [block.columns.len(), 1]);
            multiply(stage, Finish::NONE);
            // SAFETY: as above, and the cuts keep a block within the stage.
            unsafe { (self.copy)(stage, c, [block.rows.len(), block.columns.len()]) };
        } else if p.swapped && p.epilogue.bias {
            multiply(c, Finish::NONE);
        } else {
            let position = (c.start.addr() - result.0.addr()) / size_of::<T>();
            return multiply(c, finish.from(position, block.columns.start));
        }
        // SAFETY: as above.
        unsafe { p.finish_block(finish, result, &block) };
    }

    fn partial(&self, scratch: Address, part: usize) -> MatRef<T> {
        let Product { rows, columns, .. } = self.product;
        MatRef::new(scratch.at(part * rows * columns), [columns, 1])
    }

    /// # Safety
    /// As for [`Kernel::run`], once every part is in the scratch.
    unsafe fn sum_parts(&self, operands: &[Address]) {
        let p = &self.product;
        let (finish, result, scratch) = Finish::<T>::bind(p.epilogue, operands);
        let size = p.rows * p.columns;
        Cuts::for_work(p.rows, 8, passing_over(size * size_of::<T>())).run(|rows| {
            let (start, len) = (rows.start * p.columns, rows.len() * p.columns);
            // SAFETY: the rows lie within each part and within C, and no other task has them.
            unsafe {
                for part in 1..self.parts.count {
                    add_into::<T>(
                        scratch.slice_mut(start, len),
                        scratch.slice(part * size + start, len),
                    );
                }
                let c = p.c.matrix(result, 0).from(rows.start, 0);
                (self.copy)(
                    self.partial(scratch, 0).from(rows.start, 0),
                    c,
                    [rows.len(), p.columns],
                );
                p.finish_block(finish, result, &Block { matrix: 0, rows, columns: 0..p.columns });
            }
        });
    }
}

impl<T: Real> Kernel for Tiled<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|blocks| {
            // SAFETY: the caller's contract, and the stack has room when it is needed.
            let run = |stack| blocks.for_each(|i| unsafe { self.run_block(operands, i, stack) });
            if self.packs || is_staged(&self.product) {
                with_stack::<{ PACK_BYTES + STAGE_BYTES }>(run);
            } else {
                run(std::ptr::null_mut());
            }
        });
        if self.parts.count > 1 {
            // SAFETY: every task has finished.
            unsafe { self.sum_parts(operands) };
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let each = self.product.rows * self.product.columns * size_of::<T>();
        if self.parts.count > 1 { self.parts.count * each } else { 0 }
    }

    fn method(&self) -> String {
        let notes = [
            (self.product.swapped, ", swapped"),
            (self.packs, ", packed"),
            (is_staged(&self.product), ", staged"),
            (self.parts.count > 1, ", split depth"),
        ];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        format!("register tiles{notes}, {} tasks", self.tasks.count)
    }
}
