//! Computes cheap elementwise values again in the backward pass, instead of keeping them (rematerialisation).
//!
//! After `y = relu6(centred · scale + shift)`, the backward pass reads `centred`, two masks and `y`. The
//! last three follow from the first in a few instructions, which cost less than to write them to memory
//! and read them back. So only `centred`, their anchor, is kept. The copies join the chain of an elementwise
//! reader, or the pipeline of a convolution.

use rustc_hash::FxHashMap;

use crate::base::{DType, Phase, Result};
use crate::ir::{Graph, Map, Node, Op, Rewrite, ValueId, ValueIds};

/// Smaller values stay in the cache anyway.
const LEAST_ELEMENTS: usize = 1 << 16;
/// The most ops from an anchor to a value, counted as a tree.
const MOST_OPS: usize = 24;

/// How a value of the forward pass follows from one that is kept.
#[derive(Clone, Copy)]
struct Derived {
    anchor: ValueId,
    ops: usize,
}

fn is_cheap(op: &Op) -> bool {
    use Map::*;
    matches!(
        op,
        Op::Map(
            Neg | Abs
                | Relu
                | Not
                | Add
                | Sub
                | Mul
                | Maximum
                | Minimum
                | ClampMin
                | ClampMax
                | And
                | Or
                | Eq
                | Ne
                | Lt
                | Le
                | Where
                | Cast(_)
        )
    )
}

/// With `is_forced`, it takes values of any size.
pub(super) fn run(graph: Graph, is_forced: bool) -> Result<Graph> {
    let least = if is_forced { 1 } else { LEAST_ELEMENTS };
    let is_large = |node: &Node| is_cheap(&node.op) && graph.ty(node.outputs[0]).numel() >= least;
    if !graph.nodes.iter().any(is_large) {
        return Ok(graph);
    }
    let (derived, rewrite) = (derivations(&graph, least), Rewrite::new(&graph));
    let mut this = Recomputing { graph: &graph, derived, rewrite, copies: FxHashMap::default() };
    for node in &graph.nodes {
        let inputs = match node.phase {
            Phase::Backward => {
                node.inputs.iter().map(|&it| this.get(it, node)).collect::<Result<_>>()?
            }
            _ => this.rewrite.get_all(&node.inputs),
        };
        this.rewrite.emit_on(node, inputs)?;
    }
    // A value that only the backward pass read is now dead.
    super::schedule::run(&this.rewrite.finish())
}

/// For each value, how it can be computed again. An anchor follows from itself, by no op.
fn derivations(graph: &Graph, least: usize) -> Vec<Option<Derived>> {
    let [mut is_read, mut is_pinned] = [(); 2].map(|()| vec![false; graph.value_count()]);
    graph.outputs.iter().for_each(|output| is_pinned[output.value.index()] = true);
    for node in graph.nodes.iter().filter(|node| node.phase == Phase::Backward) {
        for input in &node.inputs {
            is_read[input.index()] = true;
            is_pinned[input.index()] |= !matches!(node.op, Op::Map(_) | Op::Conv(_));
        }
    }
    // The backward pass may read a value through a view, which keeps it.
    for node in graph.nodes.iter().rev().filter(|node| matches!(node.op, Op::View(_))) {
        is_pinned[node.inputs[0].index()] |=
            is_read[node.outputs[0].index()] | is_pinned[node.outputs[0].index()];
    }
    let mut derived: Vec<Option<Derived>> = vec![None; graph.value_count()];
    for node in graph.nodes.iter().filter(|node| node.phase == Phase::Forward) {
        for &value in node.outputs.iter().filter(|&&it| graph.ty(it).numel() >= least) {
            let (index, ty) = (value.index(), graph.ty(value));
            let follows = (is_cheap(&node.op) && !is_pinned[index])
                .then(|| from_inputs(graph, node, &derived));
            // A mask is a quarter of the floats that are made of it, as in dropout.
            let is_kept = is_read[index] || is_pinned[index] || ty.dtype == DType::Bool;
            derived[index] =
                follows.flatten().or(is_kept.then_some(Derived { anchor: value, ops: 0 }));
        }
    }
    derived
}

/// A node follows from an anchor if all its inputs do, apart from those that are broadcast widely.
fn from_inputs(graph: &Graph, node: &Node, derived: &[Option<Derived>]) -> Option<Derived> {
    let numel = graph.ty(node.outputs[0]).numel();
    let large = node.inputs.iter().filter(|&&input| graph.ty(input).numel() > numel / 8);
    let mut sources = large.map(|input| derived[input.index()]);
    let first = sources.next()??;
    let ops = sources.try_fold(first.ops + 1, |ops, other| {
        other.filter(|it| it.anchor == first.anchor).map(|it| ops + it.ops)
    })?;
    (ops <= MOST_OPS).then_some(Derived { ops, ..first })
}

struct Recomputing<'a> {
    graph: &'a Graph,
    derived: Vec<Option<Derived>>,
    rewrite: Rewrite<'a>,
    /// By value, and by whether a chain reads the copy. A chain that shared its copies with a
    /// convolution would have to store them.
    copies: FxHashMap<(ValueId, bool), ValueId>,
}

impl Recomputing<'_> {
    /// The new value of an old one, for a reader in the backward pass.
    fn get(&mut self, value: ValueId, reader: &Node) -> Result<ValueId> {
        let key = (value, matches!(reader.op, Op::Map(_)));
        if self.derived[value.index()].is_none_or(|derived| derived.ops == 0) {
            return Ok(self.rewrite.get(value));
        }
        if let Some(&copy) = self.copies.get(&key) {
            return Ok(copy);
        }
        let node = self.graph.producer(value).expect("an op derives it");
        // The condition of a `where` comes last, since a chain joins the two if nothing lies between.
        let mut inputs = node
            .inputs
            .iter()
            .rev()
            .map(|&input| self.get(input, reader))
            .collect::<Result<ValueIds>>()?;
        inputs.reverse();
        let copy =
            self.rewrite.new.add_node(node.op.clone(), inputs, reader.phase, node.device)?[0];
        self.copies.insert(key, copy);
        Ok(copy)
    }
}
