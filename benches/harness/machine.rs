//! The machine that a table was measured on, and its limits.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use replaygrad::cpu::{Target, measure_peak, thread_count};
use replaygrad::{DType, Result};

/// More than the caches of most machines hold.
const STREAM_BYTES: usize = 512 << 20;
/// One thread needs several streams at once to draw all the bandwidth that it can.
const STREAMS: usize = 4;

fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into()
}

/// Reads one word of each cache line.
fn read_lines(words: &[u64]) -> u64 {
    let len = words.len() / STREAMS;
    let lines = (0..len).step_by(64 / size_of::<u64>());
    lines.fold(0, |sum, at| (0..STREAMS).fold(sum, |sum, stream| sum ^ words[stream * len + at]))
}

/// The GB/s at which this many threads read main memory: the best of five passes.
fn measure_bandwidth(threads: usize) -> f64 {
    let words = black_box(vec![1u64; STREAM_BYTES / size_of::<u64>()]);
    let pass = |_| {
        let start = Instant::now();
        thread::scope(|scope| {
            for part in words.chunks(words.len().div_ceil(threads)) {
                scope.spawn(move || black_box(read_lines(part)));
            }
        });
        STREAM_BYTES as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..5).map(pass).fold(0.0, f64::max)
}

/// Prints the CPU, instruction set, threads and measured limits. Returns the peak in GFLOP/s.
pub fn print_machine() -> Result<f64> {
    let (isa, threads) = (Target::current()?.isa().name(), thread_count()?);
    let (peak, bandwidth) = (measure_peak(DType::F32)?, measure_bandwidth(threads));
    println!("{}, {isa}, threads: {threads}", cpu_name());
    println!("measured peak: {peak:.0} GFLOP/s in f32, {bandwidth:.0} GB/s from main memory");
    Ok(peak)
}
