//! Measuring the most arithmetic that this machine can do, to compare kernels with.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

use super::simd::{Level, Real, Vector, token, with_level, with_real};
use super::{Target, thread_count, threads};
use crate::base::{DType, Result, ensure};

/// Independent chains of multiply-adds: enough to fill two units with a latency of up to six.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 20;

/// Returns the floating-point operations that it did.
fn multiply_add<T: Real, L: Level>(level: L) -> usize {
    level.enter(
        #[inline(always)]
        || {
            let half = T::Vector::<L>::splat(level, black_box(T::from_f64(0.5)));
            let mut chains = [half; CHAINS];
            for chain in &mut chains {
                *chain = T::Vector::<L>::splat(level, black_box(T::ONE));
            }
            for _ in 0..STEPS {
                for chain in &mut chains {
                    *chain = chain.mul_add(half, half);
                }
            }
            for chain in chains {
                black_box(chain.sum());
            }
        },
    );
    2 * STEPS * CHAINS * T::Vector::<L>::LANES
}

/// The GFLOP/s of multiply-adds in registers, with the present instruction set and threads: the
/// best of 30 runs of a few milliseconds.
pub fn measure_peak(dtype: DType) -> Result<f64> {
    ensure!(dtype.is_float(), Type, "measure_peak takes float32 or float64, not {dtype}");
    let (target, threads) = (Target::current()?, thread_count()?);
    let work = || with_real!(dtype, T => with_level!(target, L => multiply_add::<T, L>(token!(L))));
    let operations = (work() * threads) as f64;
    let rate = |_| {
        let start = Instant::now();
        threads::run(threads, &|_| _ = work());
        operations / start.elapsed().as_secs_f64() / 1e9
    };
    Ok((0..30).map(rate).fold(0.0, f64::max))
}
