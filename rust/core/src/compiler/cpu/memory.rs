//! Gives each temporary an offset in one arena. A temporary takes over the memory of an input that
//! dies at the same instruction if the kernel allows it, and else the smallest gap that fits.

use std::collections::{BTreeMap, BTreeSet};

use super::program::{Home, Program};
use crate::memory::ALIGNMENT;
use crate::plan::ArenaUsage;

pub(super) struct Arena {
    /// By buffer. Only those of temporaries mean anything.
    pub offsets: Vec<usize>,
    pub usage: ArenaUsage,
}

/// The free ranges below `top`, with neighbours merged.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    top: usize,
}

impl Gaps {
    fn remove(&mut self, start: usize, size: usize) {
        self.by_start.remove(&start);
        self.by_size.remove(&(size, start));
    }

    fn take(&mut self, size: usize) -> usize {
        if let Some(&(found, start)) = self.by_size.range((size, 0)..).next() {
            self.remove(start, found);
            if found > size {
                self.give(start + size, found - size);
            }
            return start;
        }
        let last = self.by_start.last_key_value().map(|(&start, &size)| (start, size));
        let (start, found) =
            last.filter(|(start, size)| start + size == self.top).unwrap_or((self.top, 0));
        self.remove(start, found);
        self.top = start + size;
        start
    }

    fn give(&mut self, mut start: usize, mut size: usize) {
        if let Some((&before, &length)) = self.by_start.range(..start).next_back()
            && before + length == start
        {
            self.remove(before, length);
            (start, size) = (before, size + length);
        }
        if let Some(&length) = self.by_start.get(&(start + size)) {
            self.remove(start + size, length);
            size += length;
        }
        self.by_start.insert(start, size);
        self.by_size.insert((size, start));
    }
}

pub(super) fn plan(program: &Program) -> Arena {
    let last_uses = program.last_uses();
    let is_temporary = |&buffer: &usize| matches!(program.buffers[buffer].home, Home::Arena);
    let size = |buffer: usize| program.buffers[buffer].bytes.max(1).next_multiple_of(ALIGNMENT);
    let (mut offsets, mut gaps) = (vec![0; program.buffers.len()], Gaps::default());
    for (index, call) in program.calls.iter().enumerate() {
        let dies = |buffer: &usize| is_temporary(buffer) && last_uses[*buffer] == index;
        let mut dying: Vec<usize> =
            call.inputs.iter().map(|input| input.buffer).filter(dies).collect();
        dying.sort_unstable();
        dying.dedup();
        for (position, new) in call.outputs.iter().map(|output| output.buffer).enumerate() {
            if is_temporary(&new) {
                let suits = |&old: &usize| size(old) == size(new) && call.may_reuse(old, position);
                let reused =
                    dying.iter().position(suits).map(|found| offsets[dying.swap_remove(found)]);
                offsets[new] = reused.unwrap_or_else(|| gaps.take(size(new)));
            }
        }
        if let Some(scratch) = call.scratch {
            offsets[scratch] = gaps.take(size(scratch));
        }
        let unused =
            call.outputs.iter().map(|output| output.buffer).chain(call.scratch).filter(dies);
        dying.into_iter().chain(unused).for_each(|buffer| gaps.give(offsets[buffer], size(buffer)));
    }
    let temporaries: Vec<usize> = (0..program.buffers.len()).filter(is_temporary).collect();
    let usage = ArenaUsage {
        temporaries: temporaries.len(),
        regions: temporaries.iter().map(|&buffer| offsets[buffer]).collect::<BTreeSet<_>>().len(),
        unpooled_bytes: temporaries.iter().map(|&buffer| size(buffer)).sum(),
        bytes: gaps.top,
    };
    Arena { offsets, usage }
}

#[cfg(test)]
mod tests {
    use super::Gaps;
    use crate::testing::for_seeds;

    #[test]
    fn live_ranges_never_overlap_and_freed_ones_merge() {
        for_seeds(200, |rng| {
            let (mut gaps, mut live) = (Gaps::default(), Vec::<(usize, usize)>::new());
            for _ in 0..60 {
                let size = rng.between(1, 40);
                let start = gaps.take(size);
                assert!(live.iter().all(|&(at, len)| at + len <= start || start + size <= at));
                assert!(start + size <= gaps.top);
                live.push((start, size));
                while !live.is_empty() && rng.one_in(2) {
                    let (start, size) = live.swap_remove(rng.below(live.len()));
                    gaps.give(start, size);
                }
            }
            live.into_iter().for_each(|(start, size)| gaps.give(start, size));
            assert_eq!(gaps.by_start.into_iter().collect::<Vec<_>>(), [(0, gaps.top)]);
        });
    }
}
