//! The instructions in plain Rust, after the descriptions in Intel's manual. A product of two bfloat16 is exact
//! in f32, so no fused multiply-add is needed. A real unit may round its sums in another order.

use std::array::from_fn;
use std::cell::Cell;
use std::marker::PhantomData;

use super::block::{OnTiles, OnVectors};
use super::instructions::{Tiles, Words};
use super::{LANES, Product, Routines, multiply, pack};
use crate::backend::cpu::MatrixUnit;

type Register = [u32; LANES];

pub(super) fn routines(kind: MatrixUnit) -> &'static Routines {
    const ON_VECTORS: Routines = Routines {
        enter: |task| task(),
        pack: pack::pack::<Register>,
        transpose: pack::transpose::<Register>,
        multiply: on_vectors,
    };
    match kind {
        MatrixUnit::Amx => &Routines { enter: with_tiles, multiply: on_tiles, ..ON_VECTORS },
        MatrixUnit::Avx512Bf16 => &ON_VECTORS,
    }
}

thread_local! {
    static IS_CONFIGURED: Cell<bool> = const { Cell::new(false) };
}

fn with_tiles(task: &mut dyn FnMut()) {
    let found = IS_CONFIGURED.replace(true);
    task();
    IS_CONFIGURED.set(found);
}

unsafe fn on_tiles(product: &Product<'_>) {
    assert!(IS_CONFIGURED.get(), "real tiles would be an illegal instruction here");
    // SAFETY: the contract of the routine.
    unsafe { multiply::run::<Register>(&mut OnTiles([[[!0; LANES]; LANES]; 8]), product) }
}

unsafe fn on_vectors(product: &Product<'_>) {
    // SAFETY: the contract of the routine.
    unsafe { multiply::run::<Register>(&mut OnVectors::<Register>(PhantomData), product) }
}

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;
const HIGH_HALF: u32 = 0xffff << 16;

#[inline(always)]
fn flushed(bits: u32) -> u32 {
    if bits & EXPONENT == 0 { bits & SIGN } else { bits }
}

/// The nearest bfloat16, as an f32.
#[inline(always)]
fn rounded(bits: u32) -> u32 {
    let nearest = flushed(bits).wrapping_add(0x7fff + (bits >> 16 & 1));
    (if bits & !SIGN > EXPONENT { bits | 1 << 22 } else { nearest }) & HIGH_HALF
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u32 {
    rounded(low) >> 16 | rounded(high)
}

/// The products of the low halves, and of the high halves.
#[inline(always)]
fn products(a: u32, b: u32) -> [f32; 2] {
    let float = f32::from_bits;
    [float(a << 16) * float(b << 16), float(a & HIGH_HALF) * float(b & HIGH_HALF)]
}

impl Words for Register {
    type Level = pulp::Scalar128b;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        [word; LANES]
    }

    #[inline(always)]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<Self>().read() }
    }

    unsafe fn load_first(from: *const u32, count: usize) -> Self {
        // SAFETY: the trait's contract.
        from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0 })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<Self>().write(self) }
    }

    unsafe fn narrow(first: Self, second: Self) -> Self {
        let both = [first, second];
        from_fn(|lane| pair(both.as_flattened()[2 * lane], both.as_flattened()[2 * lane + 1]))
    }

    unsafe fn narrow_across(low: Self, high: Self) -> Self {
        from_fn(|lane| pair(low[lane], high[lane]))
    }

    unsafe fn remainder(self) -> Self {
        self.map(|bits| (f32::from_bits(bits) - f32::from_bits(rounded(bits))).to_bits())
    }

    unsafe fn zip(first: Self, second: Self) -> [Self; 2] {
        [0, LANES / 2].map(|start| from_fn(|lane| [&first, &second][lane % 2][start + lane / 2]))
    }

    unsafe fn swap_halves(first: Self, second: Self) -> [Self; 2] {
        [
            from_fn(|lane| first[lane] & !HIGH_HALF | second[lane] << 16),
            from_fn(|lane| first[lane] >> 16 | second[lane] & HIGH_HALF),
        ]
    }

    #[inline(always)]
    unsafe fn add_dot(mut self, a: Self, b: Self) -> Self {
        for lane in 0..LANES {
            let [low, high] = products(a[lane], b[lane]);
            self[lane] = flushed((f32::from_bits(self[lane]) + high + low).to_bits());
        }
        self
    }
}

impl Tiles for [[Register; LANES]; 8] {
    unsafe fn zero<const TILE: usize>(&mut self) {
        self[TILE] = [[0; LANES]; LANES];
    }

    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, stride: usize) {
        for (index, row) in self[TILE].iter_mut().enumerate() {
            // SAFETY: the trait's contract.
            *row = unsafe { Register::load(from.add(index * stride)) };
        }
    }

    unsafe fn store<const TILE: usize>(&mut self, to: *mut f32, stride: usize) {
        for (index, row) in self[TILE].iter().enumerate() {
            // SAFETY: the trait's contract.
            unsafe { row.store(to.add(index * stride).cast()) };
        }
    }

    unsafe fn add_product<const C: usize, const A: usize, const B: usize>(&mut self) {
        let [c, a, b] =
            self.get_disjoint_mut([C, A, B]).expect("the instruction takes three tiles");
        add_product(c, a, b);
    }
}

/// The low and the high halves have sums of their own, which meet at the end.
#[inline(never)]
fn add_product(c: &mut [Register; LANES], a: &[Register; LANES], b: &[Register; LANES]) {
    for (sums, pairs) in c.iter_mut().zip(a) {
        let [mut lows, mut highs] = [[0.0; LANES]; 2];
        for (&pair, row) in pairs.iter().zip(b) {
            for lane in 0..LANES {
                let [low, high] = products(pair, row[lane]);
                (lows[lane], highs[lane]) = (lows[lane] + low, highs[lane] + high);
            }
        }
        for lane in 0..LANES {
            sums[lane] =
                flushed((f32::from_bits(sums[lane]) + (lows[lane] + highs[lane])).to_bits());
        }
    }
}
