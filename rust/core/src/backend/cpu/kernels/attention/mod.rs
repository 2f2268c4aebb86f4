//! Attention in blocks, in memory that is linear in the length (Dao et al., FlashAttention).
//!
//! A block of queries goes through the keys block by block, with a running maximum and sum. The scores
//! are held transposed, `Sᵀ = K · Qᵀ`, so that the queries lie along the vectors. Then the softmax
//! needs no sum across a vector, however few the keys, and the keys and values are only ever the
//! broadcast factor of a product, which takes any strides and no packing. A causal mask ends the keys
//! early. The backward pass computes the scores again.
#![allow(unsafe_code)]

mod backward;
mod dropout;
mod forward;
mod products;

use std::ops::Range;

pub(super) use self::backward::select as select_backward;
pub(super) use self::forward::select;
use self::products::Factor;
pub(super) use self::products::estimate;
use super::bfloat16::{BLOCK, Unit};
use super::copy::Stack;
use super::matrix::{CopyMatrix, MatRef, copier};
use super::tile::Tiles;
use super::{Address, Request};
use crate::backend::cpu::simd::{Level, Real, Vector};
use crate::backend::cpu::tasks::Cuts;
use crate::base::Layout;
use crate::ir::{Attention, AttentionOperands};
use crate::memory::ALIGNMENT;

/// The keys of a block. With 64 queries of f32, its scores take 16 KiB of the L1 cache.
const KEYS: usize = 64;
/// The queries of a block. A narrow one wastes less on the diagonal of a causal mask, and a wide one
/// passes over long keys and values less often.
const NARROW: usize = 32;
const WIDE: usize = 64;
const WIDE_FROM_KEYS: usize = 512;

fn block_for(keys: usize) -> usize {
    if keys >= WIDE_FROM_KEYS { WIDE } else { NARROW }
}

/// The weights need every score at once.
pub(super) fn supports(op: Attention) -> bool {
    !op.gives_weights && op.dropout.is_none_or(|it| !it.in_quarters)
}

fn stack(layout: &Layout) -> Stack {
    Stack::new(layout, layout.rank() - 2)
}

/// A dense layout for `shape` in the order of `like`, whose last axis lies along memory.
fn rows_like(like: &Layout, shape: &[usize]) -> Layout {
    let (last, rows) = (shape.len() - 1, Layout::row_major(shape));
    let order = like.order().into_iter().filter(|&axis| axis != last).chain([last]);
    if like.is_broadcast() { rows } else { Layout::ordered(shape, order) }
}

/// What both directions know of the inputs.
struct Inputs<T, L> {
    level: L,
    op: Attention,
    tiles: Tiles<T>,
    /// Takes the place of the tiles.
    unit: Option<Unit>,
    copy: CopyMatrix<T>,
    query: Stack,
    key: Stack,
    value: Stack,
    mask: Option<Stack>,
    keys: usize,
    width: usize,
    value_width: usize,
    /// The blocks of queries.
    queries: Cuts,
    /// The most queries of one.
    block: usize,
}

/// One matrix of each input.
#[derive(Clone, Copy)]
struct Head<T> {
    query: MatRef<T>,
    key: MatRef<T>,
    value: MatRef<T>,
    mask: Option<MatRef<T>>,
    scale: T,
    random_state: [u64; 2],
    /// Which of the stack it is.
    index: usize,
}

/// A task's part of the scratch, which it hands out in pieces.
#[derive(Clone, Copy)]
struct Space<T>(*mut T);

impl<T> Space<T> {
    /// A row-major matrix.
    #[inline(always)]
    fn take(&mut self, rows: usize, columns: usize) -> MatRef<T> {
        let matrix = MatRef::new(self.0, [columns, 1]);
        self.0 = self.0.wrapping_add(rows * columns);
        matrix
    }
}

