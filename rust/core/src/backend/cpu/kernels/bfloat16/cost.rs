//! Whether rounding pays. Costs are rough cycles on one core of a Sapphire Rapids or a Zen 5, and err towards f32.
//!
//! Those of AVX512-BF16 were checked against these kernels. Those of AMX come from its peak and from timings of the
//! bare instructions.

use super::{BLOCK, LANES, Unit};
use crate::backend::cpu::MatrixUnit;

/// The multiply-adds of a cycle: 85% of the peaks of f32 and of `vdpbf16ps`, and half of AMX's, whose tiles wait
/// for the L2 cache.
const EXACT_RATE: f64 = 27.0;
const VECTOR_RATE: f64 = 54.0;
const TILE_RATE: f64 = 256.0;
/// What a product costs beyond its f32 form, whatever its size: configuring the tiles, and a fork-join for the
/// conversions, whose results then move between cores.
const START: f64 = 6_000.0;
/// From these sizes on, a factor comes from the cache that the cores share, and from memory.
const SHARED_NUMBERS: usize = 1 << 17;
const FAR_NUMBERS: usize = 1 << 21;
/// The least expected gain.
const MARGIN: f64 = 1.2;

/// The cost of one op, both ways.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub exact: f64,
    pub rounded: f64,
}

impl Estimate {
    pub fn pays(self) -> bool {
        (self.rounded + START) * MARGIN < self.exact
    }
}

/// The cost of a product of `[rows, depth, columns]` in f32.
pub(crate) fn exact_cycles(shape: [usize; 3]) -> f64 {
    shape.iter().map(|&extent| extent as f64).product::<f64>() / EXACT_RATE
}

impl Unit {
    /// The cost of [`Unit::multiply`] for `[rows, depth, columns]`.
    pub fn cycles(self, shape: [usize; 3]) -> f64 {
        // The units of the padding, the rate, and the cost of a sum's way through memory to the epilogue.
        let (units, rate, each_sum) = match self.kind {
            MatrixUnit::Amx => ([LANES, BLOCK, LANES], TILE_RATE, 0.2),
            MatrixUnit::Avx512Bf16 => ([4, 2, LANES], VECTOR_RATE, 0.1),
        };
        let [rows, depth, columns] =
            [0, 1, 2].map(|axis| shape[axis].next_multiple_of(units[axis]) as f64);
        50.0 + rows * columns * (depth * if self.is_split { 3.0 } else { 1.0 } / rate + each_sum)
    }

    /// The cost of [`Unit::pack`] for `[lines, depth]`. What does not fit the L2 cache goes out and comes back.
    pub fn packing_cycles(self, [lines, depth]: [usize; 2]) -> f64 {
        let numbers = lines.next_multiple_of(LANES).saturating_mul(depth.next_multiple_of(BLOCK));
        let each = match (numbers, self.kind) {
            (FAR_NUMBERS.., _) => 1.2,
            (SHARED_NUMBERS.., _) => 0.5,
            (_, MatrixUnit::Amx) => 0.25,
            (_, MatrixUnit::Avx512Bf16) => 0.15,
        };
        numbers as f64 * each * self.parts() as f64
    }
}
