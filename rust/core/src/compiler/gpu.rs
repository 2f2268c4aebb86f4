//! The GPU's back end. Its kernels read any layout, so it asks for no copies.

use rustc_hash::FxHashMap;

use super::lower::{self, BackEnd, Lowering};
use crate::backend::Located;
use crate::backend::gpu::{CommandList, Routine, synchronize, transfer};
use crate::base::{DType, Device, Layout, Phase, Result, View};
use crate::ir::{Graph, Input, Node, Op, ValueId};
use crate::memory::Array;

struct Gpu {
    commands: CommandList,
    constants: Vec<Array>,
    /// As [`chained_products`].
    chained: FxHashMap<ValueId, bool>,
}

/// The products that an elementwise op of their own size is the first to read, as they are or reshaped.
/// With each comes whether anything else reads it.
fn chained_products(graph: &Graph) -> FxHashMap<ValueId, bool> {
    let (mut products, mut first_reads) = (FxHashMap::default(), FxHashMap::default());
    let mut chained = FxHashMap::default();
    let mut read = |product: Option<&ValueId>, suits: bool| {
        if let Some(&product) = product {
            let is_first = !first_reads.contains_key(&product);
            if *first_reads.entry(product).or_insert(suits) {
                chained.insert(product, !is_first);
            }
        }
    };
    for node in &graph.nodes {
        if let (Op::View(View::Reshape(_)), Some(&product)) =
            (&node.op, node.inputs.first().and_then(|it| products.get(it)))
        {
            products.insert(node.outputs[0], product);
            continue;
        }
        let is_chain = node.op.elementwise().is_some() || matches!(node.op, Op::Fused(_));
        for input in &node.inputs {
            read(
                products.get(input),
                is_chain && graph.ty(*input).shape == graph.ty(node.outputs[0]).shape,
            );
        }
        if let Op::Matmul(_) = node.op {
            products.insert(node.outputs[0], node.outputs[0]);
        }
    }
    graph.outputs.iter().for_each(|output| read(products.get(&output.value), false));
    chained
}

/// Returns the routine, and the constants that it takes after the graph's inputs.
pub(super) fn compile(graph: &Graph) -> Result<(Routine, Vec<Array>)> {
    let (commands, chained) = (CommandList::new()?, chained_products(graph));
    let Gpu { commands, constants, .. } =
        lower::run(graph, Gpu { commands, constants: Vec::new(), chained })?;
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
        let Gpu { commands, chained, .. } = &mut lowering.back_end;
        if let &Op::Matmul(op) = &node.op
            && let Some(&is_kept) = chained.get(&node.outputs[0])
        {
            let result = lowering.graph.ty(node.outputs[0]);
            return Ok(vec![commands.defer(op, inputs, result, is_kept, node.phase)]);
        }
        commands.op(&node.op, &inputs, preferred, node.phase)
    }

    fn fills_temporary(&self, value: &Located) -> bool {
        self.commands.fills_temporary(value)
    }

    fn deliver(&mut self, value: Located) {
        self.commands.deliver(value);
    }
}
