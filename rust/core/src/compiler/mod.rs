//! From a graph to a plan: the passes, then lowering to kernels, then memory.

mod dots;
pub(crate) mod eager;
mod epilogue;
mod fuse;
mod in_place;
mod layout;
mod lower;
mod lower_gpu;
mod memory;
pub(crate) mod pipeline;
mod program;
mod schedule;
pub(crate) mod simplify;
mod stages;

use std::cell::Cell;

use crate::backend::cpu::Target;
use crate::error::Result;
use crate::graph::Graph;
use crate::headroom;
use crate::replay::{Code, Plan};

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
    compile_cpu(graph).map(|(graph, plan)| (graph, Code::Cpu(plan)))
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

fn compile_cpu(graph: Graph) -> Result<(Graph, Plan)> {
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
