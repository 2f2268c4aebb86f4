//! The micro-kernel of matmul and convolution: a batch-reduce GEMM. An MR × NR tile of accumulators
//! sums the products of a batch of blocks of A and B, and runs the epilogue before its one store.
//!
//! `C[row, column] = Σ entry, Σ k: A[row.a + entry.a + k·a_step] · B[(entry.b + k)·b_step + column]`
//!
//! A is broadcast, so it may have any strides. B is loaded as vectors.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::finish::Finish;
use super::matrix::MatRef;
use crate::backend::cpu::Target;
use crate::backend::cpu::simd::{Level, Real, Vector, prefetch, with_level};

/// Where a row starts in A and in C.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub a: usize,
    pub c: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    /// `count` rows, each `stride` after the last.
    Strided {
        count: usize,
        stride: Row,
    },
    Listed(&'a [Row]),
}

/// One product of the batch, `depth` deep, by where it starts: in A by elements, and in B by steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchEntry {
    pub a: usize,
    pub b: usize,
}

/// All rows of the product for a few vectors of columns.
pub(super) struct Panel<'a, T> {
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub rows: Rows<'a>,
    /// The length of one of [`Tiles::panels`].
    pub columns: usize,
    pub entries: &'a [BatchEntry],
    pub depth: usize,
    pub a_step: usize,
    pub b_step: usize,
    /// Its addend may be C itself.
    pub finish: Finish<T>,
}

type PanelKernel<T> = unsafe fn(&Panel<'_, T>, Ahead<'_>);

/// Cache lines to fetch while a panel is computed, one for each step of the depth. In a burst they
/// would fill the queue of misses, and the arithmetic would wait.
#[derive(Clone, Copy)]
pub(super) struct Ahead<'a> {
    pub start: *const u8,
    /// In bytes from `start`. Any address will do.
    pub lines: &'a [usize],
    /// Those that each later tile fetches, in bytes from its own first row of A.
    pub of_a: &'a [usize],
}

impl Ahead<'_> {
    pub const NONE: Self = Self { start: std::ptr::null(), lines: &[], of_a: &[] };
}

/// The tiles of one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Tiles<T> {
    pub lanes: usize,
    /// The vectors of columns in the best tile.
    pub vectors: usize,
    /// By the vectors that the columns reach into, or 0 if they do not fill one.
    kernels: [PanelKernel<T>; 9],
}

/// The table of [`Tiles::kernels`], from the rows of the tile for each count of vectors.
macro_rules! kernels {
    ($L:ty, $lanewise:literal, $($rows:literal x $vectors:literal),+) => {{
        let mut kernels: [PanelKernel<T>; 9] = [panel::<T, $L, 8, 1, true, $lanewise>; 9];
        $(kernels[$vectors] = panel::<T, $L, $rows, $vectors, false, $lanewise>;)+
        kernels
    }};
}

impl<T: Real> Tiles<T> {
    pub fn new(target: Target) -> Self {
        // A tile needs a register for each accumulator, each vector of B and one broadcast, and at
        // least 8 accumulators to hide the latency of two multiply-add units. It has at most 8 rows,
        // because each row's address takes a general register.
        with_level!(target, L => {
            let lanes = T::Vector::<L>::LANES;
            if const { L::REGISTERS >= 32 } {
                let kernels = kernels!(L, false, 8 x 1, 8 x 2, 8 x 3, 6 x 4, 1 x 5, 1 x 6, 1 x 7, 1 x 8);
                Self { lanes, vectors: 4, kernels }
            } else {
                let kernels = kernels!(L, false, 8 x 1, 6 x 2, 4 x 3, 2 x 4, 1 x 5, 1 x 6, 1 x 7, 1 x 8);
                Self { lanes, vectors: 2, kernels }
            }
        })
    }

    /// With wider panels, if this few rows would leave too few accumulators.
    pub fn for_rows(self, rows: usize) -> Self {
        let vectors = match rows {
            1 => 8,
            2 => 4,
            3 | 4 => 3,
            _ => 0,
        };
        Self { vectors: self.vectors.max(vectors), ..self }
    }

    /// Tiles that load A as vectors too, so that each column has its own: depthwise convolution.
    /// Wide ones have enough accumulators with a single row, but load more from the cache.
    pub fn lanewise(target: Target, is_wide: bool) -> Self {
        with_level!(target, L => {
            let kernels = kernels!(L, true, 8 x 1, 4 x 2, 3 x 3, 2 x 4, 1 x 5, 1 x 6, 1 x 7, 1 x 8);
            Self { lanes: T::Vector::<L>::LANES, vectors: if is_wide { 8 } else { 2 }, kernels }
        })
    }

    /// The columns of the best tile.
    pub fn width(&self) -> usize {
        self.vectors * self.lanes
    }

