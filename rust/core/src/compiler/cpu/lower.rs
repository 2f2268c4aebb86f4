//! Chooses a kernel for each node. Views become layouts and vanish, and a copy appears wherever a
//! kernel or an output needs a layout that a value does not have.

use rustc_hash::FxHashMap;

use super::program::{Home, Located, Program};
use crate::backend::Operand;
use crate::backend::cpu::{Request, Target, select};
use crate::base::{Layout, Phase, Result};
use crate::ir::{Graph, Node, Op, Output, ValueId, Windows};
use crate::memory::headroom;

struct Lowering<'a> {
    graph: &'a Graph,
    target: Target,
    program: Program,
    values: Vec<Option<Located>>,
    /// The copies made so far, by buffer, old layout and new layout.
    copies: FxHashMap<(usize, Layout, Layout), Located>,
    /// That of the node in hand.
    phase: Phase,
}

pub(super) fn run(
    graph: &Graph,
    preferences: &[Option<Layout>],
    target: Target,
) -> Result<Program> {
    let values = vec![None; graph.value_count()];
    let (program, copies, phase) = Default::default();
    let mut lowering = Lowering { graph, target, program, values, copies, phase };
    for (index, input) in graph.inputs.iter().enumerate() {
        let operand = Operand { dtype: graph.ty(input.value).dtype, layout: input.layout.clone() };
        lowering.values[input.value.index()] =
            Some(lowering.program.allocate(Home::Input(index), &operand));
    }
    for node in &graph.nodes {
        headroom::check()?;
        let preferred = node.outputs.iter().find_map(|output| preferences[output.index()].clone());
        lowering.node(node, preferred)?;
    }
    graph.outputs.iter().for_each(|output| lowering.deliver(output));
    Ok(lowering.program)
}

impl Lowering<'_> {
    fn locate(&mut self, value: ValueId) -> Located {
        if let Some(located) = &self.values[value.index()] {
            return located.clone();
        }
        let array = self.graph.constant(value).expect("only constants are located on first use");
        let buffer = self.program.add_buffer(Home::Constant(array.clone()), array.buffer().len());
        let located = Located { buffer, dtype: array.dtype(), layout: array.layout().clone() };
        self.values[value.index()].insert(located).clone()
    }

    fn copy(&mut self, from: &Located, layout: &Layout) -> Located {
        self.program.push_copy(from, layout, self.target, self.phase)
    }

    fn arranged(&mut self, from: &Located, layout: &Layout) -> Located {
        let key = (from.buffer, from.layout.clone(), layout.clone());
        if let Some(known) = self.copies.get(&key) {
            return known.clone();
        }
        let copy = self.copy(from, layout);
        self.copies.entry(key).or_insert(copy).clone()
    }

    fn node(&mut self, node: &Node, preferred: Option<Layout>) -> Result<()> {
        self.phase = node.phase;
        let mut inputs: Vec<Located> =
            node.inputs.iter().map(|&input| self.locate(input)).collect();
        if let Op::View(view) = &node.op {
            let mut input = inputs.swap_remove(0);
            if view.apply(&input.layout).is_none() {
                input = self.arranged(&input, &Layout::row_major(&input.layout.shape));
            }
            input.layout = view.apply(&input.layout).expect("any view applies to row-major data");
            self.values[node.outputs[0].index()] = Some(input);
            return Ok(());
        }
        // A pipeline could not cut a temporary that is read through overlapping windows.
        if let Op::Windows(windows @ Windows { transposed: false, .. }) = &node.op
            && !matches!(self.program.buffers[inputs[0].buffer].home, Home::Arena)
        {
            let layout = windows.apply(&inputs[0].layout);
            self.values[node.outputs[0].index()] =
                Some(Located { layout, ..inputs.swap_remove(0) });
            return Ok(());
        }
        let operands = inputs.iter().map(Located::operand).collect();
        let mut request = Request::new(self.target, operands, &self.graph.types(&node.outputs));
        request.preferred =
            preferred.filter(|layout| layout.shape == request.outputs[0].layout.shape);
        let kernel = select(&node.op, &mut request)?;
        for (input, settled) in inputs.iter_mut().zip(&request.inputs) {
            if input.operand() != *settled {
                *input = self.arranged(input, &settled.layout);
            }
        }
        let outputs: Vec<Located> = request
            .outputs
            .iter()
            .map(|output| self.program.allocate(Home::Arena, output))
            .collect();
        for (value, output) in node.outputs.iter().zip(&outputs) {
            self.values[value.index()] = Some(output.clone());
        }
        self.program.push(Some(node.op.clone()), kernel, [inputs, outputs], node.phase);
        Ok(())
    }

    /// Moves an output out of the arena: its producer writes it there directly, or a copy does.
    fn deliver(&mut self, output: &Output) {
        let mut value = self.locate(output.value);
        let layout = output.layout.clone().unwrap_or_else(|| value.layout.compact());
        let slot = &self.program.buffers[value.buffer];
        let fills = slot.bytes == layout.numel() * value.dtype.size() && value.layout.offset == 0;
        if !(matches!(slot.home, Home::Arena) && fills && value.layout.same_strides(&layout)) {
            value = self.copy(&value, &layout);
        }
        self.program.buffers[value.buffer].home = Home::Output(self.program.outputs.len());
        self.program.outputs.push(Located { layout, ..value });
    }
}
