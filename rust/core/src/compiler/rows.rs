//! Keeps the gradient of a large table as the few rows that are not zero.
//!
//! The gradient of an embedding scatters `n` rows into zeros. Here it becomes `gather(sums, slots)`: `sums`
//! has the `n` rows and one of zeros, and `slots` names one of those for each row of the table. The check of
//! the gradients reads `sums`, Adam reads both, and the caller gets both, so the whole is never written. Each
//! sum has the same terms in the same order, and Adam still updates every row, so no bit changes.

use rustc_hash::FxHashMap;

use crate::backend::cpu::{Ramp, ramps};
use crate::base::{DType, Layout, Result, Scalar, Shape, View};
use crate::ir::{
    AdamByRows, Composite, Gather, Graph, Node, Op, Output, Rewrite, Scatter, ValueId, ValueIds,
};
use crate::memory::Array;

/// A smaller table stays in the cache, where its zeros cost little.
const LEAST_ELEMENTS: usize = 1 << 17;
/// The fewest rows of a table for each that is looked up, and the fewest elements of a row.
const SPARSENESS: usize = 4;
const LEAST_WIDTH: usize = 8;

/// An output that has become `sums`, and the new output that has its `slots`.
#[derive(Clone, Copy)]
pub(crate) struct ByRows {
    pub sums: usize,
    pub slots: usize,
}

/// The column of indices of a node that adds few whole rows to a large table of zeros.
fn looked_up(graph: &Graph, node: &Node) -> Option<ValueId> {
    let (Op::Scatter(Scatter { axis: 0, add: true }), &[zeros, index, _]) =
        (&node.op, &node.inputs[..])
    else {
        return None;
    };
    let (&[rows, width], Scalar::Float(zero)) =
        (graph.ty(zeros).shape(), graph.constant(zeros)?.uniform()?)
    else {
        return None;
    };
    let column =
        graph.producer(index).filter(|it| matches!(it.op, Op::View(View::Expand(_))))?.inputs[0];
    let count = graph.ty(index).shape[0];
    let suits = zero.to_bits() == 0
        && [graph.ty(column).shape(), graph.ty(index).shape()] == [[count, 1], [count, width]]
        && (1..=rows / SPARSENESS).contains(&count)
        && width >= LEAST_WIDTH
        && rows * width >= LEAST_ELEMENTS;
    suits.then_some(column)
}

/// It changes only gradients that nothing else reads whole.
pub(super) fn run(graph: Graph) -> Result<(Graph, Vec<ByRows>)> {
    let found = graph
        .nodes
        .iter()
        .filter_map(|node| looked_up(&graph, node).map(|it| (node.outputs[0], it)));
    let mut columns: FxHashMap<ValueId, ValueId> = found.collect();
    if columns.is_empty() {
        return Ok((graph, Vec::new()));
    }
    let is_row_major = |value: ValueId| {
        graph.inputs.iter().any(|input| input.value == value && input.layout.is_row_major())
    };
    for node in &graph.nodes {
        for (position, input) in node.inputs.iter().enumerate() {
            match node.op {
                Op::CheckFinite(_) => {}
                Op::Composite(Composite::Adam(_))
                    if position == 4 && is_row_major(node.inputs[0]) => {}
                _ => _ = columns.remove(input),
            }
        }
    }
    for output in &graph.outputs {
        if !(output.may_be_rows && output.layout.as_ref().is_some_and(Layout::is_row_major)) {
            columns.remove(&output.value);
        }
    }

    let (mut rewrite, mut parts) = (Rewrite::new(&graph), FxHashMap::default());
    for node in &graph.nodes {
        if let Some(&column) = node.outputs.first().and_then(|output| columns.get(output)) {
            parts.insert(node.outputs[0], summed_rows(&mut rewrite, node, column)?);
            continue;
        }
        let mut inputs = rewrite.get_all(&node.inputs);
        let mut op = node.op.clone();
        for (position, old) in node.inputs.iter().enumerate() {
            let Some(&[sums, slots]) = parts.get(old) else { continue };
            inputs[position] = sums;
            if let Op::Composite(Composite::Adam(adam)) = node.op {
                op = AdamByRows(adam).into();
                inputs.push(slots);
            }
        }
        rewrite.emit_on(&Node { op, ..node.clone() }, inputs)?;
    }
    let (mut new, mut deferred) = (rewrite.finish(), Vec::new());
    for (index, output) in graph.outputs.iter().enumerate() {
        if let Some(parts) = parts.get(&output.value) {
            let [sums, slots] = parts.map(|value| Output {
                value,
                layout: Some(Layout::row_major(new.ty(value).shape())),
                ..output.clone()
            });
            deferred.push(ByRows { sums: index, slots: new.outputs.len() });
            new.outputs[index] = sums;
            new.outputs.push(slots);
        }
    }
    Ok((super::schedule::run(&new)?, deferred))
}

/// Emits a scatter in its new form, and returns `sums` and `slots`.
fn summed_rows(rewrite: &mut Rewrite<'_>, scatter: &Node, column: ValueId) -> Result<[ValueId; 2]> {
    let [zeros, values, column] =
        [scatter.inputs[0], scatter.inputs[2], column].map(|it| rewrite.get(it));
    let graph = &mut rewrite.new;
    let (table, count) = (graph.ty(zeros).clone(), graph.ty(values).shape[0]);
    let (rows, width) = (table.shape[0], table.shape[1]);
    let expand = |rows: usize, width: usize| View::Expand(Shape::from_slice(&[rows, width]));
    let positions = Ramp { origin: Scalar::Int(0), step: Scalar::Int(1), range: 0..count as i64 };
    let constants = [
        Array::scalar(Scalar::Int(count as i64), DType::I64)?.view(&expand(rows, 1))?,
        ramps(&[positions], DType::I64)?.with_layout(Layout::row_major(&[count, 1])),
        Array::scalar(Scalar::Int(0), table.dtype)?.view(&expand(count + 1, width))?,
    ];
    let [unused, positions, zeros] = constants.map(|array| graph.add_constant(&array));
    let mut add = |op: Op, inputs: &[ValueId]| {
        Result::Ok(
            graph.add_node(op, ValueIds::from_slice(inputs), scatter.phase, scatter.device)?[0],
        )
    };
    // A row that is looked up several times has the slot of the last of them.
    let slots = add(Op::Scatter(Scatter { axis: 0, add: false }), &[unused, column, positions])?;
    let own_slots = add(Op::Gather(Gather { axis: 0 }), &[slots, column])?;
    let index = add(Op::View(expand(count, width)), &[own_slots])?;
    let sums = add(scatter.op.clone(), &[zeros, index, values])?;
    let index = add(Op::View(expand(rows, width)), &[slots])?;
    let whole = add(Op::Gather(Gather { axis: 0 }), &[sums, index])?;
    rewrite.bind(&scatter.outputs, &[whole]);
    Ok([sums, slots])
}
