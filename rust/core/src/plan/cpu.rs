//! A plan, and its interpreter: a list of kernels with the places of their operands.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::{Kept, Locals, Pipeline, Wave};
use crate::backend::cpu::{Address, Kernel, thread_count, threads};
use crate::backend::profile::{self, Work};
use crate::base::{DType, Layout, Phase, PlanStats, Result};
use crate::memory::{Array, Buffer, headroom};

/// Where an operand is, with offsets in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Arena(usize),
    Input { index: usize, offset: usize },
    Output { index: usize, offset: usize },
    Constant(Address),
}

pub(crate) enum Action {
    Kernel(Box<dyn Kernel>),
    Pipeline(Box<Pipeline>),
}

impl Action {
    /// As [`Kernel::may_overwrite`].
    pub fn may_overwrite(&self, input: usize, output: usize) -> bool {
        match self {
            Self::Kernel(kernel) => kernel.may_overwrite(input, output),
            Self::Pipeline(pipeline) => pipeline.reusable_inputs[output].contains(&input),
        }
    }
}

pub(crate) struct Instruction {
    pub action: Action,
    /// The inputs, the outputs and the scratch.
    pub places: Vec<Place>,
    pub can_fail: bool,
    pub work: Arc<Work>,
    pub phase: Phase,
}

impl Instruction {
    /// About the bytes that it holds.
    fn bytes(&self) -> usize {
        PlanStats::INSTRUCTION_BYTES
            + match &self.action {
                Action::Kernel(kernel) => kernel.table_bytes(),
                Action::Pipeline(pipeline) => {
                    pipeline.bodies.iter().flatten().map(Self::bytes).sum()
                }
            }
    }

    /// The instructions of a pipeline, or else this one.
    fn parts(&self) -> &[Self] {
        match &self.action {
            Action::Kernel(_) => std::slice::from_ref(self),
            Action::Pipeline(pipeline) => &pipeline.bodies[0],
        }
    }
}

/// How an output is handed over.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub dtype: DType,
    pub layout: Layout,
    pub bytes: usize,
    /// It is written over the input that it replaces, and needs no buffer.
    pub in_place: bool,
}

impl Delivery {
    /// In a buffer of its own.
    pub fn new(dtype: DType, layout: Layout) -> Self {
        Self { dtype, bytes: layout.numel() * dtype.size(), layout, in_place: false }
    }

    /// The output that `buffer` holds.
    pub fn array(&self, buffer: Arc<Buffer>) -> Array {
        Array::new(buffer, self.dtype, self.layout.clone())
    }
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
    pub waves: Vec<Wave>,
    pub outputs: Vec<Delivery>,
    /// The inputs that follow those of the graph.
    pub kept: Vec<Kept>,
    /// Keeps the memory of each [`Place::Constant`] alive.
    pub constants: Vec<Array>,
    pub arena: ArenaUsage,
    /// The most bytes that a thread needs in any pipeline, and the most tasks of any.
    pub local_bytes: usize,
    pub local_threads: usize,
}

/// The memory of one replay. Its vectors keep their capacity from one replay to the next.
#[derive(Default)]
pub(crate) struct Frame {
    pub inputs: Vec<Address>,
    pub outputs: Vec<Address>,
    operands: Vec<Address>,
}

impl Plan {
    /// Runs on host arrays, in memory from the pool. The plan must write no input, and keep none
    /// packed. The inputs must have the types and layouts of its graph's.
    pub(super) fn run_on(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let threads = thread_count()?.min(self.local_threads);
        let arena = Buffer::unfilled(self.arena.bytes + threads * self.local_bytes)?;
        let allocate = |output: &Delivery| Array::unfilled(output.dtype, output.layout.clone());
        let outputs = self.outputs.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let [inputs, starts] =
            [inputs, &outputs].map(|arrays| arrays.iter().map(|it| Address(it.start())).collect());
        let mut frame = Frame { inputs, outputs: starts, operands: Vec::new() };
        // SAFETY: the inputs fit the plan and are only read, and all else is new.
        unsafe { self.run(&arena, threads, &mut frame)? };
        Ok(outputs)
    }