/// The first rows of a matrix from [`Space::take`].
///
/// # Safety
/// It must have as many, and nothing else may reach them while the slice lives.
#[inline(always)]
unsafe fn elements<'a, T>(matrix: MatRef<T>, rows: usize) -> &'a mut [T] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts_mut(matrix.start, rows * matrix.strides[0]) }
}

impl<T: Real, L: Level> Inputs<T, L> {
    fn new(level: L, op: Attention, request: &mut Request) -> Self {
        if op.dropout.is_some() {
            request.require_row_major(4 + usize::from(op.has_mask));
        }
        let AttentionOperands { query, key, value, mask, .. } = op.operands(&request.inputs);
        let (query, key, value) = (&query.layout, &key.layout, &value.layout);
        let (last, mut scores) = (query.rank() - 1, query.shape.clone());
        scores[last] = key.shape[last - 1];
        let (block, unit) = (block_for(scores[last]), Unit::of(request.target, op.precision));
        // A causal mask ends the keys where the queries end, and a unit would read on to the end of its tile.
        let multiple = if unit.is_some() { BLOCK } else { 16 };
        Self {
            level,
            op,
            tiles: Tiles::new(request.target),
            unit,
            copy: copier(request.target),
            query: stack(query),
            key: stack(key),
            value: stack(value),
            mask: mask.map(|mask| stack(&mask.layout.expand(&scores))),
            keys: scores[last],
            width: query.shape[last],
            value_width: value.shape[last],
            queries: Cuts::at_most(scores[last - 1], multiple, block),
            block,
        }
    }

    fn heads(&self) -> usize {
        self.query.outer.numel()
    }

    /// The rough cost of the forward pass. The exponential takes about a cycle for each score.
    fn cycles(&self) -> usize {
        let scores = (self.heads() * self.queries.extent()).saturating_mul(self.keys)
            >> u8::from(self.op.is_causal);
        scores.saturating_mul(
            1 + 2 * usize::from(self.op.dropout.is_some())
                + (self.width + self.value_width) / self.tiles.lanes / 2,
        )
    }

    /// The elements of a task's scratch, for so many rows as long as a block.
    fn space(&self, rows: usize) -> usize {
        (rows * self.block).next_multiple_of(ALIGNMENT)
    }

    /// # Safety
    /// `operands` must start with the inputs.
    #[inline(always)]
    unsafe fn head(&self, operands: &[Address], index: usize) -> Head<T> {
        let AttentionOperands { query, key, value, scale, mask, random_state } =
            self.op.operands(operands);
        Head {
            query: self.query.matrix(*query, index),
            key: self.key.matrix(*key, index),
            value: self.value.matrix(*value, index),
            mask: self.mask.as_ref().zip(mask).map(|(stack, &start)| stack.matrix(start, index)),
            // SAFETY: the caller's contract.
            scale: unsafe { *scale.at(0) },
            // SAFETY: the caller's contract, and the state is dense.
            random_state: random_state.map_or([0; 2], |state| unsafe { *state.at(0) }),
            index,
        }
    }

