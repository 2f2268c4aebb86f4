//! Products on the register tile, blocked for the caches.
//!
//! The tile wants the rows of B and C along memory. A panel of B that is not so is packed first,
//! and a block of C that is not so is staged and then transposed into place.
#![allow(unsafe_code)]

use std::ops::Range;

use super::parts::SPLIT_BELOW;
use super::{Block, Product};
use crate::backend::cpu::cores::l2_bytes;
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::tile::{Ahead, BatchEntry, Panel, Row, Rows, Tiles};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::{Cuts, Slots, with_stack};
use crate::backend::cpu::{Address, Kernel, Target, thread_count};
use crate::base::Result;

/// The bytes of a panel of B that stays in a 32 KiB L1 cache beside rows of A.
const L1_PANEL_BYTES: usize = 24 << 10;
/// The bytes of each column of a packed panel, which is BLIS's KC. A wide panel then streams from the
/// L2 cache, which costs less than to load and store C more often. On Zen 4, 512 to 2048 did alike.
const PACKED_COLUMN_BYTES: usize = 1024;
/// The same for a B that comes packed, so that low blocks of A cost no more packing.
const KEPT_COLUMN_BYTES: usize = 2048;
/// The bytes of the widest packed panel.
const PACK_BYTES: usize = 64 * PACKED_COLUMN_BYTES;
/// The bytes of a staged block of C.
const STAGE_BYTES: usize = 16 << 10;
/// A B of this size does not stay in the L2 cache.
const LARGE_BYTES: usize = 512 << 10;
/// With this many rows, packing a panel that the L1 cache would not hold as it lies pays for itself.
/// With fewer, Zen 3 does better to feed the tiles from its L2 cache.
const ROWS_TO_PACK: usize = 96;
/// With this many columns, it pays to pack an A whose rows or steps crowd into few sets of the caches.
const COLUMNS_TO_PACK_A: usize = 256;
/// With this many rows, packing takes under 3% of the time.
const TALL_ROWS: usize = 256;
/// Rows of B that are a multiple of this apart crowd into few sets of the L2 cache too.
const CROWDED_BYTES: usize = 2048;
/// The bytes that the rows of a panel may span as they lie, for the TLB to hold their pages.
const PAGES_BYTES: usize = 160 << 10;
/// A factor of this size comes from the last cache or from memory.
const FAR_BYTES: usize = 4 << 20;
/// A packed B of this size is fetched ahead, and so is a transposed A of four times it.
const FETCHED_BYTES: usize = 64 << 10;
/// The lines of such a factor that the CPU can prefetch side by side, and the least bytes of each.
const STREAMS: usize = 8;
const RUN_BYTES: usize = 2048;
/// How far ahead of a tile the rows of a transposed A are fetched. On Zen 4, 20 to 64 did alike.
const ROWS_AHEAD: usize = 32;
/// Tasks for each thread, so that one that is held up does not hold up all.
const TASKS_PER_THREAD: usize = 2;
/// The cycles for transposing four bytes.
const TRANSPOSE: f64 = 0.3;

fn is_staged(product: &Product) -> bool {
    product.c.strides[1] != 1
}

/// Whether the L1 cache holds a panel of B as it lies.
pub(super) fn lies_well<T: Real>(product: &Product, tiles: &Tiles<T>) -> bool {
    let [down, across] = product.b.strides;
    across == 1
        && (product.depth * down * size_of::<T>() <= L1_PANEL_BYTES || down <= tiles.widest())
}

/// Where the cache lines of a block lie, in bytes from the corner of a matrix with these strides.
fn lines_of<T>([down, across]: [usize; 2], [rows, columns]: [usize; 2]) -> Vec<usize> {
    let (runs, len, apart) =
        if across == 1 { (rows, columns, down) } else { (columns, rows, across) };
    let apart = apart * size_of::<T>();
    // A run that starts within a line reaches into one more.
    let bytes = len * size_of::<T>() + if apart.is_multiple_of(64) { 0 } else { 63 };
    (0..runs).flat_map(|run| (0..bytes).step_by(64).map(move |line| run * apart + line)).collect()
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
        // Each staged block packs its own.
        let blocks = if is_staged(product) {
            rows * columns.min(64) * size_of::<T>() / STAGE_BYTES
        } else {
            1
        };
        total += transposing([depth, columns]) * blocks.max(1) as f64;
    }
    if is_staged(product) {
        total += transposing([rows, columns]);
    }
    total * product.matrices() as f64
}

/// How the result is cut. It has no bearing on the order of any sum.
#[derive(Clone, Copy)]
struct Grid {
    rows: Cuts,
    columns: Cuts,
    /// Over the blocks of all parts and matrices.
    tasks: Cuts,
}

