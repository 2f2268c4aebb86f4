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

use std::cell::Cell;

use crate::backend::cpu::Target;
use crate::error::Result;
use crate::graph::Graph;
use crate::replay::Plan;

type Pass = fn(&Graph) -> Result<Graph>;

/// A pass that only saves time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fusion {
    /// A bias, an addend or a ReLU inside a product.
    Epilogues,
    /// Sums of products.
    Dots,
    /// Chains of elementwise ops.
    Chains,
    /// Instructions that run together on each slab of a batch.
    Pipelines,
}

thread_local! {
    /// The fusion that a benchmark leaves out, to show what it gains.
    pub(crate) static LEFT_OUT: Cell<Option<Fusion>> = const { Cell::new(None) };
}

/// Returns the graph after the passes, and its plan.
pub(crate) fn compile(graph: Graph) -> Result<(Graph, Plan)> {
    let is_on = |fusion| LEFT_OUT.get() != Some(fusion);
    // Fusion counts uses, so dead nodes go first. It also moves nodes, so the order is settled last.
    let mut graph = schedule::run(&simplify::run(&graph)?)?;
    let fusions: [(Fusion, Pass); 3] = [
        (Fusion::Epilogues, epilogue::run),
        (Fusion::Dots, dots::run),
        (Fusion::Chains, fuse::run),
    ];
    for (_, pass) in fusions.into_iter().filter(|pair| is_on(pair.0)) {
        graph = pass(&graph)?;
    }
    let (graph, target) = (schedule::run(&graph)?, Target::current()?);
    let mut program = lower::run(&graph, &layout::preferences(&graph), target)?;
    if is_on(Fusion::Pipelines) {
        pipeline::run(&mut program, &graph.outputs, target)?;
    }
    in_place::run(&mut program, &graph.outputs);
    let arena = memory::plan(&program);
    Ok((graph, program.into_plan(&arena)))
}
