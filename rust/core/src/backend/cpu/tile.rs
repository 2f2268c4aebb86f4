//! The micro-kernel of matmul and convolution: a tile of accumulators that sums over a list of
//! segments, and runs the epilogue before its one store.
//!
//! `C[row, column] = Σ segment, Σ k: A[row.a + segment.a + k·a_step] · B[(segment.b + k)·b_step + column]`
//!
//! A is broadcast, so it may have any strides. B is loaded as vectors.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Target;
use super::finish::Finish;
use super::simd::{Level, Real, Vector, with_level};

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

/// Where a run of `depth` terms starts: in A by elements, and in B by steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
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
    pub segments: &'a [Segment],
    pub depth: usize,
    pub a_step: usize,
    pub b_step: usize,
    /// Its addend may be C itself.
    pub finish: Finish<T>,
}

type PanelKernel<T> = unsafe fn(&Panel<'_, T>);

/// The tiles of one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Tiles<T> {
    pub lanes: usize,
    /// The vectors of columns in the best tile.
    pub vectors: usize,
    /// By vectors less one, and then by whether the last vector is partial.
    kernels: [[PanelKernel<T>; 2]; 4],
}

impl<T: Real> Tiles<T> {
    pub fn new(target: Target) -> Self {
        macro_rules! tile {
            ($L:ty, $rows:literal, $vectors:literal) => {
                [
                    panel::<T, $L, $rows, $vectors, false, false>,
                    panel::<T, $L, $rows, $vectors, true, false>,
                ]
            };
        }
        // A tile needs a register for each accumulator, each vector of B and one broadcast, and at
        // least 8 accumulators to hide the latency of two multiply-add units. It has at most 8 rows,
        // because each row's address takes a general register.
        with_level!(target, L => {
            let lanes = T::Vector::<L>::LANES;
            if const { L::REGISTERS >= 32 } {
                let kernels = [tile!(L, 8, 1), tile!(L, 8, 2), tile!(L, 8, 3), tile!(L, 6, 4)];
                Self { lanes, vectors: 4, kernels }
            } else {
                let kernels = [tile!(L, 8, 1), tile!(L, 6, 2), tile!(L, 4, 3), tile!(L, 4, 3)];
                Self { lanes, vectors: 2, kernels }
            }
        })
    }

