//! Optimising a throwaway graph and running it at once, for the fusion of eager ops. Its operands
//! are its constants, and its intermediate values stay in the cache.

use smallvec::{SmallVec, smallvec};

use super::{dots, fuse, schedule, simplify};
use crate::backend::cpu::eager;
use crate::base::{Result, Span, View};
use crate::ir::{Concat, Fold, Graph, Node, Op, Reduce, ValueId};
use crate::memory::Array;

/// The bytes of constants that may be folded: enough for numbers, and for no operand.
const FOLD_BUDGET: usize = 1024;
/// About the elements of a chain's result that are made and summed at a time. Measured on `nansum`.
const SLAB: usize = 1 << 17;

/// The graph after the passes that pay for one run.
pub(crate) fn optimize(graph: &Graph) -> Result<Graph> {
    let graph = schedule::run(&simplify::within(graph, FOLD_BUDGET)?)?;
    fuse::run(&dots::run(&graph)?)
}

/// Runs the first nodes of a graph that has no inputs, and frees each value after its last use.
/// What is `wanted` is outputs of the graph, or inputs of the next node.
pub(crate) fn evaluate(graph: &Graph, nodes: &[Node], wanted: &[ValueId]) -> Result<Vec<Array>> {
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

pub(crate) fn is_chain(op: &Op) -> bool {
    matches!(op, Op::Map(_) | Op::Flushed(_) | Op::Fused(_))
}

pub(crate) fn run_on(op: &Op, inputs: &[Array]) -> Result<SmallVec<[Array; 1]>> {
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
