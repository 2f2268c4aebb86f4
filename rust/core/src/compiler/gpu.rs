//! The GPU's back end. Its kernels read any layout, so it asks for no copies.

use super::lower::{self, BackEnd, Lowering};
use crate::backend::Located;
use crate::backend::gpu::{CommandList, Routine, synchronize, transfer};
use crate::base::{DType, Device, Layout, Phase, Result};
use crate::ir::{Graph, Input, Node};
use crate::memory::Array;

struct Gpu {
    commands: CommandList,
    constants: Vec<Array>,
}

/// Returns the routine, and the constants that it takes after the graph's inputs.
pub(super) fn compile(graph: &Graph) -> Result<(Routine, Vec<Array>)> {
    let Gpu { commands, constants } =
        lower::run(graph, Gpu { commands: CommandList::new()?, constants: Vec::new() })?;
    let routine = Routine::new(commands)?;
    // Its constants and parameters go up only once, so a plan is kept only if they have arrived.
    synchronize()?;
    Ok((routine, constants))
}

impl BackEnd for Gpu {
    fn input(&mut self, dtype: DType, input: &Input) -> Located {
        self.commands.input(dtype, &input.layout, input.device == Device::Gpu)
    }

    fn constant(&mut self, array: &Array) -> Result<Located> {
        let is_small = CommandList::is_small(array.layout());
        let array = if is_small { array.clone() } else { transfer::upload(array)? };
        let located = self.commands.input(array.dtype(), array.layout(), array.is_on_gpu());
        self.constants.push(array);
        Ok(located)
    }

    fn copy(&mut self, from: &Located, layout: &Layout, phase: Phase) -> Result<Located> {
        self.commands.copy(from, layout, phase)
    }

    fn node(
        lowering: &mut Lowering<'_, Self>,
        node: &Node,
        inputs: Vec<Located>,
        preferred: Option<&Layout>,
    ) -> Result<Vec<Located>> {
        lowering.back_end.commands.op(&node.op, &inputs, preferred, node.phase)
    }

    fn fills_temporary(&self, value: &Located) -> bool {
        self.commands.fills_temporary(value)
    }

    fn deliver(&mut self, value: Located) {
        self.commands.deliver(value);
    }
}
