//! What was compiled, and the interpreter that replays it.

mod cpu;
mod kept;
mod pipeline;
mod print;
mod stages;
mod wave;

pub(crate) use cpu::{Action, ArenaUsage, Delivery, Frame, Instruction, Place, Plan};
pub(crate) use kept::{Kept, PackedCopies, PackedCopy};
pub(crate) use pipeline::{Advance, Locals, Pipeline};
pub(crate) use stages::{Body, Stage, Stages};
pub(crate) use wave::{Member, Wave};

/// What computes a graph.
pub(crate) enum Code {
    Cpu(Plan),
    Staged(Stages),
}

impl Code {
    pub fn outputs(&self) -> &[Delivery] {
        match self {
            Self::Cpu(plan) => &plan.outputs,
            Self::Staged(stages) => &stages.outputs,
        }
    }
}
