//! Dropout of a block of weights. Its numbers follow from their positions, so the backward pass draws them
//! again, and they are those that the decomposition draws for all weights at once.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "loops over whole arrays are what vectorises")]

use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::kernels::random::{double, single, threefry};
use crate::backend::cpu::simd::Real;
use crate::base::DType;
use crate::ir::Dropout;

/// The queries whose numbers are drawn side by side.
const SIDE: usize = 16;

/// A counter for each of some queries, in halves.
struct Counters([[u32; SIDE]; 2]);

impl Counters {
    /// The low and the high words of each counter's draw. The counters then move on.
    #[inline(always)]
    fn draw(&mut self, key: u64) -> [[u32; SIDE]; 2] {
        let ([lows, highs], mut words) = (&mut self.0, [[0; SIDE]; 2]);
        for i in 0..SIDE {
            [[words[0][i]], [words[1][i]]] = threefry(key, [[lows[i]], [highs[i]]]);
            lows[i] = lows[i].wrapping_add(1);
            highs[i] = highs[i].wrapping_add(u32::from(lows[i] == 0));
        }
        words
    }
}

/// Sets `factors`, `[keys, queries]`, to what dropout multiplies each weight by. The first weight is at
/// `position` in the whole, and each query's are `apart` from the last one's.
///
/// # Safety
/// `factors` must be valid for that, with rows along memory and its queries rounded up to 16.
#[inline(always)]
pub(super) unsafe fn fill<T: Real>(
    op: Dropout,
    [key, first]: [u64; 2],
    [position, apart]: [usize; 2],
    factors: MatRef<T>,
    [keys, queries]: [usize; 2],
) {
    let (p, kept) = (f64::from(op.p), T::from_f64(op.factor()));
    // A counter gives two f32, so a query may start with the second.
    let halves = usize::from(op.dtype == DType::F32);
    for column in (0..queries).step_by(SIDE) {
        let (mut counters, mut is_odd) = (Counters([[0; SIDE]; 2]), [0u32; SIDE]);
        for i in 0..SIDE {
            let start = position + (column + i) * apart;
            let counter = first.wrapping_add((start >> halves) as u64);
            (counters.0[0][i], counters.0[1][i]) = (counter as u32, (counter >> 32) as u32);
            is_odd[i] = (start & halves) as u32;
        }
        macro_rules! put {
            ($row:expr, |$i:ident| $is_kept:expr) => {
                // SAFETY: the caller's contract.
                let row = unsafe { &mut *factors.at($row, column).cast::<[T; SIDE]>() };
                for $i in 0..SIDE {
                    row[$i] = if $is_kept { kept } else { T::ZERO };
                }
            };
        }
        if halves == 0 {
            for row in 0..keys {
                let [lows, highs] = counters.draw(key);
                put!(row, |i| p <= double([lows[i], highs[i]]));
            }
            continue;
        }
        let keeps = |words: [u32; 2], is_second: u32| {
            p as f32 <= single(words[0] ^ (words[0] ^ words[1]) & is_second.wrapping_neg())
        };
        let [mut lows, mut highs] = counters.draw(key);
        for row in (0..keys).step_by(2) {
            put!(row, |i| keeps([lows[i], highs[i]], is_odd[i]));
            if row + 1 < keys {
                let before = highs;
                [lows, highs] = counters.draw(key);
                put!(row + 1, |i| keeps([before[i], lows[i]], is_odd[i]));
            }
        }
    }
}