    /// The most columns of any panel.
    pub fn widest(&self) -> usize {
        self.vectors.max(3) * self.lanes
    }

    /// Cuts columns into panels, and avoids a last one of a single vector.
    #[inline]
    pub fn panels(&self, columns: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<T> {
        let (mut start, lanes, best) = (columns.start, self.lanes, self.vectors);
        let before_two = if best == 2 { 3 } else { best - 1 };
        std::iter::from_fn(move || {
            let left = columns.end - start;
            let one_over = left > best * lanes && left <= (best + 1) * lanes;
            let len = left.min(if one_over { before_two } else { best } * lanes);
            start += len;
            (len > 0).then_some(start - len..start)
        })
    }

    /// `C = A · B + addend` for `[rows, depth, columns]`, with no blocking. The addend is null, or is
    /// laid out as C is. The rows of B and of C must lie along memory.
    ///
    /// # Safety
    /// As for [`Tiles::run`].
    #[inline]
    pub unsafe fn multiply(
        &self,
        [a, b, c]: [MatRef<T>; 3],
        [rows, depth, columns]: [usize; 3],
        addend: *const T,
    ) {
        for columns in self.panels(0..columns) {
            let panel = Panel {
                a: a.start,
                b: b.at(0, columns.start),
                c: c.at(0, columns.start),
                rows: Rows::Strided {
                    count: rows,
                    stride: Row { a: a.strides[0], c: c.strides[0] },
                },
                columns: columns.len(),
                entries: &[BatchEntry { a: 0, b: 0 }],
                depth,
                a_step: a.strides[1],
                b_step: b.strides[0],
                finish: Finish { addend, ..Finish::NONE }.from(columns.start, 0),
            };
            // SAFETY: the caller's contract.
            unsafe { self.run(&panel) };
        }
    }

    /// # Safety
    /// Every position that the formula names must be valid, and C may overlap only the addend.
    #[inline]
    pub unsafe fn run(&self, panel: &Panel<'_, T>) {
        // SAFETY: the caller's contract.
        unsafe { self.run_fetching(panel, Ahead::NONE) }
    }

    /// As [`Tiles::run`]. Tiles of the full height fetch what lies `ahead`, as far as they get.
    ///
    /// # Safety
    /// As for [`Tiles::run`].
    #[inline]
    pub unsafe fn run_fetching(&self, panel: &Panel<'_, T>, ahead: Ahead<'_>) {
        let vectors = (panel.columns + self.lanes - 1) >> self.lanes.trailing_zeros();
        let kernel = self.kernels[if panel.columns < self.lanes { 0 } else { vectors }];
        // SAFETY: the caller's contract, and the tiles are those of a target that the machine has.
        unsafe { kernel(panel, ahead) }
    }
}

/// Runs tiles of `MR` rows, and lower ones for the rows that are left.
unsafe fn panel<
    T: Real,
    L: Level,
    const MR: usize,
    const NV: usize,
    const PARTIAL: bool,
    const LANEWISE: bool,
>(
    panel: &Panel<'_, T>,
    mut ahead: Ahead<'_>,
) {
    // SAFETY: the contract of `Tiles::run`.
    let level = unsafe { L::assume() };
    level.enter(
        #[inline(always)]
        || {
            let mask = PARTIAL.then(|| T::Vector::<L>::mask(level, panel.columns));
            let count = match panel.rows {
                Rows::Strided { count, .. } => count,
                Rows::Listed(rows) => rows.len(),
            };
            let mut first = 0;
            if const { !PARTIAL && !LANEWISE && MR > 2 } {
                while count - first >= 2 * MR - 1 {
                    let own = match (ahead.lines.split_off(..panel.depth.max(1)), panel.rows) {
                        (Some(lines), _) => Ahead { lines, ..ahead },
                        (None, Rows::Strided { stride, .. }) if ahead.of_a.len() > panel.depth => {
                            let start = panel.a.wrapping_add(first * stride.a).cast();
                            Ahead { start, lines: ahead.of_a, ..ahead }
                        }
                        _ => break,
                    };
                    // SAFETY: the contract of `Tiles::run`, and that many rows and lines are left.
                    unsafe { tile::<T, L, MR, NV, false, true>(level, panel, first, mask, own) };
                    first += MR;
                }
            }
            while first < count {
                macro_rules! run {
                    ($rows:expr) => {{
                        // SAFETY: the contract of `Tiles::run`, and that many rows are left.
                        unsafe {
                            tile::<T, L, { $rows }, NV, LANEWISE, false>(
                                level,
                                panel,
                                first,
                                mask,
                                Ahead::NONE,
                            )
                        };
                        first += $rows;
                    }};
                }
                // Two middling tiles beat a full one and a low one.
                let left = count - first;
                if left >= 2 * MR - 1 || left == MR {
                    run!(MR);
                    continue;
                }
                match if left > MR || left == 7 { left.div_ceil(2).min(6) } else { left } {
                    6 if MR > 6 => run!(6),
                    5 if MR > 5 => run!(5),
                    4 if MR > 4 => run!(4),
                    3 if MR > 3 => run!(3),
                    2 if MR > 2 => run!(2),
                    _ => run!(1),
                }
            }
        },
    );
}

/// Hides a number from the optimiser, which would trade the one index that all rows share for a
/// pointer and an addition for each.
#[inline(always)]
pub(super) fn opaque(mut index: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags));
    }
    index
}

