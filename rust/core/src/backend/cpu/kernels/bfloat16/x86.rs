//! The real instructions. Rust has no stable intrinsics for AMX, so its five are assembly. The compiler never
//! uses a tile itself, so one keeps its contents from one block of assembly to the next.

use std::arch::asm;
use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::transmute;

use super::block::{OnTiles, OnVectors};
use super::instructions::{Tiles, Words};
use super::{LANES, Packed, Product, Routines, multiply, pack};
use crate::backend::cpu::MatrixUnit;
use crate::backend::cpu::kernels::matrix::MatRef;

/// Defines functions that are compiled with the instructions.
macro_rules! with_instructions {
    ($(fn $name:ident($($argument:ident: $Type:ty),+) { $call:expr })+) => {
        $(#[target_feature(enable = "avx2,fma,bmi1,bmi2,avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
        unsafe fn $name($($argument: $Type),+) {
            // SAFETY: the contract of the routine.
            unsafe { $call }
        })+
    };
}

with_instructions! {
    fn pack(from: MatRef<f32>, to: Packed, shape: [usize; 2]) { pack::pack::<__m512i>(from, to, shape) }
    fn transpose(from: Packed, to: Packed, shape: [usize; 2]) { pack::transpose::<__m512i>(from, to, shape) }
    fn on_tiles(product: &Product<'_>) { multiply::run::<__m512i>(&mut OnTiles(Amx), product) }
    fn on_vectors(product: &Product<'_>) { multiply::run::<__m512i>(&mut OnVectors::<__m512i>(PhantomData), product) }
}

pub(super) fn routines(kind: MatrixUnit) -> &'static Routines {
    match kind {
        MatrixUnit::Amx => &Routines { enter: with_tiles, pack, transpose, multiply: on_tiles },
        MatrixUnit::Avx512Bf16 => {
            &Routines { enter: |task| task(), pack, transpose, multiply: on_vectors }
        }
    }
}

/// The operand of `ldtilecfg`. All zeros is the state of a thread that uses no tiles.
#[repr(C, align(64))]
#[derive(PartialEq)]
struct Configuration {
    /// The palette, and the row at which an interrupted instruction goes on.
    header: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Configuration {
    const NONE: Self = Self { header: [0; 16], row_bytes: [0; 16], rows: [0; 16] };

    /// Palette 1, with eight tiles of so many full rows.
    const fn of(rows: u8) -> Self {
        let (mut this, mut tile) = (Self::NONE, 0);
        this.header[0] = 1;
        while tile < 8 {
            (this.row_bytes[tile], this.rows[tile]) = (64, rows);
            tile += 1;
        }
        this
    }

    /// # Safety
    /// The process must have been granted the tiles.
    unsafe fn current() -> Self {
        let mut this = Self::NONE;
        // SAFETY: the caller's contract, and it writes 64 bytes.
        unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut this, options(nostack, preserves_flags)) };
        this
    }

    /// Palette 0 releases the tiles, so that switches of thread need not save them, and the core can sleep.
    ///
    /// # Safety
    /// The process must have been granted the tiles, and the configuration must be a valid one.
    unsafe fn load(&self) {
        // SAFETY: the caller's contract. No tile's contents outlast a call of a function.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) self, options(nostack, preserves_flags, readonly))
        };
    }
}

/// # Safety
/// The process must have been granted the tiles.
unsafe fn with_tiles(task: &mut dyn FnMut()) {
    struct Restore(Configuration);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the thread has had this very configuration.
            unsafe { self.0.load() };
        }
    }
    // SAFETY: the caller's contract.
    let _restore = unsafe {
        let found = Restore(Configuration::current());
        const { &Configuration::of(LANES as u8) }.load();
        found
    };
    task();
}

struct Amx;

impl Tiles for Amx {
    #[inline(always)]
    unsafe fn zero<const TILE: usize>(&mut self) {
        // SAFETY: the trait's contract.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nostack, preserves_flags, nomem)) }
    }

