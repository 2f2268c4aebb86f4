//! Copying a block of a matrix between any two layouts, with register transposes where they apply.
#![allow(unsafe_code)]

use crate::backend::cpu::{Isa, Target};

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
        Isa::Avx512 | Isa::Avx2 if size_of::<T>() >= 4 => avx::copy,
        _ => copy::<T, Plain>,
    }
}

/// Transposes a small square. Loops here take no closures, which would not be inlined into code
/// that is compiled for another instruction set.
trait Square {
    const SIDE: usize;

    /// # Safety
    /// Both must be valid for the square. Columns of `from` and rows of `to` must lie along memory.
    unsafe fn transpose<T: Copy>(from: MatRef<T>, to: MatRef<T>);
}

struct Plain;

impl Square for Plain {
    const SIDE: usize = 4;

    #[inline(always)]
    unsafe fn transpose<T: Copy>(from: MatRef<T>, to: MatRef<T>) {
        // SAFETY: the caller's contract.
        unsafe { each(from, to, [4, 4]) }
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

/// From so many bytes on, `memset` beats a loop of stores, since it does not first read what it overwrites.
const CLEARED_FROM: usize = 256 << 10;

/// # Safety
/// It must be the address of a number.
#[inline(always)]
unsafe fn is_zero<T>(number: *const T) -> bool {
    // SAFETY: the caller's contract, and a number has no padding.
    unsafe { std::slice::from_raw_parts(number.cast::<u8>(), size_of::<T>()) }
        .iter()
        .all(|&it| it == 0)
}

/// # Safety
/// As for [`CopyMatrix`].
#[inline(always)]
unsafe fn copy<T: Copy, S: Square>(mut from: MatRef<T>, mut to: MatRef<T>, shape: [usize; 2]) {
    let [mut rows, mut columns] = shape;
    if to.strides[1] != 1 && to.strides[0] == 1 {
        (from, to, rows, columns) = (from.transposed(), to.transposed(), columns, rows);
    }
    // SAFETY: every position below is within `[rows, columns]`.
    unsafe {
        match (from.strides, to.strides[1]) {
            ([_, 1], 1) => copy_rows(from, to, rows, columns * size_of::<T>()),
            ([0, 0], 1) if columns * size_of::<T>() >= CLEARED_FROM && is_zero(from.start) => {
                (0..rows).for_each(|row| to.at(row, 0).write_bytes(0, columns));
            }
            ([_, 0], 1) if columns >= 8 => {
                for row in 0..rows {
                    let (eight, start) = ([*from.at(row, 0); 8], to.at(row, 0));
                    for piece in 0..columns / 8 {
                        // Without the fence, the compiler makes one long loop with a slow remainder.
                        start.add(piece * 8).cast::<[T; 8]>().write(eight);
                        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
                    }
                    start.add(columns - 8).cast::<[T; 8]>().write(eight);
                }
            }
            ([1, across], 1) if rows >= S::SIDE && columns >= S::SIDE => {
                let (from, to) = (
                    MatRef::new(from.start, [1, across]),
                    MatRef::new(to.start, [to.strides[0], 1]),
                );
                // A last square that would stick out moves back, and copies some elements twice.
                // Bands are two squares high, so that they use whole cache lines of the source.
                for band in 0..rows.div_ceil(2 * S::SIDE) {
                    let top = (band * 2 * S::SIDE).min(rows - S::SIDE);
                    let second = (top + S::SIDE).min(rows - S::SIDE);
                    for square in 0..columns.div_ceil(S::SIDE) {
                        let column = (square * S::SIDE).min(columns - S::SIDE);
                        S::transpose(from.from(top, column), to.from(top, column));
                        if second > top {
                            S::transpose(from.from(second, column), to.from(second, column));
                        }
                    }
                }
            }
            ([down, 2], 1) if columns >= 16 => {
                // With a stride that it knows, the compiler loads whole vectors and shuffles them.
                each(
                    MatRef::new(from.start, [down, 2]),
                    MatRef::new(to.start, [to.strides[0], 1]),
                    [rows, columns],
                )
            }
            _ if columns < S::SIDE.min(rows) => {
                each(from.transposed(), to.transposed(), [columns, rows])
            }
            _ => each(from, to, [rows, columns]),
        }
    }
}

/// # Safety
/// Each row of both must be valid for `bytes` bytes, and they must not overlap.
#[inline(always)]
unsafe fn copy_rows<T>(from: MatRef<T>, to: MatRef<T>, rows: usize, bytes: usize) {
    macro_rules! in_pieces {
        ($($piece:expr),+; $length:expr) => {
            for row in 0..rows {
                let (from, to) = (from.at(row, 0).cast::<u8>(), to.at(row, 0).cast::<u8>());
                // SAFETY: the caller's contract, and each piece lies within the row.
                $(unsafe { from.add($piece).copy_to_nonoverlapping(to.add($piece), $length) };)+
            }
        };
    }
    // Two pieces of a fixed length, which may overlap, cost far less than a call of `memcpy`.
    match bytes {
        8..=16 => in_pieces!(0, bytes - 8; 8),
        17..=32 => in_pieces!(0, bytes - 16; 16),
        33..=64 => in_pieces!(0, bytes - 32; 32),
        65..=128 => in_pieces!(0, bytes - 64; 64),
        129..=256 => in_pieces!(0, bytes - 128; 128),
        0..8 => in_pieces!(0; bytes),
        _ => {
            for row in 0..rows {
                // SAFETY: the caller's contract.
                unsafe { copy_long(from.at(row, 0).cast(), to.at(row, 0).cast(), bytes) };
            }
        }
    }
}

/// # Safety
/// Both must be valid for `bytes` bytes, which are at least 128, and must not overlap.
#[inline(always)]
pub(super) unsafe fn copy_long(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's contract, and each piece lies within the bytes.
    unsafe {
        if bytes >= 64 << 10 && (from.addr() ^ to.addr()).is_multiple_of(32) {
            return from.copy_to_nonoverlapping(to, bytes);
        }
        // `memcpy` would use `rep movsb`, which on Zen 3 is slow to start, and slow out of alignment.
        from.copy_to_nonoverlapping(to, 128);
        let mut at = 128 - to.addr() % 64;
        while at + 128 < bytes {
            from.add(at).copy_to_nonoverlapping(to.add(at), 128);
            // The fence keeps the compiler from making a `memcpy` of the loop.
            std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            at += 128;
        }
        from.add(bytes - 128).copy_to_nonoverlapping(to.add(bytes - 128), 128);
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use super::{MatRef, Square};

    /// # Safety
    /// As for [`super::CopyMatrix`], on a machine with AVX2, for elements of 4 or 8 bytes.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy<T: Copy>(from: MatRef<T>, to: MatRef<T>, shape: [usize; 2]) {
        // SAFETY: the caller's contract.
        unsafe {
            match size_of::<T>() {
                4 => super::copy::<T, Singles>(from, to, shape),
                _ => super::copy::<T, Doubles>(from, to, shape),
            }
        }
    }

    /// Each load pairs the halves of two columns, which leaves transposes within 128-bit lanes.
    struct Singles;
    struct Doubles;

    impl Square for Singles {
        const SIDE: usize = 8;

        #[inline(always)]
        unsafe fn transpose<T: Copy>(from: MatRef<T>, to: MatRef<T>) {
            for half in 0..2 {
                let (from, to) = (from.from(4 * half, 0), to.from(4 * half, 0));
                // SAFETY: the caller's contract; only `copy` comes here, and it has AVX2.
                unsafe {
                    let a = _mm256_loadu2_m128(from.at(0, 4).cast(), from.at(0, 0).cast());
                    let b = _mm256_loadu2_m128(from.at(0, 5).cast(), from.at(0, 1).cast());
                    let c = _mm256_loadu2_m128(from.at(0, 6).cast(), from.at(0, 2).cast());
                    let d = _mm256_loadu2_m128(from.at(0, 7).cast(), from.at(0, 3).cast());
                    let (x, y) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                    _mm256_storeu_ps(to.at(0, 0).cast(), _mm256_shuffle_ps::<0x44>(x, y));
                    _mm256_storeu_ps(to.at(1, 0).cast(), _mm256_shuffle_ps::<0xee>(x, y));
                    let (x, y) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                    _mm256_storeu_ps(to.at(2, 0).cast(), _mm256_shuffle_ps::<0x44>(x, y));
                    _mm256_storeu_ps(to.at(3, 0).cast(), _mm256_shuffle_ps::<0xee>(x, y));
                }
            }
        }
    }

    impl Square for Doubles {
        const SIDE: usize = 4;

        #[inline(always)]
        unsafe fn transpose<T: Copy>(from: MatRef<T>, to: MatRef<T>) {
            for half in 0..2 {
                let (from, to) = (from.from(2 * half, 0), to.from(2 * half, 0));
                // SAFETY: the caller's contract; only `copy` comes here, and it has AVX2.
                unsafe {
                    let a = _mm256_loadu2_m128d(from.at(0, 2).cast(), from.at(0, 0).cast());
                    let b = _mm256_loadu2_m128d(from.at(0, 3).cast(), from.at(0, 1).cast());
                    _mm256_storeu_pd(to.at(0, 0).cast(), _mm256_unpacklo_pd(a, b));
                    _mm256_storeu_pd(to.at(1, 0).cast(), _mm256_unpackhi_pd(a, b));
                }
            }
        }
    }
}
