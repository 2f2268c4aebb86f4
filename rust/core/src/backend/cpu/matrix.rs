//! Copying a block of a matrix between any two layouts, with register transposes where they apply.
#![allow(unsafe_code)]

use super::Target;

/// A matrix in memory.
#[repr(C)]
pub(super) struct MatRef<T> {
    pub start: *mut T,
    /// The distance between rows, and between columns.
    pub strides: [usize; 2],
}

impl<T> Clone for MatRef<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for MatRef<T> {}

impl<T> MatRef<T> {
    #[inline(always)]
    pub fn new(start: *mut T, strides: [usize; 2]) -> Self {
        Self { start, strides }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }

    /// The part from a row and column on.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// Copies `[rows, columns]` elements.
///
/// # Safety
/// Both matrices must be valid for that shape, and must not overlap.
pub(super) type CopyMatrix<T> = unsafe fn(from: MatRef<T>, to: MatRef<T>, shape: [usize; 2]);

pub(super) fn copier<T: Copy>(target: Target) -> CopyMatrix<T> {
    match target.isa() {
        #[cfg(target_arch = "x86_64")]
        super::Isa::Avx512 | super::Isa::Avx2 if size_of::<T>() >= 4 => avx::copy,
        _ => |from, to, shape| {
            // SAFETY: the contract of `CopyMatrix`, and each block lies within the shape.
            unsafe { copy(from, to, shape, 4, |from, to| each(from, to, [4, 4])) }
        },
    }
}

/// # Safety
/// As for [`CopyMatrix`].
#[inline(always)]
unsafe fn each<T: Copy>(from: MatRef<T>, to: MatRef<T>, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: the caller's contract.
            unsafe { *to.at(row, column) = *from.at(row, column) };
        }
    }
}

/// `square` copies a block of `side` by `side` whose columns lie along memory in the source, and
/// whose rows do in the destination.
///
/// # Safety
/// As for [`CopyMatrix`].
#[inline(always)]
unsafe fn copy<T: Copy>(
    mut from: MatRef<T>,
    mut to: MatRef<T>,
    [mut rows, mut columns]: [usize; 2],
    side: usize,
    square: impl Fn(MatRef<T>, MatRef<T>),
) {
    if to.strides[1] != 1 && to.strides[0] == 1 {
        (from, to, rows, columns) = (from.transposed(), to.transposed(), columns, rows);
    }
    // SAFETY: every position below is within `[rows, columns]`.
    unsafe {
        match (from.strides, to.strides[1]) {
            ([_, 1], 1) => {
                (0..rows).for_each(|row| copy_run(from.at(row, 0), to.at(row, 0), columns))
            }
            ([_, 0], 1) if columns > 0 => (0..rows).for_each(|row| {
                std::slice::from_raw_parts_mut(to.at(row, 0), columns).fill(*from.at(row, 0));
            }),
            ([1, _], 1) if rows >= side && columns >= side => {
                // A last block that would stick out moves back, and copies some elements twice.
                let starts =
                    |extent: usize| (0..extent).step_by(side).map(move |i| i.min(extent - side));
                // Two blocks a pass, so that a pass uses whole cache lines of the source.
                for band in (0..rows).step_by(2 * side) {
                    for column in starts(columns) {
                        for row in (band..rows.min(band + 2 * side)).step_by(side) {
                            let row = row.min(rows - side);
                            square(from.from(row, column), to.from(row, column));
                        }
                    }
                }
            }
            _ if columns < side.min(rows) => {
                each(from.transposed(), to.transposed(), [columns, rows])
            }
            _ => each(from, to, [rows, columns]),
        }
    }
}

/// # Safety
/// Both runs must be valid for `len` elements, and must not overlap.
#[inline(always)]
unsafe fn copy_run<T: Copy>(from: *const T, to: *mut T, len: usize) {
    const STEP: usize = 32;
    let (from, to, bytes) = (from.cast::<u8>(), to.cast::<u8>(), len * size_of::<T>());
    // SAFETY: the caller's contract. A call of `memcpy` would cost more than a short run.
    unsafe {
        if !(STEP..=8 * STEP).contains(&bytes) {
            return from.copy_to_nonoverlapping(to, bytes);
        }
        for at in (0..bytes).step_by(STEP).map(|at| at.min(bytes - STEP)) {
            from.add(at).copy_to_nonoverlapping(to.add(at), STEP);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;
    use std::array::from_fn;

    use super::MatRef;

    /// # Safety
    /// As for [`super::CopyMatrix`], on a machine with AVX2, for elements of 4 or 8 bytes.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy<T: Copy>(from: MatRef<T>, to: MatRef<T>, shape: [usize; 2]) {
        // SAFETY: the caller's contract, and each block lies within the shape.
        unsafe {
            if size_of::<T>() == 4 {
                super::copy(from, to, shape, 8, |from, to| singles(from, to));
            } else {
                super::copy(from, to, shape, 4, |from, to| doubles(from, to));
            }
        }
    }

    /// Loads pair the halves of columns `i` and `i + 4`, which leaves 4 by 4 transposes within lanes.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn singles<T>(from: MatRef<T>, to: MatRef<T>) {
        let (from, to) = (MatRef::new(from.start, [1, from.strides[1]]), to);
        for row in [0, 4] {
            // SAFETY: the block is 8 by 8.
            let [a, b, c, d] = from_fn(|i| unsafe {
                _mm256_loadu2_m128(from.at(row, i + 4).cast(), from.at(row, i).cast())
            });
            let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
            let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
            for (i, [x, y]) in [(0, low), (2, high)] {
                // SAFETY: the block is 8 by 8.
                unsafe {
                    _mm256_storeu_ps(to.at(row + i, 0).cast(), _mm256_shuffle_ps::<0x44>(x, y));
                    _mm256_storeu_ps(to.at(row + i + 1, 0).cast(), _mm256_shuffle_ps::<0xee>(x, y));
                }
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn doubles<T>(from: MatRef<T>, to: MatRef<T>) {
        for row in [0, 2] {
            // SAFETY: the block is 4 by 4.
            unsafe {
                let [a, b] = from_fn(|i| {
                    _mm256_loadu2_m128d(from.at(row, i + 2).cast(), from.at(row, i).cast())
                });
                _mm256_storeu_pd(to.at(row, 0).cast(), _mm256_unpacklo_pd(a, b));
                _mm256_storeu_pd(to.at(row + 1, 0).cast(), _mm256_unpackhi_pd(a, b));
            }
        }
    }
}
