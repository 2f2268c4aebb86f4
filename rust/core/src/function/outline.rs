//! A traced function as plain data, from which other formats are written.

use crate::base::{Error, Type, View};
use crate::compiler::simplify;
use crate::ir::{ConvShape, Graph, Op, Reduce, Targets, Update, ValueId};
use crate::memory::Array;
use crate::tensor::Tensor;
use crate::tensor::stand_in::{Argument, Owner, Source};
use crate::value::recorder;

/// What is known of a value before the nodes run.
pub enum Given {
    /// The argument at this position.
    Argument(usize),
    /// The whole storage of a tensor from outside.
    Captured(Tensor),
    /// Numbers that broadcast to the value's shape.
    Constant(Array),
}

/// An op's name and attributes, and its inputs and outputs as places in [`Outline::values`].
pub type OutlineNode = (&'static str, Vec<i64>, Vec<usize>, Vec<usize>);

/// The simplified graph of a function, before fusion. Dead nodes are still in it.
pub struct Outline {
    /// The type of each value, and its source unless a node computes it.
    pub values: Vec<(Type, Option<Given>)>,
    /// In an order in which they can run.
    pub nodes: Vec<OutlineNode>,
    /// The value of each result.
    pub results: Vec<usize>,
    /// The captured values that the function writes into.
    pub written: Vec<usize>,
}

/// Traces `function` as [`compile`](super::compile) does, and describes it instead of compiling it.
pub fn outline<E: From<Error>>(
    arguments: &[Argument<'_>],
    mut function: impl FnMut(&[Tensor]) -> std::result::Result<Vec<Tensor>, E>,
) -> std::result::Result<Outline, E> {
    let (graph, interface) = recorder::exporting(|| super::trace(arguments, &mut function, &[]))?;
    // A folded constant would hide how it depends on the shapes of the arguments.
    let graph = simplify::within(&graph, 0)?;
    let mut values = constants(&graph);
    for (source, input) in interface.guards.sources.iter().zip(&graph.inputs) {
        if let &Source::Passed(Owner::Argument(index)) = source {
            values[input.value.index()].1 = Some(Given::Argument(index));
        }
    }
    let mut written = Vec::new();
    for captured in &interface.captured {
        let (value, storage) = (graph.inputs[captured.input].value.index(), &captured.storage);
        values[value].1 = Some(Given::Captured(Tensor::on_all_of(storage.clone())));
        written.extend(captured.output.map(|_| value));
    }
    let places = |values: &[ValueId]| values.iter().map(|value| value.index()).collect();
    let nodes = graph.nodes.iter().map(|node| {
        let name = node.op.primitive().name();
        (name, attributes(&node.op), places(&node.inputs), places(&node.outputs))
    });
    let results = interface.results.iter().map(|result| graph.outputs[result.0].value.index());
    Ok(Outline { values, nodes: nodes.collect(), results: results.collect(), written })
}

/// Every value's type, and the numbers of the constants without their repeats.
fn constants(graph: &Graph) -> Vec<(Type, Option<Given>)> {
    let constant = |value| graph.constant(value).map(|array| Given::Constant(array.distinct()));
    graph.value_ids().map(|value| (graph.ty(value).clone(), constant(value))).collect()
}

/// The settings that an op's name and types do not show. A float is given by its bits.
fn attributes(op: &Op) -> Vec<i64> {
    let windows = |shape: &ConvShape| {
        let axes = shape.axes.iter().flat_map(|it| [it.taps, it.stride, it.padding, it.dilation]);
        axes.chain([shape.groups]).collect()
    };
    let axes = |op: Reduce| (0..u32::BITS as usize).filter(move |&axis| op.covers(axis));
    let float_and_axes = |bits: u64, over: Reduce| {
        [bits as i64].into_iter().chain(axes(over).map(|axis| axis as i64)).collect()
    };
    let sizes: Vec<usize> = match op {
        Op::View(View::Permute(axes)) => axes.to_vec(),
        Op::View(View::Slice(spans)) | Op::Update(Update { region: View::Slice(spans) }) => {
            spans.iter().flat_map(|span| [span.start, span.step]).collect()
        }
        Op::Concat(op) => vec![op.axis],
        Op::Gather(op) => vec![op.axis],
        Op::Scatter(op) => vec![op.axis],
        Op::Softmax(op) => vec![op.axis],
        Op::Scan(op) => vec![op.axis, op.reverse.into()],
        Op::Argsort(op) => vec![op.axis, op.descending.into(), op.first],
        Op::SearchSorted(op) => vec![op.right.into()],
        Op::Reduce(op) => axes(*op).collect(),
        Op::Norm(op) => return float_and_axes(op.order.p().to_bits(), op.over),
        Op::Variance(op) => return float_and_axes(op.correction, op.over),
        Op::Distances(op) => return vec![op.order.p().to_bits() as i64],
        Op::DistancesBackward(op) => return vec![op.order.p().to_bits() as i64],
        Op::Conv(op) => windows(&op.shape),
        Op::MaxPool(op) => windows(&op.shape),
        Op::CheckIndex(op) => vec![op.extent, op.wraps.into()],
        Op::CountLabels(op) => return vec![op.ignore],
        Op::CrossEntropy(op) => match op.targets {
            Targets::Labels { ignore } => return vec![ignore],
            Targets::Probabilities => Vec::new(),
        },
        _ => Vec::new(),
    };
    sizes.into_iter().map(|size| size as i64).collect()
}
