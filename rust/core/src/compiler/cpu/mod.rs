//! The CPU's back end: kernels, pipelines, conversions to bfloat16, updates in place, and the arena.

mod conversions;
mod in_place;
mod lower;
mod memory;
mod pipeline;
mod program;
mod waves;

use self::lower::Cpu;
use super::{CompileOptions, Fusion, fuse_all};
use crate::backend::cpu::Target;
use crate::base::Result;
use crate::ir::Graph;
use crate::memory::headroom;
use crate::plan::Plan;

pub(super) fn compile(graph: Graph, options: CompileOptions) -> Result<(Graph, Plan)> {
    let (graph, target) = (fuse_all(graph, options)?, Target::current()?);
    let mut program =
        super::lower::run(&graph, Cpu { target, program: Default::default() })?.program;
    if options.has(Fusion::Pipelines) {
        pipeline::run(&mut program, &graph.outputs, target, options.forced_slabs)?;
    }
    conversions::run(&mut program, target);
    in_place::run(&mut program, &graph.outputs);
    let arena = memory::plan(&program);
    headroom::check()?;
    let waves = waves::find(&program, &arena);
    Ok((graph, Plan { waves, ..program.into_plan(&arena) }))
}
