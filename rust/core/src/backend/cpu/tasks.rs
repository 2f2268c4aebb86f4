//! Dividing work into tasks. Where the division bears on the order of a sum, it depends on shapes alone, and
//! never on the number of threads. So the bits are the same on any machine with the same instruction set.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Address, Target, threads};

/// The least work of a task, in cycles. Below twice this, moving data between two cores costs more
/// than the second core gains.
const GRAIN: usize = 8_000;
/// The least work of each of more than a [`FEW`] tasks. Finer blocks cost a product 3 to 6 percent.
const COARSE_GRAIN: usize = 40_000;
/// Up to this many tasks, threads gain more by sharing the work than the finer blocks lose.
pub(super) const FEW: usize = 8;
/// Several for each thread to steal, and few enough that partial sums fit on the stack.
pub(super) const MAX_TASKS: usize = 64;

/// The tasks for work of about this many cycles: a power of two, so that neighbouring instructions
/// cut their rows at the same places.
pub(crate) fn task_count(cycles: usize) -> usize {
    let count = (cycles / GRAIN).min(FEW).max(cycles / COARSE_GRAIN);
    1 << count.clamp(1, MAX_TASKS).ilog2()
}

/// The cycles to count for a pass over this much memory. All kernels that meet a weight thus begin
/// to share it out at one size, and its halves stay with their cores from one kernel to the next.
pub(super) fn passing_over(bytes: usize) -> usize {
    bytes / 6
}

impl Target {
    /// [`task_count`] for a kernel that is being chosen.
    pub(super) fn task_count(self, cycles: usize) -> usize {
        if self.is_single_task() { 1 } else { task_count(cycles) }
    }

    /// [`Cuts::for_work`] for a kernel that is being chosen.
    pub(super) fn cuts(self, extent: usize, unit: usize, cycles: usize) -> Cuts {
        Cuts::new(extent, unit, self.task_count(cycles))
    }
}

/// A range, cut into nearly equal pieces at multiples of a unit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cuts {
    extent: usize,
    unit: usize,
    /// At least 1, and no piece of a range that has elements is empty.
    pub count: usize,
}

impl Cuts {
    pub fn new(extent: usize, unit: usize, count: usize) -> Self {
        Self { extent, unit, count: count.min(extent.div_ceil(unit)).max(1) }
    }

    /// The pieces for work of about this many cycles.
    pub fn for_work(extent: usize, unit: usize, cycles: usize) -> Self {
        Self::new(extent, unit, task_count(cycles))
    }

    /// The fewest pieces that are no longer than `longest`, which is at least one unit.
    #[inline]
    pub fn at_most(extent: usize, unit: usize, longest: usize) -> Self {
        if extent + unit <= longest {
            return Self { extent, unit, count: 1 };
        }
        Self::new(extent, unit, extent.div_ceil(unit).div_ceil(longest / unit))
    }

    pub fn extent(self) -> usize {
        self.extent
    }

    #[inline]
    pub fn piece(self, index: usize) -> Range<usize> {
        if self.count == 1 {
            return 0..self.extent;
        }
        let units = self.extent.div_ceil(self.unit);
        let bound = |index: usize| (index * units / self.count * self.unit).min(self.extent);
        bound(index)..bound(index + 1)
    }

    /// For a number that runs over these pieces fastest: its piece, and the number that is left.
    #[inline]
    pub fn split(self, index: usize) -> (Range<usize>, usize) {
        match self.count {
            1 => (0..self.extent, index),
            count => (self.piece(index % count), index / count),
        }
    }

    pub fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.piece(index))
    }

    /// Gives each piece to a task.
    #[inline]
    pub fn run(self, task: impl Fn(Range<usize>) + Sync) {
        if self.count == 1 {
            task(0..self.extent);
        } else {
            threads::run(self.count, &|index| task(self.piece(index)));
        }
    }
}

/// Tasks that each need much scratch. There is a slot of it for each thread, and not for each task.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub tasks: Cuts,
    count: usize,
    each: usize,
}

impl Slots {
    /// For as many threads as there are now, or as the machine has cores.
    pub fn new(tasks: Cuts, bytes: usize) -> Self {
        let threads = threads::thread_count().unwrap_or(1).max(threads::cores());
        Self { tasks, count: tasks.count.min(threads), each: bytes.next_multiple_of(64) }
    }

    pub fn bytes(self) -> usize {
        self.count * self.each
    }

    /// Gives each piece to a task, with a slot of `scratch` that no other task has meanwhile.
    pub fn run(self, scratch: Address, task: impl Fn(Range<usize>, Address) + Sync) {
        let threads = threads::thread_count().unwrap_or(1).min(self.count);
        threads::run_on(threads, self.tasks.count, &|index| {
            // The lane is that of another job only if all tasks of this one run on the calling thread.
            task(
                self.tasks.piece(index),
                Address(scratch.at(threads::lane() % self.count * self.each)),
            );
        });
    }
}

/// Lends `body` uninitialised bytes on the stack, aligned for any vector.
#[inline(never)]
pub(super) fn with_stack<const BYTES: usize>(body: impl FnOnce(*mut u8)) {
    #[repr(align(64))]
    struct Aligned<const BYTES: usize>([u8; BYTES]);
    let mut memory = MaybeUninit::<Aligned<BYTES>>::uninit();
    body(memory.as_mut_ptr().cast());
}
