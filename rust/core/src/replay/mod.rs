//! Running what was compiled: a plan computes, and an executable ties it to tensors and commits.

mod executable;
mod pipeline;
mod plan;
mod print;

pub use executable::{Executable, Results, Workspace};
pub(crate) use pipeline::{Advance, Locals, Pipeline};
pub use plan::PlanStats;
pub(crate) use plan::{Action, ArenaUsage, Delivery, Instruction, Place, Plan};