pub(super) struct Tiled<T> {
    product: Product,
    tiles: Tiles<T>,
    copy: CopyMatrix<T>,
    packs: bool,
    /// B comes as [`Panels`](super::panels::Panels).
    is_packed: bool,
    /// Set if each block of A is packed first, into a slot of the scratch.
    a_slots: Option<Slots>,
    /// Few rows only stream a far B past, which takes long runs of a few of its lines.
    streams: bool,
    /// The depth of one pass.
    pass: usize,
    /// Each part of the depth gives a product of its own in the scratch, and these are summed.
    parts: Cuts,
    /// With as many tasks as the work repays.
    finest: Grid,
    /// The lines of a panel of B as it lies, if the next one is to be fetched ahead.
    lines: Vec<usize>,
    /// The same for the rows of A that follow a tile's own.
    a_lines: Vec<usize>,
}

impl<T: Real> Tiled<T> {
    /// Chooses the blocking: whether to pack B, the depth of one pass (BLIS's KC), and the tasks.
    ///
    /// A forward pass of 512 × 1024 × 1024 has many rows and a B that is far larger than the L1
    /// cache, so it packs panels of B and cuts the result among the tasks. The gradient of a small
    /// weight, 64 × 4096 × 64, is deep and has a small result, so it is cut into parts along its
    /// depth (split-K).
    pub fn new(product: Product, tiles: Tiles<T>, target: Target, is_packed: bool) -> Self {
        let (&Product { rows, depth, columns, .. }, size) = (&product, size_of::<T>());
        let tiles = if is_packed { tiles } else { tiles.for_rows(rows) };
        let wanted = target.task_count(product.shared_as::<T>(cycles(&product, &tiles)));
        let (line_bytes, b_bytes) = ((product.b.strides[0] * size).max(1), depth * columns * size);
        let is_crowded = line_bytes.is_multiple_of(CROWDED_BYTES);
        let pays = rows
            >= if is_crowded || b_bytes >= LARGE_BYTES { ROWS_TO_PACK / 4 } else { ROWS_TO_PACK };
        let packs =
            !is_packed && (product.b.strides[1] != 1 || !lies_well(&product, &tiles) && pays);
        let streams = rows <= 4 && !packs && !is_packed && b_bytes >= FAR_BYTES;
        let crowds = |axis: usize, bytes| {
            product.a.strides[axis] > 0 && (product.a.strides[axis] * size).is_multiple_of(bytes)
        };
        let packs_a = (crowds(0, 2 * CROWDED_BYTES) && !is_packed || crowds(1, CROWDED_BYTES / 2))
            && columns >= COLUMNS_TO_PACK_A
            && rows.min(depth) >= ROWS_TO_PACK;
        let pass = match packs {
            _ if is_packed => KEPT_COLUMN_BYTES / size,
            true if rows < ROWS_TO_PACK / 4 => L1_PANEL_BYTES / size / tiles.widest(),
            true => PACKED_COLUMN_BYTES / size,
            false if streams && product.matrices() == 1 => STREAMS,
            false if rows <= 4 || is_crowded => (L1_PANEL_BYTES / line_bytes).max(16),
            false => (L1_PANEL_BYTES / line_bytes).max((PAGES_BYTES / line_bytes).clamp(32, 128)),
        };
        // A deep product with a small result is cut along its depth, so that each thread keeps to
        // its own rows of the large factor.
        // The parts together stay smaller than the smaller factor, which other cuts would read again.
        let most = depth / if streams { 96 } else { rows.max(columns).max(96) };
        let may_split = product.matrices() == 1 && (streams || rows * columns < SPLIT_BELOW);
        let parts = if may_split { wanted.min(1 << most.clamp(1, 16).ilog2()) } else { 1 };
        let (parts, whole) = (Cuts::new(depth, 8, parts), Cuts::new(1, 1, 1));
        let (copy, finest) = (copier(target), Grid { rows: whole, columns: whole, tasks: whole });
        let (lines, a_lines) = Default::default();
        let mut this = Self {
            product,
            tiles,
            copy,
            packs,
            a_slots: None,
            is_packed,
            streams,
            pass,
            parts,
            finest,
            lines,
            a_lines,
        };
        this.finest = this.grid(wanted);
        let deepest = pass.min(depth).next_multiple_of(8);
        if (packs || is_packed) && b_bytes >= FETCHED_BYTES {
            let depth = Cuts::at_most(parts.piece(0).len(), 8, pass).piece(0).len();
            let strides = if is_packed { [tiles.width(), 1] } else { this.product.b.strides };
            this.lines = lines_of::<T>(strides, [depth, tiles.width()]);
            // A tile takes its lines whole or not at all.
            this.lines.resize(this.lines.len() + deepest, 0);
        }
        // The CPU fetches ahead along a row by itself, but not across rows that are far apart.
        let [down, across] = this.product.a.strides;
        if packs_a {
            // No grid has taller blocks than the coarsest.
            let tallest = this.grid(1).rows.pieces().map(|rows| rows.len()).max().unwrap_or(0) + 24;
            this.a_slots = Some(Slots::new(this.finest.tasks, tallest * this.a_width() * size));
        } else if across != 1 && rows > ROWS_AHEAD && rows * depth * size >= 4 * FETCHED_BYTES {
            this.a_lines =
                (0..=deepest).map(|step| (ROWS_AHEAD * down + step * across) * size).collect();
        }
        this
    }