    #[inline(always)]
    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, stride: usize) {
        // SAFETY: the trait's contract.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {} * 4]", const TILE, in(reg) from, in(reg) stride, options(nostack, preserves_flags, readonly))
        }
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut f32, stride: usize) {
        // SAFETY: the trait's contract.
        unsafe {
            asm!("tilestored [{} + {} * 4], tmm{}", in(reg) to, in(reg) stride, const TILE, options(nostack, preserves_flags))
        }
    }

    #[inline(always)]
    unsafe fn add_product<const C: usize, const A: usize, const B: usize>(&mut self) {
        // SAFETY: the trait's contract.
        unsafe {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, preserves_flags, nomem))
        }
    }
}

/// Defines the methods of [`Words`], whose contract covers each body.
macro_rules! methods {
    ($(fn $name:ident $arguments:tt $(-> $Result:ty)? $body:block)+) => {
        $(#[inline(always)]
        unsafe fn $name $arguments $(-> $Result)? {
            // SAFETY: the trait's contract.
            unsafe { $body }
        })+
    };
}

impl Words for __m512i {
    type Level = pulp::x86::V4;

    methods! {
        fn splat(word: u32) -> Self {
            _mm512_set1_epi32(word.cast_signed())
        }
        fn load(from: *const u32) -> Self {
            _mm512_loadu_si512(from.cast())
        }
        fn load_first(from: *const u32, count: usize) -> Self {
            _mm512_maskz_loadu_epi32((1 << count) - 1, from.cast())
        }
        fn store(self, to: *mut u32) {
            _mm512_storeu_si512(to.cast(), self)
        }
        fn narrow(first: Self, second: Self) -> Self {
            let [first, second] = transmute::<[Self; 2], [__m512; 2]>([first, second]);
            transmute::<__m512bh, Self>(_mm512_cvtne2ps_pbh(second, first))
        }
        fn narrow_across(low: Self, high: Self) -> Self {
            const ORDER: [u16; 32] = [
                0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23,
                8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31,
            ];
            _mm512_permutexvar_epi16(transmute::<[u16; 32], Self>(ORDER), Self::narrow(low, high))
        }
        fn remainder(self) -> Self {
            let floats = _mm512_castsi512_ps(self);
            _mm512_castps_si512(_mm512_sub_ps(floats, _mm512_cvtpbh_ps(_mm512_cvtneps_pbh(floats))))
        }
        fn zip(first: Self, second: Self) -> [Self; 2] {
            let early = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let late = _mm512_add_epi32(early, _mm512_set1_epi32(8));
            [_mm512_permutex2var_epi32(first, early, second), _mm512_permutex2var_epi32(first, late, second)]
        }
        fn swap_halves(first: Self, second: Self) -> [Self; 2] {
            const HIGH: u32 = 0xaaaa_aaaa;
            [
                _mm512_mask_blend_epi16(HIGH, first, _mm512_slli_epi32::<16>(second)),
                _mm512_mask_blend_epi16(HIGH, _mm512_srli_epi32::<16>(first), second),
            ]
        }
        fn add_dot(self, a: Self, b: Self) -> Self {
            let [a, b] = transmute::<[Self; 2], [__m512bh; 2]>([a, b]);
            _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(self), a, b))
        }
    }
}

#[test]
fn a_task_leaves_the_tiles_configured_as_another_library_had_them() {
    use crate::backend::cpu::{Target, UnitChoice};

    let amx = || Target::current().unwrap().with_unit(UnitChoice::Real(MatrixUnit::Amx), false);
    if !MatrixUnit::Amx.is_present() || amx().matrix_unit().unwrap().is_none() {
        return println!("skipped: this machine has no AMX");
    }
    for theirs in [Configuration::of(5), Configuration::NONE] {
        // SAFETY: the tiles have been granted, and both configurations are valid.
        unsafe {
            theirs.load();
            with_tiles(&mut || assert!(Configuration::current() == Configuration::of(16)));
            assert!(Configuration::current() == theirs);
        }
    }
}
