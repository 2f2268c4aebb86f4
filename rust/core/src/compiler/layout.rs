//! Finds the layout in which each value's users would like it, so that its producer can write that
//! layout and no copy is needed. A gradient thus takes its weight's layout, and whatever feeds a
//! convolution is channels-last.

use crate::base::{Layout, View};
use crate::ir::{Graph, Op, Origin, Role};

/// The axes of more than one element.
fn extended(shape: &[usize]) -> usize {
    shape.iter().filter(|&&extent| extent > 1).count()
}

/// A dense layout or none, for each value. Where users disagree, the last one wins.
pub(super) fn preferences(graph: &Graph) -> Vec<Option<Layout>> {
    let mut wanted: Vec<Option<Layout>> = vec![None; graph.value_count()];
    for output in graph.outputs.iter().filter(|output| output.layout.is_some()) {
        wanted[output.value.index()].clone_from(&output.layout);
    }
    for node in graph.nodes.iter().rev() {
        let result = node.outputs.iter().find_map(|output| wanted[output.index()].clone());
        for (position, &input) in node.inputs.iter().enumerate() {
            let shape = graph.ty(input).shape();
            let wish = match (&node.op, &result) {
                (Op::View(View::Permute(axes)), Some(result)) => {
                    Some(result.permute(&View::inverse(axes)))
                }
                (Op::View(View::Reshape(_)), Some(result)) => result.reshape(shape),
                // Joining axes that lie in another order would take a copy.
                (Op::View(View::Reshape(joined)), None) if extended(joined) < extended(shape) => {
                    Some(Layout::row_major(shape))
                }
                (Op::Update(_) | Op::Concat(_), Some(result)) => {
                    Some(Layout::ordered(shape, result.order().into_iter()))
                }
                (Op::Map(_) | Op::Flushed(_) | Op::Fused(_), _) => result.clone(),
                (Op::Conv(conv), _) => {
                    let role = conv.result.factors().get(position).copied().unwrap_or(conv.result);
                    (role != Role::Weight).then(|| conv.shape.layout(role))
                }
                (Op::MaxPool(pool), _) => Some(pool.shape.layout(Role::Input)),
                (Op::Adam(_), _) => match graph.origin(node.inputs[0]) {
                    &Origin::Input(parameter) => Some(graph.inputs[parameter].layout.clone()),
                    _ => result.clone(),
                },
                _ => None,
            };
            if wanted[input.index()].is_none() {
                wanted[input.index()] = wish.filter(|wish| &wish.shape[..] == shape);
            }
        }
    }
    wanted
}
