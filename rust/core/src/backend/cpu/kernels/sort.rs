//! Sorting and selection, along rows that lie in order.
//!
//! Each element becomes an entry: an unsigned key that has the element's order, above its position.
//! No two entries are equal, so any sort of them is stable, and none reads the input, which another
//! thread may write.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::backend::cpu::simd::{Level, token, with_level};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Request, Target, threads};
use crate::base::{Element, Layout, Result, with_element};
use crate::ir::Argsort;

/// The most bits of a radix digit: the counts of three digits then fit the L1 cache.
const DIGIT_BITS: u32 = 11;
/// A shorter row is sorted by comparisons, which cost less than clearing and summing those counts.
const RADIX_LEN: usize = 512;
/// So many entries, and as many spare ones, fit the L2 cache.
const CACHED_LEN: usize = 1 << 15;
/// The elements that a selection compares with its bound at once, before it looks at any singly.
const CHUNK: usize = 32;

trait Keyed: Element {
    /// Holds the key and a 32-bit position.
    type Entry: Entry;
    /// Rises with the element. Both zeros have one key, and every NaN has the highest.
    fn key(self) -> u64;
}

macro_rules! keyed_float {
    ($T:ty, $Bits:ty, $Entry:ty) => {
        impl Keyed for $T {
            type Entry = $Entry;
            #[inline(always)]
            fn key(self) -> u64 {
                const SIGN: $Bits = 1 << (<$Bits>::BITS - 1);
                let (bits, size) = (self.to_bits(), self.to_bits() & !SIGN);
                let key = if bits >= SIGN { SIGN - size } else { SIGN + size };
                (if self.is_nan() { <$Bits>::MAX } else { key }).into()
            }
        }
    };
}

keyed_float!(f32, u32, u64);
keyed_float!(f64, u64, u128);

impl Keyed for i64 {
    type Entry = u128;
    #[inline(always)]
    fn key(self) -> u64 {
        self as u64 ^ 1 << 63
    }
}

impl Keyed for u8 {
    type Entry = u64;
    #[inline(always)]
    fn key(self) -> u64 {
        u64::from(self != 0)
    }
}

/// A key in the upper half, which drops any bits that do not fit, and a position in the lower.
trait Entry: Pod + Ord + Send + Sync {
    fn new(key: u64, position: usize) -> Self;
    fn position(self) -> usize;
}

macro_rules! entry {
    ($Entry:ty, $Half:ty) => {
        impl Entry for $Entry {
            #[inline(always)]
            fn new(key: u64, position: usize) -> Self {
                Self::from(key) << <$Half>::BITS | position as Self
            }
            #[inline(always)]
            fn position(self) -> usize {
                self as $Half as usize
            }
        }
    };
}

entry!(u64, u32);
entry!(u128, u64);

struct Sorter<T, E, L> {
    level: L,
    op: Argsort,
    len: usize,
    /// Whether all of a row is sorted, in entries of 64 bits.
    is_whole: bool,
    /// The bytes of each task's scratch.
    room: usize,
    tasks: Cuts,
    _types: PhantomData<(T, E)>,
}

pub(super) fn select(op: Argsort, request: &mut Request) -> Box<dyn Kernel> {
    let shape = request.output().shape.clone();
    let [rows, len] = request.require_rows(op.axis);
    let others = request.output().order().into_iter().filter(|&axis| axis != op.axis);
    request.outputs[0].layout = Layout::ordered(&shape, others.chain([op.axis]));
    with_element!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        match u32::try_from(len) {
            Ok(_) => Sorter::<T, <T as Keyed>::Entry, L>::boxed(token!(L), request.target, op, [rows, len]),
            Err(_) => Sorter::<T, u128, _>::boxed(pulp::Scalar128b, request.target, op, [rows, len]),
        }
    }))
}

impl<T: Keyed, E: Entry, L: Level> Sorter<T, E, L> {
    fn boxed(level: L, target: Target, op: Argsort, [rows, len]: [usize; 2]) -> Box<dyn Kernel> {
        let is_whole = op.count == len && u32::try_from(len).is_ok();
        let candidates = len.min(2 * (op.first + op.count) + CHUNK);
        let bytes = if is_whole { len * size_of::<u64>() } else { candidates * size_of::<E>() };
        let tasks = target.cuts(rows, 1, rows * (len + 20 * candidates));
        // Whole cache lines, so that no two tasks write one.
        let room = bytes.next_multiple_of(64);
        Box::new(Self { level, op, len, is_whole, room, tasks, _types: PhantomData })
    }

    #[inline(always)]
    fn key(&self, x: T) -> u64 {
        x.key() ^ u64::from(self.op.descending).wrapping_neg()
    }

    /// Keeps the candidates for the wanted ranks. Whenever they fill their room, the better half
    /// stays, and its worst is the bound that a later element must beat.
    #[inline(always)]
    fn select_ranks(&self, row: &[T], candidates: &mut [E], positions: &mut [i64]) {
        let (first, end) = (self.op.first, self.op.first + self.op.count);
        let mut filled = candidates.len().min(row.len());
        for (position, (entry, &x)) in candidates.iter_mut().zip(row).enumerate() {
            *entry = E::new(self.key(x), position);
        }
        let (mut at, mut bound) = (filled, *candidates[..filled].select_nth_unstable(end - 1).1);
        filled = end;
        for chunk in row[at..].chunks(CHUNK) {
            // An element that ties with the bound comes later, and so loses.
            let worst = row[bound.position()];
            let may_beat = |any, &x: &T| match self.op.descending {
                true => any | !x.le(&worst),
                false => any | !x.ge(&worst),
            };
            if chunk.iter().fold(false, may_beat) {
                if filled + CHUNK > candidates.len() {
                    bound = *candidates[..filled].select_nth_unstable(end - 1).1;
                    filled = end;
                }
                for (position, &x) in (at..).zip(chunk) {
                    let entry = E::new(self.key(x), position);
                    candidates[filled] = entry;
                    filled += usize::from(entry < bound);
                }
            }
            at += chunk.len();
        }
        if filled > end {
            candidates[..filled].select_nth_unstable(end - 1);
        }
        // The last rank is in its place by now.
        if 0 < first && first + 1 < end {
            candidates[..end].select_nth_unstable(first);
        }
        candidates[first..end].sort_unstable();
        for (position, entry) in positions.iter_mut().zip(&candidates[first..end]) {
            *position = entry.position() as i64;
        }
    }

