//! The CPU's back end: kernels, pipelines, updates in place, and the arena.

mod in_place;
mod lower;
mod memory;
pub(crate) mod pipeline;
mod program;

use super::{Fusion, fuse_all, is_on, layout};
use crate::backend::cpu::Target;
use crate::base::Result;
use crate::ir::Graph;
use crate::memory::headroom;
use crate::plan::Plan;

pub(super) fn compile(graph: Graph) -> Result<(Graph, Plan)> {
    let (graph, target) = (fuse_all(graph)?, Target::current()?);
    let mut program = lower::run(&graph, &layout::preferences(&graph), target)?;
    if is_on(Fusion::Pipelines) {
        pipeline::run(&mut program, &graph.outputs, target)?;
    }
    in_place::run(&mut program, &graph.outputs);
    let arena = memory::plan(&program);
    headroom::check()?;
    Ok((graph, program.into_plan(&arena)))
}
