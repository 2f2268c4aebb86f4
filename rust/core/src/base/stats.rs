//! The size of a plan, on any device.

use std::collections::BTreeMap;

/// The size of a plan.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct PlanStats {
    /// The count of instructions of each kind.
    pub instructions: BTreeMap<&'static str, usize>,
    /// The temporaries of one replay.
    pub allocations: usize,
    /// The distinct places in the arena at which they start, or on the GPU their buffers.
    pub buffers: usize,
    /// The bytes that they would take if none shared memory.
    pub unpooled_bytes: usize,
    /// The bytes that they take on one thread. Each further one adds those of one slab.
    pub arena_bytes: usize,
    /// The bytes of the constants that the plan holds.
    pub constant_bytes: usize,
    /// About the bytes that it holds beside those: its graph, its instructions and their tables.
    pub code_bytes: usize,
}

impl PlanStats {
    /// What an instruction takes with its kernel and its description. Measured on unrolled loops.
    pub(crate) const INSTRUCTION_BYTES: usize = 1024;

    pub(crate) fn add(&mut self, other: Self) {
        for (kind, count) in other.instructions {
            *self.instructions.entry(kind).or_default() += count;
        }
        self.allocations += other.allocations;
        self.buffers += other.buffers;
        self.unpooled_bytes += other.unpooled_bytes;
        self.arena_bytes += other.arena_bytes;
        self.constant_bytes += other.constant_bytes;
        self.code_bytes += other.code_bytes;
    }
}