    /// Sorts by the highest 32 bits in which keys differ, and then each run of ties by the rest.
    #[inline(always)]
    fn sort(&self, row: &[T], entries: &mut [u64], positions: &mut [i64]) {
        let (mut low, mut high) = (u64::MAX, 0);
        for &x in row {
            (low, high) = (low.min(self.key(x)), high.max(self.key(x)));
        }
        let bits = u64::BITS - (high - low).leading_zeros();
        let dropped = bits.saturating_sub(32);
        for (position, (entry, &x)) in entries.iter_mut().zip(row).enumerate() {
            *entry = Entry::new(self.key(x).wrapping_sub(low) >> dropped, position);
        }
        radix_sort(entries, bytemuck::cast_slice_mut(positions), bits - dropped);
        if dropped > 0 {
            for ties in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|run| run.len() > 1)
            {
                for entry in ties.iter_mut() {
                    let key = self.key(row[entry.position()]).wrapping_sub(low);
                    *entry = Entry::new(key & ((1 << dropped) - 1), entry.position());
                }
                ties.sort_unstable();
            }
        }
        for (position, entry) in positions.iter_mut().zip(entries) {
            *position = entry.position() as i64;
        }
    }
}

/// Turns counts into the place at which each digit starts, and moves the entries there in order.
#[inline(always)]
fn distribute(from: &[u64], to: &mut [u64], places: &mut [u32], digit: impl Fn(u64) -> usize) {
    let mut total = 0;
    for place in places.iter_mut() {
        total += std::mem::replace(place, total);
    }
    for &entry in from {
        let place = &mut places[digit(entry)];
        to[*place as usize] = entry;
        *place += 1;
    }
}

/// A stable sort by keys that differ only in so many low `bits`.
fn radix_sort(entries: &mut [u64], spare: &mut [u64], bits: u32) {
    if entries.len() < RADIX_LEN {
        return entries.sort_unstable();
    }
    if entries.len() <= CACHED_LEN || bits <= DIGIT_BITS {
        return sort_from_lowest_digit(entries, spare, bits);
    }
    // The highest byte first, which leaves buckets whose passes stay in the cache.
    let digit = |entry: u64| usize::from((entry >> (32 + bits - 8)) as u8);
    let mut ends = [0u32; 256];
    entries.iter().for_each(|&entry| ends[digit(entry)] += 1);
    distribute(entries, spare, &mut ends, digit);
    let mut start = 0;
    for end in ends.map(|end| end as usize) {
        radix_sort(&mut spare[start..end], &mut entries[start..end], bits - 8);
        entries[start..end].copy_from_slice(&spare[start..end]);
        start = end;
    }
}

#[inline(never)]
fn sort_from_lowest_digit(entries: &mut [u64], spare: &mut [u64], bits: u32) {
    const PASSES: usize = 32u32.div_ceil(DIGIT_BITS) as usize;
    let passes = bits.div_ceil(DIGIT_BITS) as usize;
    let width = (bits as usize).div_ceil(passes.max(1));
    let mask = ((1 << width) - 1) & ((1 << DIGIT_BITS) - 1);
    let digit = |entry: u64, pass: usize| (entry >> (32 + pass * width)) as usize & mask;
    let mut counts = [[0u32; 1 << DIGIT_BITS]; PASSES];
    for &entry in entries.iter() {
        for (pass, counts) in counts.iter_mut().enumerate().take(passes) {
            counts[digit(entry, pass)] += 1;
        }
    }
    let (mut from, mut to) = (entries, spare);
    for (pass, places) in counts.iter_mut().enumerate().take(passes) {
        distribute(from, to, &mut places[..=mask], |entry| digit(entry, pass));
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}

impl<T: Keyed, E: Entry, L: Level> Kernel for Sorter<T, E, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (len, count) = (self.len, self.op.count);
        let run_task = |task: usize| {
            let scratch = Address(operands[2].at(task * self.room));
            self.level.enter(
                #[inline(always)]
                || {
                    for index in self.tasks.piece(task) {
                        // SAFETY: both operands are dense, and no other task has this row or this
                        // part of the scratch, which starts at a multiple of 64 bytes.
                        unsafe {
                            let row = operands[0].slice(index * len, len);
                            let positions = operands[1].slice_mut(index * count, count);
                            if self.is_whole {
                                self.sort(row, scratch.slice_mut(0, len), positions);
                            } else {
                                let candidates = scratch.slice_mut(0, self.room / size_of::<E>());
                                self.select_ranks(row, candidates, positions);
                            }
                        }
                    }
                },
            );
        };
        match self.tasks.count {
            1 => run_task(0),
            tasks => threads::run(tasks, &run_task),
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.tasks.count * self.room
    }

    fn method(&self) -> String {
        format!("{}, {} tasks", if self.is_whole { "sort" } else { "selection" }, self.tasks.count)
    }
}