    /// The blocks of keys that some queries can see.
    #[inline(always)]
    fn key_blocks(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<T, L> {
        let end = if self.op.is_causal { self.keys.min(queries.end) } else { self.keys };
        (0..end).step_by(KEYS).map(move |start| start..end.min(start + KEYS))
    }

    /// Whether the masks hide every key from a query.
    ///
    /// # Safety
    /// The head must have that query.
    #[cold]
    unsafe fn is_hidden(&self, head: &Head<T>, query: usize) -> bool {
        let mut keys = self.key_blocks(&(query..query + 1)).flatten();
        let Some(mask) = head.mask else { return false };
        // SAFETY: the caller's contract.
        keys.all(|key| unsafe { *mask.at(query, key) }.to_f64() == f64::NEG_INFINITY)
    }

    /// Transposes `[count, width]` into a matrix from [`Space::take`], with zeros after each row.
    ///
    /// # Safety
    /// Both must be valid for that.
    #[inline(always)]
    unsafe fn pack(&self, from: MatRef<T>, to: MatRef<T>, [count, width]: [usize; 2]) {
        // SAFETY: the caller's contract.
        unsafe {
            if count < to.strides[0] {
                elements(to, width).fill(T::ZERO);
            }
            (self.copy)(from.transposed(), to, [width, count]);
        }
    }

    /// Sets `scores` to `keys · queries + mask`, from all keys of the head, and the scaled queries as columns.
    ///
    /// # Safety
    /// The ranges must lie within the head, and the queries and the scores be from [`Space::take`], with
    /// rows of whole vectors.
    #[inline(always)]
    unsafe fn scores(
        &self,
        head: &Head<T>,
        [queries, keys]: [&Range<usize>; 2],
        [of_keys, of_queries]: [Factor<T>; 2],
        scores: MatRef<T>,
    ) {
        let columns = scores.strides[0];
        // SAFETY: the caller's contract.
        unsafe {
            let mut addend = std::ptr::null();
            if let Some(mask) = head.mask {
                self.pack(
                    mask.from(queries.start, keys.start),
                    scores,
                    [queries.len(), keys.len()],
                );
                addend = scores.start;
            }
            self.multiply(
                [of_keys.from(keys.start, 0), of_queries],
                scores,
                [keys.len(), self.width, columns],
                addend,
            );
            if self.op.is_causal {
                for key in keys.start.max(queries.start + 1)..keys.end {
                    elements(scores.from(key - keys.start, 0), 1)[..key - queries.start]
                        .fill(T::from_f64(f64::NEG_INFINITY));
                }
            }
        }
    }

    /// What dropout multiplies a block of weights by, if there is any.
    ///
    /// # Safety
    /// `space` must have room for [`KEYS`] rows as long as a block.
    #[inline(always)]
    unsafe fn dropout(
        &self,
        head: &Head<T>,
        [queries, keys]: [&Range<usize>; 2],
        space: &Space<T>,
    ) -> Option<MatRef<T>> {
        let (op, factors) = (self.op.dropout?, MatRef::new(space.0, [self.block, 1]));
        let position =
            (head.index * self.queries.extent() + queries.start) * self.keys + keys.start;
        // SAFETY: the caller's contract, and a block is a multiple of 16.
        unsafe {
            dropout::fill(
                op,
                head.random_state,
                [position, self.keys],
                factors,
                [keys.len(), queries.len()],
            )
        };
        Some(factors)
    }

    /// `exp(score - shift)`.
    ///
    /// # Safety
    /// A whole vector must be readable.
    #[inline(always)]
    unsafe fn weight(&self, score: *const T, shift: T::Vector<L>) -> T::Vector<L> {
        // SAFETY: the caller's contract.
        (unsafe { self.load(score) } - shift).each(
            #[inline(always)]
            |x| x.vexp::<L>(),
        )
    }

    /// Multiplies each column of a matrix by its factor.
    ///
    /// # Safety
    /// The matrix must be from [`Space::take`], and its rows and `factors` be the same whole vectors.
    #[inline(always)]
    unsafe fn scale_columns(&self, matrix: MatRef<T>, rows: usize, factors: &[T]) {
        for column in (0..factors.len()).step_by(T::Vector::<L>::LANES) {
            // SAFETY: the caller's contract.
            unsafe {
                let factor = self.load(factors.as_ptr().add(column));
                for row in 0..rows {
                    (self.load(matrix.at(row, column)) * factor)
                        .store(matrix.at(row, column), None);
                }
            }
        }
    }

    /// # Safety
    /// A whole vector must be readable.
    #[inline(always)]
    unsafe fn load(&self, from: *const T) -> T::Vector<L> {
        // SAFETY: the caller's contract.
        unsafe { T::Vector::<L>::load(self.level, from, None) }
    }
}
