//! A traced function as plain data, from which other formats are written.

use crate::base::{Error, Type};
use crate::compiler::simplify;
use crate::ir::{Composite, Graph, Node, ValueId};
use crate::memory::Array;
use crate::tensor::Tensor;
use crate::tensor::stand_in::{Argument, Owner, Source, Trace};
use crate::value::DescribedOp;
use crate::value::interpreter::decompose;

/// What is known of a value before the nodes run.
pub enum Given {
    /// The argument at this position.
    Argument(usize),
    /// The whole storage of a tensor from outside.
    Captured(Tensor),
    /// Numbers that broadcast to the value's shape.
    Constant(Array),
}

/// An op, and its inputs and outputs as places in [`Outline::values`].
pub type OutlineNode = (DescribedOp, Vec<usize>, Vec<usize>);

/// The simplified graph of a function, in primitives and before fusion. Dead nodes are still in it.
pub struct Outline {
    /// The type of each value, and its source unless a node computes it.
    pub values: Vec<(Type, Option<Given>)>,
    /// In an order in which they can run.
    pub nodes: Vec<OutlineNode>,
    /// The value of each result.
    pub results: Vec<usize>,
    /// The captured values that the function writes into.
    pub written: Vec<usize>,
    /// For each argument, the axes of arguments and of captured values that are tied to its first
    /// axis, and as long. Each is the place of a value, and an axis.
    pub ties: Vec<Vec<[usize; 2]>>,
}

/// Traces `function` as [`compile`](super::compile) does, and describes it instead of compiling it.
pub fn outline<E: From<Error>>(
    arguments: &[Argument<'_>],
    mut function: impl FnMut(&[Tensor]) -> std::result::Result<Vec<Tensor>, E>,
) -> std::result::Result<Outline, E> {
    let mut forward = |given: &[Tensor]| {
        Trace::forgo_backward()?;
        function(given)
    };
    let (graph, interface) = super::trace(arguments, &mut forward, &[])?;
    let ties = ties(&graph, &interface.guards.sources, arguments.len());
    let graph = decompose(graph, |composite, _| matches!(composite, Composite::Random(_)))?;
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
    let node =
        |node: &Node| (DescribedOp(node.op.clone()), places(&node.inputs), places(&node.outputs));
    let nodes = graph.nodes.iter().map(node);
    let results = interface.results.iter().map(|result| graph.outputs[result.0].value.index());
    Ok(Outline { values, nodes: nodes.collect(), results: results.collect(), written, ties })
}

/// Every value's type, and the numbers of the constants without their repeats.
fn constants(graph: &Graph) -> Vec<(Type, Option<Given>)> {
    let constant = |value| graph.constant(value).map(|array| Given::Constant(array.distinct()));
    graph.value_ids().map(|value| (graph.ty(value).clone(), constant(value))).collect()
}

/// [`Outline::ties`]. A pass puts the inputs first, so the place of each is its position.
fn ties(graph: &Graph, sources: &[Source], argument_count: usize) -> Vec<Vec<[usize; 2]>> {
    let mut ties = vec![Vec::new(); argument_count];
    for (source, input) in sources.iter().zip(&graph.inputs) {
        let (&Source::Passed(Owner::Argument(index)), Some(&extent)) =
            (source, input.layout.shape.first())
        else {
            continue;
        };
        let Some(ties) = ties.get_mut(index) else { continue };
        let found = graph.tied_axes(input.value, 0);
        for (place, other) in graph.inputs.iter().enumerate() {
            let axes = found[other.value.index()].iter().map(|site| site.axis);
            ties.extend(
                axes.filter(|&axis| other.layout.shape[axis] == extent).map(|axis| [place, axis]),
            );
        }
    }
    ties
}
