//! From a graph to a plan: the passes, then lowering to kernels, then memory.

mod dots;
mod epilogue;
mod fuse;
mod in_place;
mod layout;
mod lower;
mod memory;
pub(crate) mod pipeline;
mod program;
mod schedule;
mod simplify;

use crate::backend::cpu::Target;
use crate::error::Result;
use crate::graph::Graph;
use crate::replay::Plan;

/// Returns the graph after the passes, and its plan.
pub(crate) fn compile(mut graph: Graph) -> Result<(Graph, Plan)> {
    // Fusion counts uses, so dead nodes go first. It also moves nodes, so the order is settled last.
    for pass in [simplify::run, schedule::run, epilogue::run, dots::run, fuse::run, schedule::run] {
        graph = pass(&graph)?;
    }
    let target = Target::current()?;
    let mut program = lower::run(&graph, &layout::preferences(&graph), target)?;
    pipeline::run(&mut program, &graph.outputs, target)?;
    in_place::run(&mut program, &graph.outputs);
    let arena = memory::plan(&program);
    Ok((graph, program.into_plan(&arena)))
}
