//! Fusion in eager mode. A few ops on large values are noted in a graph, a sketch, which gets the
//! passes of a compiled function and runs at once. Their intermediate values then stay in the cache.
//!
//! The operands are constants of the sketch, and nothing is kept of it: making one costs tens of
//! microseconds, far less than one pass over a value that is worth it.

use smallvec::{SmallVec, smallvec};

use super::{dots, fuse, schedule, simplify};
use crate::backend::cpu::eager;
use crate::error::Result;
use crate::graph::{Graph, Node, Output, ValueId, recorder};
use crate::ops::{Concat, Fold, Gradients, Op, Reduce, Span, View};
use crate::tensor::{Array, Data, Device, Value};

/// The bytes of constants that may be folded: enough for numbers, and for no operand.
const FOLD_BUDGET: usize = 1024;
/// About the elements of a chain's result that are made and summed at a time. Measured on `nansum`.
const SLAB: usize = 1 << 17;

/// Returns the values that `body` gives, off the tape. No trace may be open, and no operand be on
/// the GPU.
pub(crate) fn run(body: impl FnOnce() -> Result<Gradients>) -> Result<Gradients> {
    let (graph, mut results) = sketch(body)?;
    let outputs: Vec<ValueId> = graph.outputs.iter().map(|output| output.value).collect();
    let arrays = evaluate(&graph, &graph.nodes, &outputs)?;
    for (result, array) in results.iter_mut().flatten().zip(arrays) {
        *result = Value::on(Data::Concrete(array), result.device);
    }
    Ok(results)
}

/// A value that one more op will give, or whose numbers are the one input.
pub(crate) struct LastStep {
    pub op: Option<Op>,
    pub inputs: Vec<Array>,
    pub device: Option<Device>,
}

impl LastStep {
    pub fn finish(mut self) -> Result<Value> {
        let array = match &self.op {
            Some(op) => run_on(op, &self.inputs)?.remove(0),
            None => self.inputs.remove(0),
        };
        Ok(Value::on(Data::Concrete(array), self.device))
    }
}

/// As [`run`] for one value, but it stops before an elementwise op that gives that value, so that
/// the caller can say where the result goes.
pub(crate) fn run_to_last_step(body: impl FnOnce() -> Result<Value>) -> Result<LastStep> {
    let (graph, results) = sketch(|| Ok(smallvec![Some(body()?)]))?;
    let (result, device) = ([graph.outputs[0].value], results[0].as_ref().and_then(Value::device));
    let (op, nodes, wanted) = match graph.nodes.split_last() {
        Some((last, others)) if is_chain(&last.op) && last.outputs[..] == result => {
            (Some(last.op.clone()), others, &last.inputs[..])
        }
        _ => (None, &graph.nodes[..], &result[..]),
    };
    Ok(LastStep { op, inputs: evaluate(&graph, nodes, wanted)?, device })
}

/// The optimised graph of `body`, whose outputs are the values that it gave.
fn sketch(body: impl FnOnce() -> Result<Gradients>) -> Result<(Graph, Gradients)> {
    let sketch = recorder::Sketch::begin()?;
    let results = body()?;
    let ids = results.iter().flatten().map(recorder::id_of).collect::<Result<Vec<_>>>()?;
    let mut graph = sketch.finish();
    graph.outputs = ids
        .into_iter()
        .map(|value| Output { value, layout: None, replaces: None, device: None })
        .collect();
    let graph = schedule::run(&simplify::within(&graph, FOLD_BUDGET)?)?;
    Ok((fuse::run(&dots::run(&graph)?)?, results))
}

