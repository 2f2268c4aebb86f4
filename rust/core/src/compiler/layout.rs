//! Finds the layout in which each value's users would like it, so that its producer can write that
//! layout and no copy is needed. A gradient thus takes its weight's layout, and whatever feeds a
//! convolution is channels-last.

use crate::base::Layout;
use crate::ir::{Graph, Origin, Preference};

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
            let wish = match node.op.description().input_layout(position, shape, result.as_ref()) {
                Preference::Any => None,
                Preference::Exactly(layout) => Some(layout),
                Preference::LikeResult => result.clone(),
                Preference::LikeState => match graph.origin(node.inputs[0]) {
                    &Origin::Input(state) => Some(graph.inputs[state].layout.clone()),
                    _ => result.clone(),
                },
            };
            if wanted[input.index()].is_none() {
                wanted[input.index()] = wish.filter(|wish| &wish.shape[..] == shape);
            }
        }
    }
    wanted
}
