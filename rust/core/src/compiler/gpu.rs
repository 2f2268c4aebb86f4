//! Lowers a graph to the passes of a GPU program. Views become layouts and vanish, and a copy
//! appears only where a reshape or an output needs one.

use crate::backend::gpu::{Operand, Program, Routine, synchronize, transfer};
use crate::base::{Device, Layout, Phase, Result};
use crate::ir::{Graph, Op, ValueId};
use crate::memory::{Array, headroom};

struct Lowering<'a> {
    graph: &'a Graph,
    program: Program,
    values: Vec<Option<Operand>>,
    constants: Vec<Array>,
}

/// Returns the routine, and the constants that it takes after the graph's inputs.
pub(super) fn run(graph: &Graph, preferences: &[Option<Layout>]) -> Result<(Routine, Vec<Array>)> {
    let (program, values) = (Program::new()?, vec![None; graph.value_count()]);
    let mut this = Lowering { graph, program, values, constants: Vec::new() };
    for input in &graph.inputs {
        let (dtype, is_resident) = (graph.ty(input.value).dtype, input.device == Device::Gpu);
        this.values[input.value.index()] =
            Some(this.program.input(dtype, &input.layout, is_resident));
    }
    let mut phase = Phase::default();
    for node in &graph.nodes {
        headroom::check()?;
        phase = node.phase;
        let inputs =
            node.inputs.iter().map(|&input| this.locate(input)).collect::<Result<Vec<_>>>()?;
        let outputs = match &node.op {
            Op::View(view) => vec![match inputs[0].view(view) {
                Some(viewed) => viewed,
                None => {
                    let rows = Layout::row_major(&inputs[0].layout.shape);
                    let copy = this.program.copy(&inputs[0], &rows, phase)?;
                    copy.view(view).expect("any view applies to row-major data")
                }
            }],
            op => {
                let preferred = node.outputs.iter().find_map(|it| preferences[it.index()].as_ref());
                this.program.op(op, &inputs, preferred, phase)?
            }
        };
        for (value, output) in node.outputs.iter().zip(outputs) {
            this.values[value.index()] = Some(output);
        }
    }
    for output in &graph.outputs {
        let value = this.locate(output.value)?;
        this.program.deliver(&value, output.layout.as_ref(), phase)?;
    }
    let routine = Routine::new(this.program)?;
    // Its constants and parameters go up only once, so a plan is kept only if they have arrived.
    synchronize()?;
    Ok((routine, this.constants))
}

impl Lowering<'_> {
    fn locate(&mut self, value: ValueId) -> Result<Operand> {
        if let Some(located) = &self.values[value.index()] {
            return Ok(located.clone());
        }
        let array = self.graph.constant(value).expect("only constants are located on first use");
        let array = match Program::is_small(array.layout()) {
            true => array.clone(),
            false => transfer::upload(array)?,
        };
        let operand = self.program.input(array.dtype(), array.layout(), array.is_on_gpu());
        self.constants.push(array);
        Ok(self.values[value.index()].insert(operand).clone())
    }
}
