//! What the benchmarks share: choosing rows by name, timing them, and turning times into rates.

mod machine;

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

pub use machine::print_machine;
use replaygrad::Result;

/// A row gets this long to fill the caches, wake the threads and show how fast it is.
const WARM_UP: Duration = Duration::from_millis(30);
/// The least length of a round, against which reading the clock costs nothing.
const ROUND: Duration = Duration::from_millis(10);
/// The rounds of a row. Slow rows stop at the fewer once they have had [`PATIENCE`].
const ROUNDS: [usize; 2] = [3, 15];
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether to run a row: the command line has no words, or has one that is part of its name.
pub fn is_wanted(name: &str) -> bool {
    // Cargo adds `--bench`.
    let words: Vec<String> = std::env::args().skip(1).filter(|w| !w.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

/// The seconds that a call takes: the median over rounds of many calls.
pub fn measure<R>(mut call: impl FnMut() -> Result<R>) -> Result<f64> {
    black_box(call()?);
    let (start, mut calls) = (Instant::now(), 0u32);
    while start.elapsed() < WARM_UP {
        black_box(call()?);
        calls += 1;
    }
    let calls = (f64::from(calls) * ROUND.div_duration_f64(start.elapsed())).ceil().max(1.0);
    let mut rounds = Vec::new();
    while rounds.len() < ROUNDS[usize::from(start.elapsed() < PATIENCE)] {
        let round = Instant::now();
        for _ in 0..calls as u32 {
            black_box(call()?);
        }
        rounds.push(round.elapsed().as_secs_f64() / calls);
    }
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[rounds.len() / 2])
}

/// The largest difference within any pair. It is NaN if any number is.
pub fn largest_difference(pairs: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    pairs.into_iter().map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// What one call has to do.
#[derive(Clone, Copy)]
pub struct Work {
    /// Floating-point operations. A multiply-add counts as two.
    pub flops: usize,
    /// The bytes of the operands, each read or written once.
    pub bytes: usize,
}

impl Work {
    /// Work that reads or writes this many `f32`.
    pub fn on_floats(flops: usize, floats: usize) -> Self {
        Self { flops, bytes: floats * size_of::<f32>() }
    }

    /// FLOPs a byte.
    pub fn intensity(self) -> f64 {
        self.flops as f64 / self.bytes as f64
    }

    /// The rates of doing it in this time.
    pub fn done_in(self, seconds: f64) -> Rates {
        let [gflops, gbytes] = [self.flops, self.bytes].map(|count| count as f64 / seconds / 1e9);
        Rates { seconds, gflops, gbytes }
    }
}

/// A measurement, which prints as the cells under [`Rates::HEADING`].
pub struct Rates {
    /// The time of a call.
    pub seconds: f64,
    /// GFLOP/s.
    pub gflops: f64,
    /// GB/s.
    pub gbytes: f64,
}

impl Rates {
    /// The titles of the cells.
    pub const HEADING: &str = "      time  GFLOP/s    GB/s";
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = if self.seconds < 1e-3 { (1e6, "µs") } else { (1e3, "ms") };
        write!(f, "{:7.2} {unit} {:8.1} {:7.1}", self.seconds * scale, self.gflops, self.gbytes)
    }
}
