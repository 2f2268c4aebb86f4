//! Constant folding, algebraic identities and common subexpressions.
//!
//! Each rule gives the bits that eager mode gives, for zeros of either sign, subnormals and
//! infinities too. Only the sign and payload of a NaN may differ.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::backend::cpu::eager;
use crate::base::{Device, Phase, Result, Scalar, Shape, Type, View};
use crate::ir::{Flushed, Fold, Graph, Map, Op, Reduce, Rewrite, ValueId, ValueIds};
use crate::memory::Array;

/// The bytes that folding may add to one graph. Past it, constants are computed by each replay.
const FOLD_BUDGET: usize = 64 << 20;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    within(graph, FOLD_BUDGET)
}

/// Simplifies, and folds constants of at most `budget` bytes in all.
pub(crate) fn within(graph: &Graph, budget: usize) -> Result<Graph> {
    let mut rewrite = Rewrite::new(graph);
    let (known, phase, device) = Default::default();
    let mut pass = Simplifier { known, budget, phase, device };
    for node in &graph.nodes {
        (pass.phase, pass.device) = (node.phase, node.device);
        let inputs = rewrite.get_all(&node.inputs);
        let outputs = match &node.op {
            Op::View(view) => smallvec![pass.view(&mut rewrite.new, view, inputs[0])?],
            // The GPU has one kind of arithmetic, and more of it fuses as one.
            &Op::Flushed(Flushed(map)) if node.device == Device::Gpu => {
                let result = graph.ty(node.outputs[0]);
                smallvec![pass.map(&mut rewrite.new, &Op::Map(map), &inputs, result)?]
            }
            op @ (Op::Map(_) | Op::Flushed(_)) => {
                let result = graph.ty(node.outputs[0]);
                smallvec![pass.map(&mut rewrite.new, op, &inputs, result)?]
            }
            op @ Op::Reduce(Reduce { fold: Fold::Sum, .. })
                if negated(&rewrite.new, inputs[0]).is_some() =>
            {
                let positive = negated(&rewrite.new, inputs[0]).expect("it was just found");
                let sum = pass.node(&mut rewrite.new, op.clone(), smallvec![positive])?;
                // Terms that cancel give a positive zero, which a negation would flip.
                let zero = Array::scalar(Scalar::Int(0), graph.ty(node.outputs[0]).dtype)?;
                let operands = smallvec![rewrite.new.add_constant(&zero), sum[0]];
                pass.node(&mut rewrite.new, Op::Map(Map::Sub), operands)?
            }
            op => pass.node(&mut rewrite.new, op.clone(), inputs)?,
        };
        rewrite.bind(&node.outputs, &outputs);
    }
    Ok(rewrite.finish())
}

struct Simplifier {
    known: FxHashMap<(Op, ValueIds, Device), ValueIds>,
    budget: usize,
    /// Those of the node in hand.
    phase: Phase,
    device: Device,
}

fn uniform(graph: &Graph, value: ValueId) -> Option<Scalar> {
    graph.constant(value)?.uniform()
}

/// What a value is the negation of, if it is one.
fn negated(graph: &Graph, value: ValueId) -> Option<ValueId> {
    graph.producer(value).filter(|node| node.op == Op::Map(Map::Neg)).map(|node| node.inputs[0])
}

/// If all inputs but the 0-d ones are reshaped alike: the inputs before that, and the new shape. An
/// op on those can fuse with their producers, as the activation after a `Linear` on a sequence does.
fn before_reshape(graph: &Graph, inputs: &[ValueId]) -> Option<(ValueIds, Shape)> {
    let (mut sources, mut shapes) = (ValueIds::new(), None);
    for &input in inputs {
        if graph.ty(input).shape.is_empty() {
            sources.push(input);
            continue;
        }
        let node =
            graph.producer(input).filter(|node| matches!(node.op, Op::View(View::Reshape(_))))?;
        let pair = (&graph.ty(node.inputs[0]).shape, &graph.ty(input).shape);
        if *shapes.get_or_insert(pair) != pair {
            return None;
        }
        sources.push(node.inputs[0]);
    }
    Some((sources, shapes?.1.clone()))
}

impl Simplifier {
    /// Adds a node, unless the graph has it or it can be computed now.
    fn node(&mut self, graph: &mut Graph, op: Op, inputs: ValueIds) -> Result<ValueIds> {
        let key = (op, inputs, self.device);
        if let Some(outputs) = self.known.get(&key) {
            return Ok(outputs.clone());
        }
        let outputs = match self.fold(graph, &key.0, &key.1)? {
            Some(arrays) => arrays.iter().map(|array| graph.add_constant(array)).collect(),
            None => graph.add_node(key.0.clone(), key.1.clone(), self.phase, self.device)?,
        };
        Ok(self.known.entry(key).or_insert(outputs).clone())
    }