/// Where `MR` rows from `first` on start, in A or in C.
///
/// # Safety
/// There must be that many.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "closures are not inlined here")]
unsafe fn starts<const MR: usize, const IN_A: bool>(rows: Rows<'_>, first: usize) -> [usize; MR] {
    let mut found = [0; MR];
    match rows {
        Rows::Listed(rows) => {
            for i in 0..MR {
                // SAFETY: the caller's contract.
                let row = unsafe { rows.get_unchecked(first + i) };
                found[i] = if IN_A { row.a } else { row.c };
            }
        }
        Rows::Strided { stride, .. } => {
            let stride = if IN_A { stride.a } else { stride.c };
            found[0] = opaque(first) * stride;
            for i in 1..MR {
                found[i] = found[i - 1] + stride;
            }
        }
    }
    found
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
unsafe fn tile<
    T: Real,
    L: Level,
    const MR: usize,
    const NV: usize,
    const LANEWISE: bool,
    const FETCHES: bool,
>(
    level: L,
    panel: &Panel<'_, T>,
    first: usize,
    mask: Option<<T::Vector<L> as Vector<T, L>>::Mask>,
    ahead: Ahead<'_>,
) {
    let lanes = T::Vector::<L>::LANES;
    let zero = T::Vector::<L>::splat(level, T::ZERO);
    let mut sums = [[zero; NV]; MR];
    // The last vector ends with the columns. Where it overlaps the one before, both give the same.
    let last = if NV == 1 { 0 } else { panel.columns - lanes };
    macro_rules! column {
        ($j:expr) => {
            if $j == NV - 1 { last } else { $j * lanes }
        };
    }
    macro_rules! load {
        ($start:expr, $j:expr) => {
            T::Vector::<L>::load(level, $start.add(column!($j)), mask)
        };
    }
    macro_rules! each {
        (|$i:ident, $j:ident| $body:expr) => {
            for $i in 0..MR {
                for $j in 0..NV {
                    $body;
                }
            }
        };
    }
    // SAFETY: the contract of `Tiles::run`. A panel that does not fill a vector is masked.
    unsafe {
        let (in_a, mut a_rows) = (starts::<MR, true>(panel.rows, first), [panel.a; MR]);
        for i in 0..MR {
            a_rows[i] = panel.a.wrapping_add(in_a[i]);
        }
        for entry in panel.entries {
            let (mut a, mut b) = (entry.a, panel.b.wrapping_add(entry.b * panel.b_step));
            for step in 0..panel.depth {
                if FETCHES {
                    prefetch(ahead.start.wrapping_add(*ahead.lines.get_unchecked(step)));
                }
                let mut vectors = [zero; NV];
                for j in 0..NV {
                    vectors[j] = load!(b, j);
                }
                each!(|i, j| {
                    if j == 0 && MR * NV + NV + 1 == L::REGISTERS {
                        // A broadcast that was moved up would take a register that is not there.
                        compiler_fence(Ordering::SeqCst);
                    }
                    let factor = match LANEWISE {
                        true => load!(a_rows[i].add(a), j),
                        false => T::Vector::<L>::splat(level, *a_rows[i].add(a)),
                    };
                    sums[i][j] = factor.mul_add(vectors[j], sums[i][j]);
                });
                a = opaque(a + panel.a_step);
                b = b.wrapping_add(panel.b_step);
            }
        }
        // Every load comes before the first store, so an overlap adds its addend once.
        let (Finish { bias, addend, relu_output, relu }, in_c) =
            (panel.finish, starts::<MR, false>(panel.rows, first));
        if !bias.is_null() {
            each!(|i, j| sums[i][j] = sums[i][j] + load!(bias, j));
        }
        if !addend.is_null() {
            each!(|i, j| sums[i][j] = sums[i][j] + load!(addend.add(in_c[i]), j));
        }
        if relu {
            each!(|i, j| sums[i][j] = sums[i][j].relu());
        }
        if !relu_output.is_null() {
            each!(|i, j| sums[i][j] =
                sums[i][j].relu_backward_by_bits(load!(relu_output.add(in_c[i]), j)));
        }
        let c = panel.c;
        each!(|i, j| sums[i][j].store(c.add(in_c[i] + column!(j)), mask));
    }
}
