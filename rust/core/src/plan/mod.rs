//! What was compiled, and the interpreter that replays it.

mod cpu;
mod kept;
mod pipeline;
mod print;
mod stages;
mod wave;

use std::sync::Mutex;

pub(crate) use cpu::{Action, ArenaUsage, Delivery, Frame, Instruction, Place, Plan};
pub(crate) use kept::{Kept, PackedCopies, PackedCopy};
pub(crate) use pipeline::{Advance, Locals, Pipeline};
pub(crate) use stages::{Body, Stage, Stages};
pub(crate) use wave::{Member, Wave};

use crate::backend::gpu;
use crate::base::{PlanStats, Result, lock};
use crate::ir::Graph;
use crate::memory::Array;

/// What computes a graph.
pub(crate) enum Code {
    Cpu(Plan),
    Staged(Stages),
}

impl Code {
    /// Runs code that writes no input and keeps none packed, in memory from the pool. The inputs must
    /// have the types, layouts and devices of the graph's.
    pub fn run_on(&self, inputs: Vec<Array>, gpu: &Mutex<gpu::Memory>) -> Result<Vec<Array>> {
        let stages = match self {
            Self::Cpu(plan) => return plan.run_on(&inputs),
            Self::Staged(stages) => stages,
        };
        let mut buffers = vec![None; stages.outputs.len()];
        stages.run(inputs, &mut buffers, &mut lock(gpu))?;
        let outputs = stages.outputs.iter().zip(buffers.into_iter().flatten());
        Ok(outputs.map(|(output, buffer)| output.array(buffer)).collect())
    }

    /// The graph after the passes, which this was compiled from, and the plan.
    pub fn explain(&self, graph: &Graph) -> String {
        match self {
            Self::Cpu(plan) => format!("graph\n{graph}plan\n{plan}"),
            Self::Staged(stages) => stages.to_string(),
        }
    }

    pub fn stats(&self) -> PlanStats {
        match self {
            Self::Cpu(plan) => plan.stats(),
            Self::Staged(stages) => stages.stats(),
        }
    }

    pub fn outputs(&self) -> &[Delivery] {
        match self {
            Self::Cpu(plan) => &plan.outputs,
            Self::Staged(stages) => &stages.outputs,
        }
    }
}
