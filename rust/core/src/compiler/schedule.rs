//! Drops dead nodes, and puts first all that the checks need. What is left runs after the last
//! check, where nothing can fail, so it may write state in place.

use crate::base::Result;
use crate::ir::{Graph, Node, Origin, Rewrite, ValueId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Check,
    Commit,
    Dead,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let urgency_of =
        |node: &Node| if node.op.description().can_fail() { Urgency::Check } else { Urgency::Dead };
    let mut urgencies: Vec<Urgency> = graph.nodes.iter().map(urgency_of).collect();
    let need = |urgencies: &mut [Urgency], value: ValueId, urgency: Urgency| {
        if let &Origin::Node(node) = graph.origin(value) {
            urgencies[node] = urgencies[node].min(urgency);
        }
    };
    for output in &graph.outputs {
        need(&mut urgencies, output.value, Urgency::Commit);
    }
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let urgency = urgencies[index];
        node.inputs.iter().for_each(|&input| need(&mut urgencies, input, urgency));
    }
    let mut rewrite = Rewrite::new(graph);
    for urgency in [Urgency::Check, Urgency::Commit] {
        for (node, _) in graph.nodes.iter().zip(&urgencies).filter(|pair| *pair.1 == urgency) {
            rewrite.emit(node)?;
        }
    }
    Ok(rewrite.finish())
}