    /// Tiles that load A as vectors too, so that each column has its own: depthwise convolution.
    pub fn lanewise(target: Target) -> Self {
        with_level!(target, L => {
            let tile = [panel::<T, L, 8, 1, false, true>, panel::<T, L, 8, 1, true, true>];
            Self { lanes: T::Vector::<L>::LANES, vectors: 1, kernels: [tile; 4] }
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
        std::iter::from_fn(move || {
            let left = columns.end - start;
            let one_over = best > 1 && left > best * lanes && left <= (best + 1) * lanes;
            let len = left.min(if one_over { 3 } else { best } * lanes);
            start += len;
            (len > 0).then_some(start - len..start)
        })
    }

    /// # Safety
    /// Every position that the formula names must be valid, and C may overlap only the addend.
    #[inline]
    pub unsafe fn run(&self, panel: &Panel<'_, T>) {
        let shift = self.lanes.trailing_zeros();
        let partial = panel.columns & (self.lanes - 1) != 0;
        // SAFETY: the caller's contract, and the tiles are those of a target that the machine has.
        unsafe { self.kernels[(panel.columns - 1) >> shift][usize::from(partial)](panel) }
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
) {
    // SAFETY: the contract of `Tiles::run`.
    let level = unsafe { L::assume() };
    level.enter(
        #[inline(always)]
        || {
            let last_lanes = panel.columns - (NV - 1) * T::Vector::<L>::LANES;
            let mask = PARTIAL.then(|| T::Vector::<L>::mask(level, last_lanes));
            let count = match panel.rows {
                Rows::Strided { count, .. } => count,
                Rows::Listed(rows) => rows.len(),
            };
            let mut first = 0;
            macro_rules! run {
                ($rows:expr) => {{
                    let rows = rows_of(panel.rows, first, count);
                    // SAFETY: the contract of `Tiles::run`.
                    unsafe { tile::<T, L, { $rows }, NV, LANEWISE>(level, panel, rows, mask) };
                    first += $rows;
                }};
            }
            while first < count {
                match count - first {
                    1 => run!(1),
                    2 => run!(2),
                    3 | 4 if MR > 4 => run!(4),
                    5 | 6 if MR > 6 => run!(6),
                    // Two middling tiles beat a full one and a low one.
                    7 | 8 if MR == 6 => run!(4),
                    9 | 10 if MR == 8 => run!(6),
                    _ => run!(MR),
                }
            }
        },
    );
}

/// The rows of a tile. Past the end it repeats the last, whose result is then stored twice.
#[inline(always)]
fn rows_of<const MR: usize>(rows: Rows<'_>, first: usize, count: usize) -> [Row; MR] {
    let mut found = [Row { a: 0, c: 0 }; MR];
    match rows {
        Rows::Listed(rows) if first + MR <= count => found.copy_from_slice(&rows[first..][..MR]),
        Rows::Listed(rows) => {
            for (i, row) in found.iter_mut().enumerate() {
                *row = rows[(first + i).min(count - 1)];
            }
        }
        Rows::Strided { stride, .. } => {
            for (i, row) in found.iter_mut().enumerate() {
                let index = (first + i).min(count - 1);
                *row = Row { a: index * stride.a, c: index * stride.c };
            }
        }
    }
    found
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
unsafe fn tile<T: Real, L: Level, const MR: usize, const NV: usize, const LANEWISE: bool>(
    level: L,
    panel: &Panel<'_, T>,
    rows: [Row; MR],
    mask: Option<<T::Vector<L> as Vector<T, L>>::Mask>,
) {
    let lanes = T::Vector::<L>::LANES;
    let zero = T::Vector::<L>::splat(level, T::ZERO);
    let mut sums = [[zero; NV]; MR];
    macro_rules! load {
        ($start:expr, $j:expr) => {
            T::Vector::<L>::load(
                level,
                $start.add($j * lanes),
                if $j == NV - 1 { mask } else { None },
            )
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
    // SAFETY: the contract of `Tiles::run`. The last vector of a partial panel is masked.
    unsafe {
        let mut a_rows = [panel.a; MR];
        for i in 0..MR {
            a_rows[i] = panel.a.wrapping_add(rows[i].a);
        }
        for segment in panel.segments {
            let (mut a, mut b) = (segment.a, panel.b.wrapping_add(segment.b * panel.b_step));
            for _ in 0..panel.depth {
                let mut vectors = [zero; NV];
                for j in 0..NV {
                    vectors[j] = load!(b, j);
                }
                each!(|i, j| {
                    let factor = match LANEWISE {
                        true => load!(a_rows[i].add(a), j),
                        false => T::Vector::<L>::splat(level, *a_rows[i].add(a)),
                    };
                    sums[i][j] = factor.mul_add(vectors[j], sums[i][j]);
                });
                a += panel.a_step;
                b = b.wrapping_add(panel.b_step);
            }
        }
        // Every load comes before the first store, so a repeated row adds its addend once.
        let Finish { bias, addend, gate, relu } = panel.finish;
        if !bias.is_null() {
            each!(|i, j| sums[i][j] = sums[i][j] + load!(bias, j));
        }
        if !addend.is_null() {
            each!(|i, j| sums[i][j] = sums[i][j] + load!(addend.add(rows[i].c), j));
        }
        if relu {
            each!(|i, j| sums[i][j] = sums[i][j].gated(sums[i][j]));
        }
        if !gate.is_null() {
            each!(|i, j| sums[i][j] = sums[i][j].gated(load!(gate.add(rows[i].c), j)));
        }
        each!(|i, j| {
            let to = panel.c.add(rows[i].c + j * lanes);
            sums[i][j].store(to, if j == NV - 1 { mask } else { None });
        });
    }
}
