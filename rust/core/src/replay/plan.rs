//! A plan, and its interpreter: a list of kernels with the places of their operands.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::backend::cpu::{Address, FlushSubnormals, Kernel};
use crate::error::Result;
use crate::profile::{self, Phase, Work};
use crate::tensor::{Array, DType, Layout};

/// Where an operand is, with offsets in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Arena(usize),
    Input { index: usize, offset: usize },
    Output { index: usize, offset: usize },
    Constant(Address),
}

pub(crate) struct Instruction {
    pub kernel: Box<dyn Kernel>,
    /// The inputs, the outputs and the scratch.
    pub places: Vec<Place>,
    pub can_fail: bool,
    pub work: Arc<Work>,
    pub phase: Phase,
}

/// How an output is handed over.
pub(crate) struct Delivery {
    pub dtype: DType,
    pub layout: Layout,
    pub bytes: usize,
    /// It is written over the input that it replaces, and needs no buffer.
    pub in_place: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ArenaUsage {
    pub temporaries: usize,
    pub regions: usize,
    pub unpooled_bytes: usize,
    pub bytes: usize,
}

pub(crate) struct Plan {
    pub instructions: Vec<Instruction>,
    pub outputs: Vec<Delivery>,
    /// Keeps the memory of each [`Place::Constant`] alive.
    pub constants: Vec<Array>,
    pub arena: ArenaUsage,
}

/// The memory of one replay. Its vectors keep their capacity from one replay to the next.
#[derive(Default)]
pub(crate) struct Frame {
    pub inputs: Vec<Address>,
    pub outputs: Vec<Address>,
    operands: Vec<Address>,
}

/// The size of a plan.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStats {
    /// The count of instructions of each kind.
    pub instructions: BTreeMap<&'static str, usize>,
    /// The temporaries of one replay.
    pub allocations: usize,
    /// The distinct places in the arena at which they start.
    pub buffers: usize,
    /// The bytes that they would take if none shared memory.
    pub unpooled_bytes: usize,
    /// The bytes that they take.
    pub arena_bytes: usize,
    /// The bytes of the constants that the plan holds.
    pub constant_bytes: usize,
}

impl Plan {
    /// Runs every instruction, and stops at the first that fails. No input has been written by then.
    ///
    /// # Safety
    /// The arena and each input and output must be aligned, distinct, and of the plan's size and
    /// layout. Only inputs that no output replaces may overlap, or be used by others meanwhile.
    pub unsafe fn run(&self, arena: Address, frame: &mut Frame) -> Result<()> {
        if !profile::is_on() {
            // SAFETY: the caller's contract.
            return unsafe { self.interpret(arena, frame, || {}) };
        }
        // The runs are noted afterwards, so that only a reading of the clock comes between two.
        let mut times = Vec::with_capacity(self.instructions.len() + 1);
        times.push(Instant::now());
        // SAFETY: the caller's contract.
        let result = unsafe { self.interpret(arena, frame, || times.push(Instant::now())) };
        for (instruction, span) in self.instructions.iter().zip(times.windows(2)) {
            profile::note(&instruction.work, instruction.phase, [span[0], span[1]]);
        }
        result
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn interpret(
        &self,
        arena: Address,
        frame: &mut Frame,
        mut after_each: impl FnMut(),
    ) -> Result<()> {
        let _flush = FlushSubnormals::begin();
        let Frame { inputs, outputs, operands } = frame;
        let shifted = |base: Address, offset| Address(base.0.wrapping_add(offset));
        for instruction in &self.instructions {
            operands.clear();
            operands.extend(instruction.places.iter().map(|place| match *place {
                Place::Arena(offset) => shifted(arena, offset),
                Place::Input { index, offset } => shifted(inputs[index], offset),
                Place::Output { index, offset } => shifted(outputs[index], offset),
                Place::Constant(address) => address,
            }));
            // SAFETY: lowering checked each operand against its buffer, and the planner keeps live
            // buffers apart.
            unsafe { instruction.kernel.run(operands)? };
            after_each();
        }
        Ok(())
    }

    pub fn stats(&self) -> PlanStats {
        let mut instructions = BTreeMap::new();
        for instruction in &self.instructions {
            *instructions.entry(instruction.work.kind).or_default() += 1;
        }
        PlanStats {
            instructions,
            allocations: self.arena.temporaries,
            buffers: self.arena.regions,
            unpooled_bytes: self.arena.unpooled_bytes,
            arena_bytes: self.arena.bytes,
            constant_bytes: self.constants.iter().map(|array| array.buffer().len()).sum(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arena(offset) => write!(f, "arena+{offset}"),
            Self::Input { index, .. } => write!(f, "input {index}"),
            Self::Output { index, .. } => write!(f, "output {index}"),
            Self::Constant(_) => write!(f, "constant"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last_check = self.instructions.iter().rposition(|instruction| instruction.can_fail);
        for (index, Instruction { kernel, places, work, .. }) in
            self.instructions.iter().enumerate()
        {
            let Work { title, outputs: results, .. } = &**work;
            let (inputs, outputs) = places.split_at(places.len() - 1 - results.len());
            let inputs: Vec<String> = inputs.iter().map(Place::to_string).collect();
            write!(f, "  {index:3} {title}({})", inputs.join(", "))?;
            for (position, (ty, place)) in results.iter().zip(outputs).enumerate() {
                write!(f, "{} {ty} at {place}", if position == 0 { " ->" } else { "," })?;
            }
            let method = kernel.method();
            writeln!(f, "{}{method}", if method.is_empty() { "" } else { "  # " })?;
            if last_check == Some(index) {
                writeln!(f, "      nothing can fail from here on")?;
            }
        }
        Ok(())
    }
}
