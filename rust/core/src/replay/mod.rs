//! Running what was compiled: a plan computes, and an executable ties it to tensors and commits.

mod executable;
mod plan;

pub use executable::{Executable, Results, Workspace};
pub use plan::PlanStats;
pub(crate) use plan::{ArenaUsage, Delivery, Instruction, Place, Plan};