/// Runs the first nodes of a graph that has no inputs, and frees each value after its last use.
/// What is `wanted` is outputs of the graph, or inputs of the next node.
fn evaluate(graph: &Graph, nodes: &[Node], wanted: &[ValueId]) -> Result<Vec<Array>> {
    let mut uses = graph.use_counts();
    let mut arrays: Vec<Option<Array>> =
        graph.value_ids().map(|value| graph.constant(value).cloned()).collect();
    let mut take = |arrays: &mut [Option<Array>], value: ValueId| {
        let (left, array) = (&mut uses[value.index()], &mut arrays[value.index()]);
        *left -= 1;
        if *left == 0 { array.take() } else { array.clone() }.expect("its node has run")
    };
    let mut nodes = nodes.iter().peekable();
    while let Some(mut node) = nodes.next() {
        let inputs: Vec<Array> = node.inputs.iter().map(|&it| take(&mut arrays, it)).collect();
        let outputs = match (&node.op, nodes.next_if(|next| is_sum_of_chain(graph, next, node))) {
            (Op::View(view), _) => smallvec![inputs[0].view(view)?],
            (chain, Some(sum)) => {
                let shape = graph.ty(node.outputs[0]).shape();
                node = sum;
                sum_in_slabs(chain, &inputs, shape, &sum.op)?
            }
            (op, None) => run_on(op, &inputs)?,
        };
        for (value, array) in node.outputs.iter().zip(outputs) {
            arrays[value.index()] = Some(array);
        }
    }
    Ok(wanted.iter().map(|&value| take(&mut arrays, value)).collect())
}

fn is_chain(op: &Op) -> bool {
    matches!(op, Op::Map(_) | Op::Flushed(_) | Op::Fused(_))
}

fn run_on(op: &Op, inputs: &[Array]) -> Result<SmallVec<[Array; 1]>> {
    eager::run(op, &inputs.iter().collect::<Vec<_>>())
}

/// Whether `chain` is elementwise, and its one large result is for nothing but `sum`, whose own
/// is far smaller.
fn is_sum_of_chain(graph: &Graph, sum: &Node, chain: &Node) -> bool {
    is_chain(&chain.op)
        && matches!(sum.op, Op::Reduce(Reduce { fold: Fold::Sum, .. }))
        && chain.outputs == sum.inputs
        && graph.ty(sum.inputs[0]).numel() >= (2 * SLAB).max(4 * graph.ty(sum.outputs[0]).numel())
        && graph.use_counts()[sum.inputs[0].index()] == 1
}

/// Sums a chain's result, of `shape`, slab by slab, so that it is never in memory as a whole.
fn sum_in_slabs(
    chain: &Op,
    inputs: &[Array],
    shape: &[usize],
    sum: &Op,
) -> Result<SmallVec<[Array; 1]>> {
    let inputs: Vec<Array> =
        inputs.iter().map(|input| input.with_layout(input.layout().expand(shape))).collect();
    let model = inputs.iter().find(|input| !input.layout().is_broadcast()).unwrap_or(&inputs[0]);
    let is_summed = |axis| matches!(sum, Op::Reduce(sum) if sum.covers(axis));
    let kept: usize = (0..shape.len()).filter(|&i| !is_summed(i)).map(|i| shape[i]).product();
    // Along a summed axis, every slab would give a whole result.
    let suits = |&axis: &usize| shape[axis] > 1 && (!is_summed(axis) || kept <= SLAB / 8);
    let axis = model.layout().order().into_iter().find(suits).unwrap_or(0);
    let height = SLAB.div_ceil(shape.iter().product::<usize>() / shape[axis]);
    let mut sums = Vec::new();
    for start in (0..shape[axis]).step_by(height) {
        let slab = View::along(shape, axis, Span::run(start, height.min(shape[axis] - start)));
        let slabs = inputs.iter().map(|input| input.view(&slab)).collect::<Result<Vec<_>>>()?;
        sums.extend(run_on(sum, &run_on(chain, &slabs)?)?);
    }
    let joined = run_on(&Op::Concat(Concat { axis }), &sums)?;
    if is_summed(axis) { run_on(sum, &joined) } else { Ok(joined) }
}
