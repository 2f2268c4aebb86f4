//! From a graph to a plan: the passes, then lowering to kernels, then memory.

pub(crate) mod cpu;
mod dots;
pub(crate) mod eager;
mod epilogue;
mod fuse;
mod gpu;
mod layout;
mod schedule;
pub(crate) mod simplify;
mod stages;

use std::cell::Cell;

use crate::base::Result;
use crate::ir::Graph;
use crate::plan::Code;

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

fn is_on(fusion: Fusion) -> bool {
    LEFT_OUT.get() != Some(fusion)
}

/// Returns the graph after the passes that apply to all of it, and what runs it.
pub(crate) fn compile(graph: Graph) -> Result<(Graph, Code)> {
    // Fusion counts uses, so dead nodes go first.
    let graph = schedule::run(&simplify::run(&graph)?)?;
    if graph.uses_gpu() {
        return stages::run(&graph).map(|stages| (graph, Code::Staged(stages)));
    }
    cpu::compile(graph).map(|(graph, plan)| (graph, Code::Cpu(plan)))
}

/// Fusion moves nodes, so their order is settled afterwards.
fn fuse_all(mut graph: Graph) -> Result<Graph> {
    let fusions: [(Fusion, Pass); 3] = [
        (Fusion::Epilogues, epilogue::run),
        (Fusion::Dots, dots::run),
        (Fusion::Chains, fuse::run),
    ];
    for (_, pass) in fusions.into_iter().filter(|pair| is_on(pair.0)) {
        graph = pass(&graph)?;
    }
    schedule::run(&graph)
}
