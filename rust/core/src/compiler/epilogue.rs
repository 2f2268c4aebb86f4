//! Moves a bias, an addend and a ReLU or its gradient into the matmul or convolution whose result
//! they take, which saves a pass over that result for each.

use crate::base::Result;
use crate::ir::{Activation, Epilogue, Graph, Map, Node, Op, Origin, Rewrite, Role};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    // A product moves down to the place of each node that it absorbs, where all inputs are ready.
    let mut nodes: Vec<Option<Node>> = graph.nodes.iter().cloned().map(Some).collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        let Op::Map(map) = node.op else { continue };
        for (position, &input) in node.inputs.iter().enumerate() {
            if let &Origin::Node(source) = graph.origin(input)
                && uses[input.index()] == 1
                && graph.ty(input) == graph.ty(node.outputs[0])
                && let Some(fused) =
                    nodes[source].as_ref().and_then(|p| absorb(graph, p, map, node, position))
            {
                (nodes[source], nodes[index]) = (None, Some(fused));
                break;
            }
        }
    }
    let mut rewrite = Rewrite::new(graph);
    nodes.iter().flatten().try_for_each(|node| rewrite.emit(node))?;
    Ok(rewrite.finish())
}

/// `product` with `user` in its epilogue, where `user` has the product as its input at `position`.
fn absorb(graph: &Graph, product: &Node, map: Map, user: &Node, position: usize) -> Option<Node> {
    let result = graph.ty(user.outputs[0]);
    let mut op = product.op.clone();
    let (epilogue, channel) = match &mut op {
        Op::Matmul(matmul) => (&mut matmul.epilogue, result.shape.len() - 1),
        Op::Conv(conv) if conv.result != Role::Weight => (&mut conv.epilogue, 1),
        _ => return None,
    };
    let other = user.inputs.get(position ^ 1).copied();
    // A constant that repeats one number would have to be laid out in full.
    let is_full =
        other.is_some_and(|other| graph.ty(other) == result && graph.constant(other).is_none());
    match map {
        _ if epilogue.activation != Activation::None => return None,
        Map::Add
            if *epilogue == Epilogue::default()
                && Epilogue::is_bias(graph.ty(other?), result, channel) =>
        {
            epilogue.bias = true;
        }
        Map::Add if !epilogue.addend && is_full => epilogue.addend = true,
        Map::Relu => epilogue.activation = Activation::Relu,
        Map::Gate if position == 0 && is_full => epilogue.activation = Activation::ReluBackward,
        _ => return None,
    }
    let inputs = product.inputs.iter().copied().chain(other).collect();
    Some(Node { op, inputs, outputs: user.outputs.clone(), ..*product })
}