    fn fold(&mut self, graph: &Graph, op: &Op, inputs: &[ValueId]) -> Result<Option<Vec<Array>>> {
        let constants: Option<Vec<&Array>> = inputs.iter().map(|&i| graph.constant(i)).collect();
        let Some(constants) = constants.filter(|_| !op.description().can_fail()) else {
            return Ok(None);
        };
        match op {
            Op::View(view) => return Ok(Some(vec![constants[0].view(view)?])),
            Op::Transfer(_) => return Ok(Some(vec![constants[0].clone()])),
            Op::Draw(_) => return Ok(None),
            _ => {}
        }
        let bytes = op.description().infer(&graph.types(inputs))?.iter().map(Type::bytes).sum();
        let Some(left) = self.budget.checked_sub(bytes) else { return Ok(None) };
        self.budget = left;
        Ok(Some(eager::run(op, &constants)?.into_vec()))
    }

    fn view(&mut self, graph: &mut Graph, view: &View, input: ValueId) -> Result<ValueId> {
        let merged = graph.producer(input).and_then(|node| match &node.op {
            Op::View(first) => Some((first.followed_by(view)?, node.inputs[0])),
            _ => None,
        });
        let (view, input) = merged.unwrap_or_else(|| (view.clone(), input));
        if view.is_identity(graph.ty(input).shape()) {
            return Ok(input);
        }
        Ok(self.node(graph, Op::View(view), smallvec![input])?[0])
    }

    /// Computes on the values before they are broadcast, and broadcasts the result if need be.
    fn map(
        &mut self,
        graph: &mut Graph,
        op: &Op,
        inputs: &[ValueId],
        result: &Type,
    ) -> Result<ValueId> {
        let mut narrow = ValueIds::new();
        for &input in inputs {
            narrow.push(match (graph.producer(input), uniform(graph, input)) {
                (Some(node), _) if matches!(node.op, Op::View(View::Expand(_))) => node.inputs[0],
                (_, Some(number)) => {
                    graph.add_constant(&Array::scalar(number, graph.ty(input).dtype)?)
                }
                _ => input,
            });
        }
        let is = |index: usize, number: f64| {
            uniform(graph, narrow[index]).is_some_and(|found| found.to_f64() == number)
        };
        // A float zero must have this sign: `-0.0 + 0.0` is `0.0`, so only `-0.0` adds nothing.
        let is_zero = |index: usize, zero: f64| match uniform(graph, narrow[index]) {
            Some(Scalar::Float(found)) => found.to_bits() == zero.to_bits(),
            _ => is(index, 0.0),
        };
        let positive = narrow.iter().map(|&input| negated(graph, input)).collect::<Vec<_>>();
        let value = match (op, &positive[..]) {
            (Op::Map(Map::Add), &[_, Some(b)]) => {
                self.node(graph, Op::Map(Map::Sub), smallvec![narrow[0], b])?[0]
            }
            (Op::Map(Map::Add), &[Some(a), _]) => {
                self.node(graph, Op::Map(Map::Sub), smallvec![narrow[1], a])?[0]
            }
            // The sign moves to a factor that is only one number.
            (Op::Map(Map::Mul), &[Some(a), _]) if uniform(graph, narrow[1]).is_some() => {
                let factor = self.node(graph, Op::Map(Map::Neg), smallvec![narrow[1]])?[0];
                self.node(graph, Op::Map(Map::Mul), smallvec![a, factor])?[0]
            }
            // Or it moves past the product, to where one of these rules may take it.
            (Op::Map(Map::Mul), &[Some(a), None]) => {
                let product = self.node(graph, Op::Map(Map::Mul), smallvec![a, narrow[1]])?;
                self.node(graph, Op::Map(Map::Neg), product)?[0]
            }
            (Op::Map(Map::Mul | Map::Div), _) if is(1, 1.0) => narrow[0],
            (Op::Map(Map::Mul), _) if is(0, 1.0) => narrow[1],
            (Op::Map(Map::Sub), _) if is_zero(1, 0.0) => narrow[0],
            (Op::Map(Map::Add), _) if is_zero(1, -0.0) => narrow[0],
            (Op::Map(Map::Add), _) if is_zero(0, -0.0) => narrow[1],
            _ => match before_reshape(graph, &narrow) {
                Some((sources, shape)) => {
                    let value = self.node(graph, op.clone(), sources)?[0];
                    self.view(graph, &View::Reshape(shape), value)?
                }
                None => self.node(graph, op.clone(), narrow)?[0],
            },
        };
        self.view(graph, &View::Expand(result.shape.clone()), value)
    }
}
