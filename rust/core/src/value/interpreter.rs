//! Replaying a graph as [`Value`]s. Eager, that computes it; under a trace, it copies the graph into
//! the open one; and in both cases the tape sees each op, so the results can be differentiated.

use smallvec::SmallVec;

use super::recorder::{self, Keeps, Recording};
use super::{Value, Values};
use crate::base::{Device, Result, ensure};
use crate::ir::{Graph, Node, Op, Output, ValueId};

/// The outputs of `graph` for these inputs. Each node runs on its own device, and in its own phase.
pub(crate) fn interpret(graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
    let types = graph.inputs.iter().map(|input| graph.ty(input.value).clone());
    ensure!(types.eq(inputs.iter().map(Value::ty)), Value, "the inputs do not fit the graph");
    let mut environment =
        Environment { graph, values: vec![None; graph.value_count()], uses: graph.use_counts() };
    for (input, value) in graph.inputs.iter().zip(inputs) {
        environment.values[input.value.index()] = Some(value.clone());
    }
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|&input| environment.take(input));
        let inputs = inputs.collect::<Result<SmallVec<[Value; 4]>>>()?;
        for (output, value) in node.outputs.iter().zip(node.phase.scope(|| run(node, &inputs))?) {
            environment.values[output.index()] = Some(value);
        }
    }
    graph.outputs.iter().map(|output| environment.take(output.value)).collect()
}

/// The graph with the same inputs and outputs, and only the composites that it `keeps`.
pub(crate) fn decompose(graph: Graph, keeps: Keeps) -> Result<Graph> {
    if graph.composites().all(|(composite, device)| keeps(composite, device)) {
        return Ok(graph);
    }
    let recording = Recording::begin(keeps)?;
    let inputs = graph.inputs.iter().map(|input| {
        recorder::add_input(
            graph.ty(input.value).dtype,
            input.layout.clone(),
            only_gpu(input.device),
        )
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let results = super::autodiff::with_grad(false, || interpret(&graph, &inputs))?;
    let output = |(old, value)| Ok(Output { value: recorder::id_of(value)?, ..Output::clone(old) });
    let outputs = graph.outputs.iter().zip(&results).map(output).collect::<Result<_>>()?;
    let mut decomposed = recording.finish();
    decomposed.outputs = outputs;
    Ok(decomposed)
}

/// A graph does not tell a value on the CPU from one with no device, which goes with any other.
pub(crate) fn only_gpu(device: Device) -> Option<Device> {
    (device == Device::Gpu).then_some(device)
}

pub(crate) fn run(node: &Node, inputs: &[Value]) -> Result<Values> {
    match &node.op {
        Op::View(view) => Ok([inputs[0].view(view)?].into()),
        op => {
            op.clone().apply_on(only_gpu(node.device), &inputs.iter().collect::<SmallVec<[_; 4]>>())
        }
    }
}

struct Environment<'a> {
    graph: &'a Graph,
    values: Vec<Option<Value>>,
    /// The reads of each value that are still to come.
    uses: Vec<u32>,
}

impl Environment<'_> {
    /// Reads a value, and frees it if that is its last read.
    fn take(&mut self, id: ValueId) -> Result<Value> {
        let slot = &mut self.values[id.index()];
        if let (None, Some(array)) = (&slot, self.graph.constant(id)) {
            // A trace must get one constant, however often it is read.
            let constant = Value::from(array.clone());
            *slot = Some(if recorder::is_tracing() {
                recorder::stand_in(&constant)?
            } else {
                constant
            });
        }
        self.uses[id.index()] -= 1;
        let value = if self.uses[id.index()] == 0 { slot.take() } else { slot.clone() };
        Ok(value.expect("its node has run"))
    }
}