    /// The length of a row of A as packed. One more cache line keeps the rows out of the same sets.
    fn a_width(&self) -> usize {
        self.pass.min(self.product.depth).next_multiple_of(32) + 16
    }

    /// Cuts the result into blocks that suit the caches, and into at least `wanted` if it can.
    fn grid(&self, wanted: usize) -> Grid {
        let (&Product { rows, depth, columns, .. }, size) = (&self.product, size_of::<T>());
        let (row_unit, column_unit) = (if rows >= 96 { 24 } else { 4 }, self.tiles.width());
        // A block passes over its part of A once for each panel, from the L2 cache.
        let (mut longest, mut widest) =
            (l2_bytes() / 8 * 5 / size / self.pass.min(depth).max(1), columns);
        if is_staged(&self.product) && self.parts.count == 1 {
            widest = columns.min(2 * column_unit).min(64);
            longest = longest.min(STAGE_BYTES / size / widest.next_multiple_of(column_unit));
        }
        let mut down = Cuts::at_most(rows, row_unit, longest.max(row_unit));
        // A power of two of blocks gives the tasks equal shares.
        down = Cuts::new(rows, row_unit, down.count.next_power_of_two());
        let mut across = Cuts::at_most(columns, column_unit, widest.next_multiple_of(column_unit));
        let layers = self.product.matrices() * self.parts.count;
        while layers * down.count * across.count < wanted {
            let more_rows = Cuts::new(rows, row_unit, 2 * down.count);
            let more_columns = Cuts::new(columns, column_unit, 2 * across.count);
            // Each block of rows packs or fetches B again, so it must stay tall.
            let is_costly = self.packs || self.is_packed;
            let rows_may = more_rows.count > down.count
                && rows / more_rows.count >= if is_costly { 48 } else { 12 };
            let columns_may = more_columns.count > across.count
                && (!self.streams || columns * size / more_columns.count >= RUN_BYTES);
            let is_flat = is_costly && rows / more_rows.count < TALL_ROWS;
            let are_even = columns.div_ceil(column_unit) >= 4 * more_columns.count
                || columns.div_ceil(column_unit).is_multiple_of(more_columns.count);
            if columns_may && (!rows_may || is_flat && are_even) {
                across = more_columns;
            } else if rows_may {
                down = more_rows;
            } else {
                break;
            }
        }
        Grid {
            rows: down,
            columns: across,
            tasks: Cuts::new(layers * down.count * across.count, 1, wanted),
        }
    }

