//! From a graph to a plan: the passes, then lowering to kernels, then memory.

mod epilogue;
mod fuse;
mod in_place;
mod layout;
mod lower;
mod memory;
mod schedule;
mod simplify;

use crate::backend::cpu::Target;
use crate::error::Result;
use crate::graph::Graph;
use crate::replay::Plan;

/// Returns the graph after the passes, and its plan.
pub(crate) fn compile(mut graph: Graph) -> Result<(Graph, Plan)> {
    // Fusion counts uses, so dead nodes go first. It also moves nodes, so the order is settled last.
    for pass in [simplify::run, schedule::run, epilogue::run, fuse::run, schedule::run] {
        graph = pass(&graph)?;
    }
    let mut program = lower::run(&graph, &layout::preferences(&graph), Target::current()?)?;
    in_place::run(&mut program, &graph.outputs);
    let arena = memory::plan(&program);
    Ok((graph, program.into_plan(&arena)))
}