    /// Runs every instruction, and stops at the first that fails. No input has been written by then.
    ///
    /// # Safety
    /// `memory` must be ours, and hold the arena and the locals of so many threads. Each input and
    /// output must be aligned, distinct, and of the plan's size and layout. Only inputs that no
    /// output replaces may overlap, or be used by others meanwhile.
    pub unsafe fn run(&self, memory: &Buffer, threads: usize, frame: &mut Frame) -> Result<()> {
        headroom::check()?;
        let arena = Address(memory.start());
        let start = Address(arena.0.wrapping_add(self.arena.bytes));
        let locals = Locals { start, threads, bytes: self.local_bytes };
        let Frame { inputs, outputs, operands } = frame;
        let shifted = |base: Address, offset| Address(base.0.wrapping_add(offset));
        let is_profiled = profile::is_on();
        let address = |place: &Place| match *place {
            Place::Arena(offset) => shifted(arena, offset),
            Place::Input { index, offset } => shifted(inputs[index], offset),
            Place::Output { index, offset } => shifted(outputs[index], offset),
            Place::Constant(address) => address,
        };
        let (mut waves, mut next) = (if is_profiled { &[] } else { &self.waves[..] }, 0);
        while let Some(instruction) = self.instructions.get(next) {
            if let Some(wave) = waves.first().filter(|wave| wave.first == next) {
                // SAFETY: as below.
                next += unsafe { self.run_wave(wave, &address)? };
                waves = &waves[1..];
                continue;
            }
            next += 1;
            operands.clear();
            operands.extend(instruction.places.iter().map(address));
            // SAFETY: lowering checked each operand against its buffer, and the planner keeps live
            // buffers apart.
            unsafe {
                match &instruction.action {
                    Action::Kernel(kernel) if is_profiled => {
                        let start = Instant::now();
                        kernel.run(operands)?;
                        profile::note(
                            &instruction.work,
                            instruction.phase,
                            [start, Instant::now()],
                        );
                    }
                    Action::Kernel(kernel) => kernel.run(operands)?,
                    Action::Pipeline(pipeline) if is_profiled => {
                        pipeline.run_profiled(operands, locals)
                    }
                    Action::Pipeline(pipeline) => pipeline.run(operands, locals),
                }
            }
        }
        Ok(())
    }

    /// Returns the count of its instructions.
    ///
    /// # Safety
    /// `address` must give the memory that [`Plan::run`] was given.
    unsafe fn run_wave(
        &self,
        wave: &Wave,
        address: &(impl Fn(&Place) -> Address + Sync),
    ) -> Result<usize> {
        let run = |index: usize| {
            let Instruction { action: Action::Kernel(kernel), places, .. } =
                &self.instructions[index]
            else {
                unreachable!("a wave has only kernels")
            };
            let mut operands = [Address::NULL; Pipeline::MAX_OPERANDS];
            operands.iter_mut().zip(places).for_each(|(operand, place)| *operand = address(place));
            // SAFETY: the caller's contract, and no member touches what another writes.
            unsafe { kernel.run(&operands[..places.len()]) }.expect("no member of a wave can fail");
        };
        let threads = thread_count()?;
        let (alone, together) = wave.split(threads);
        alone.iter().for_each(|member| run(member.index));
        // Each thread starts on a run of neighbouring tasks, so the longest members are dealt out in turn.
        let each = together.len().div_ceil(threads);
        let lanes = threads.min(together.len());
        threads::run_on(threads, lanes * each, &|task| {
            together.get(task % each * lanes + task / each).inspect(|member| run(member.index));
        });
        Ok(alone.len() + together.len())
    }

    pub fn stats(&self) -> PlanStats {
        let mut instructions = BTreeMap::new();
        for instruction in self.instructions.iter().flat_map(Instruction::parts) {
            *instructions.entry(instruction.work.kind).or_default() += 1;
        }
        PlanStats {
            instructions,
            allocations: self.arena.temporaries,
            buffers: self.arena.regions,
            unpooled_bytes: self.arena.unpooled_bytes,
            arena_bytes: self.arena.bytes + self.local_bytes,
            constant_bytes: self.constants.iter().map(|array| array.buffer().len()).sum(),
            code_bytes: self.instructions.iter().map(Instruction::bytes).sum(),
        }
    }
}
