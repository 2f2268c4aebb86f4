//! Running what was compiled: a plan computes, and an executable ties it to tensors and commits.

mod executable;
mod pipeline;
mod plan;
mod print;
mod publish;
mod stages;

pub(crate) use executable::Code;
pub use executable::{Executable, Results, Workspace};
pub(crate) use pipeline::{Advance, Locals, Pipeline};
pub(crate) use plan::{Action, ArenaUsage, Delivery, Instruction, Place, Plan};
pub(crate) use stages::{Body, Stage, Stages};