    /// Sums one block over `depths` into `c`, whose rows lie along memory.
    ///
    /// # Safety
    /// A and C must start at the block's corner and be valid for it, and B at its own corner. If B is to be
    /// packed, `pack` must have room for one pass of the widest panel; if A is, `pack_a` for one of the block.
    unsafe fn multiply(
        &self,
        [a, b, c]: [MatRef<T>; 3],
        block: &Block,
        depths: Range<usize>,
        finish: Finish<T>,
        [pack_a, pack]: [*mut T; 2],
    ) {
        let (passes, width) = (Cuts::at_most(depths.len(), 8, self.pass), self.tiles.width());
        let b_from = |step: usize, column: usize| {
            let column = block.columns.start + column;
            match self.is_packed {
                true => MatRef::new(b.start.wrapping_add(column * self.product.depth), [width, 1])
                    .from(step, 0),
                false => b.from(step, column),
            }
        };
        for (index, pass) in passes.pieces().enumerate() {
            let (first, depth) = (depths.start + pass.start, pass.len());
            let mut a = a.from(0, first);
            if self.a_slots.is_some() {
                let packed = MatRef::new(pack_a, [self.a_width(), 1]);
                // SAFETY: the caller's contract.
                unsafe { (self.copy)(a, packed, [block.rows.len(), depth]) };
                a = packed;
            }
            let stride = Row { a: a.strides[0], c: c.strides[0] };
            let mut panels = self.tiles.panels(0..block.columns.len());
            let mut whole = (0..block.columns.len())
                .step_by(width)
                .map(|start| start..block.columns.len().min(start + width));
            while let Some(columns) = if self.is_packed { whole.next() } else { panels.next() } {
                let next = match columns.end < block.columns.len() {
                    true => b_from(first, columns.end),
                    false => b_from(first + depth, 0),
                };
                let of_a = if columns.start == 0 { &self.a_lines[..] } else { &[] };
                let ahead = Ahead { start: next.start.cast(), lines: &self.lines, of_a };
                let mut b = b_from(first, columns.start);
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
                    a: a.start,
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
                unsafe { self.tiles.run_fetching(&panel, ahead) };
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::run`]. If B is packed or C is staged, `stack` must have room for both.
    /// If A is packed, `slot` must be one that no other task has.
    unsafe fn run_block(
        &self,
        operands: &[Address],
        grid: &Grid,
        index: usize,
        stack: *mut u8,
        slot: Address,
    ) {
        let p = &self.product;
        let (finish, result, scratch) = Finish::<T>::bind(p.epilogue, operands);
        let (columns, band) = grid.columns.split(index);
        let (rows, layer) = grid.rows.split(band);
        let (matrix, part) = if self.parts.count > 1 { (0, layer) } else { (layer, 0) };
        let [a, b] = p.factors(operands);
        let a = p.a.matrix(a, matrix).from(rows.start, 0);
        let b = p.b.matrix(b, matrix);
        let c = p.c.matrix(result, matrix).from(rows.start, columns.start);
        let block = Block { matrix, rows, columns };
        let multiply = |c, finish| {
            // SAFETY: the block lies within the operands, and no other task has it.
            unsafe {
                self.multiply(
                    [a, b, c],
                    &block,
                    self.parts.piece(part),
                    finish,
                    [slot.at(0), stack.wrapping_add(STAGE_BYTES).cast()],
                )
            }
        };
        if self.parts.count > 1 {
            let partial = p.partial(scratch, part).from(block.rows.start, block.columns.start);
            return multiply(partial, Finish::NONE);
        }
        if is_staged(p) {
            let stage = MatRef::new(stack.cast(), [block.columns.len(), 1]);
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

    fn partial_bytes(&self) -> usize {
        self.product.partial_bytes::<T>(self.parts.count)
    }
}

impl<T: Real> Kernel for Tiled<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // Finer blocks than the threads need would only pack B more often.
        let enough = match self.packs && self.finest.tasks.count > 1 {
            true => TASKS_PER_THREAD * thread_count()?,
            false => usize::MAX,
        };
        let grid = if enough < self.finest.tasks.count { &self.grid(enough) } else { &self.finest };
        let task = |blocks: Range<usize>, slot: Address| {
            let run = |stack| {
                // SAFETY: the caller's contract, and the stack has room when it is needed.
                blocks.for_each(|i| unsafe { self.run_block(operands, grid, i, stack, slot) })
            };
            let deepest = self.pass.min(self.product.depth);
            // A large frame costs a touch of each of its pages.
            if self.packs && deepest * self.tiles.widest() * size_of::<T>() > L1_PANEL_BYTES {
                with_stack::<{ STAGE_BYTES + PACK_BYTES }>(run);
            } else if self.packs || is_staged(&self.product) {
                with_stack::<{ STAGE_BYTES + L1_PANEL_BYTES }>(run);
            } else {
                run(std::ptr::null_mut());
            }
        };
        match self.a_slots {
            Some(mut slots) => {
                slots.tasks = grid.tasks;
                slots.run(Address(operands[operands.len() - 1].at(self.partial_bytes())), task);
            }
            None => grid.tasks.run(|blocks| task(blocks, Address::NULL)),
        }
        if self.parts.count > 1 {
            // SAFETY: every task has finished.
            unsafe { self.product.sum_parts(operands, self.parts.count, self.copy) };
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.partial_bytes() + self.a_slots.map_or(0, Slots::bytes)
    }

    fn table_bytes(&self) -> usize {
        size_of_val(&self.lines[..]) + size_of_val(&self.a_lines[..])
    }

    fn method(&self) -> String {
        let notes = [
            (self.product.swapped, ", swapped"),
            (self.packs, ", packed"),
            (self.a_slots.is_some(), ", A packed"),
            (is_staged(&self.product), ", staged"),
            (self.parts.count > 1, ", split depth"),
        ];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        format!("register tiles{notes}, {} tasks", self.finest.tasks.count)
    }
}
