//! From a graph to a plan: the passes, then lowering to kernels, then memory.

mod cpu;
mod dots;
pub(crate) mod eager;
mod epilogue;
mod fuse;
mod gpu;
mod layout;
mod lower;
mod recompute;
mod rows;
mod schedule;
pub(crate) mod simplify;
pub(crate) mod split;
mod stages;

pub(crate) use self::rows::ByRows;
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

/// What benchmarks and tests change of a compilation.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CompileOptions {
    /// A fusion to leave out, which shows what it gains.
    pub left_out: Option<Fusion>,
    /// The slabs and tasks that every pipeline gets, whatever it costs.
    pub forced_slabs: Option<[usize; 2]>,
    /// The backward pass computes values again, however small.
    pub forces_recomputing: bool,
}

impl CompileOptions {
    fn has(self, fusion: Fusion) -> bool {
        self.left_out != Some(fusion)
    }
}

/// Returns the graph after the passes that apply to all of it, what runs it, and the outputs that have
/// become rows. Each composite in it must have a kernel on its device.
pub(crate) fn compile(graph: Graph, options: CompileOptions) -> Result<(Graph, Code, Vec<ByRows>)> {
    // Fusion counts uses, so dead nodes go first.
    let graph = schedule::run(&simplify::run(&graph)?)?;
    if graph.uses_gpu() {
        return stages::run(&graph, options)
            .map(|stages| (graph, Code::Staged(stages), Vec::new()));
    }
    let (graph, by_rows) = rows::run(graph)?;
    cpu::compile(graph, options).map(|(graph, plan)| (graph, Code::Cpu(plan), by_rows))
}

/// Fusion moves nodes, so their order is settled afterwards.
fn fuse_all(mut graph: Graph, options: CompileOptions) -> Result<Graph> {
    let fusions: [(Fusion, Pass); 3] = [
        (Fusion::Epilogues, epilogue::run),
        (Fusion::Dots, dots::run),
        (Fusion::Chains, fuse::run),
    ];
    for (fusion, pass) in fusions.into_iter().filter(|pair| options.has(pair.0)) {
        // On a GPU each copy for a convolution would be one more dispatch.
        if fusion == Fusion::Chains && !graph.uses_gpu() {
            graph = recompute::run(graph, options.forces_recomputing)?;
        }
        graph = pass(&graph)?;
    }
    schedule::run(&graph)
}
