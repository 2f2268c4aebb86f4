//! Drops dead nodes, and puts first all that the checks need. What is left runs after the last
//! check, where nothing can fail, so it may write state in place.

use crate::base::Result;
use crate::ir::{Graph, Node, Origin, Rewrite, ValueId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Check,
    Commit,
    Dead,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let phase_of =
        |node: &Node| if node.op.primitive().can_fail() { Phase::Check } else { Phase::Dead };
    let mut phases: Vec<Phase> = graph.nodes.iter().map(phase_of).collect();
    let need = |phases: &mut [Phase], value: ValueId, phase: Phase| {
        if let &Origin::Node(node) = graph.origin(value) {
            phases[node] = phases[node].min(phase);
        }
    };
    for output in &graph.outputs {
        need(&mut phases, output.value, Phase::Commit);
    }
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let phase = phases[index];
        node.inputs.iter().for_each(|&input| need(&mut phases, input, phase));
    }
    let mut rewrite = Rewrite::new(graph);
    for phase in [Phase::Check, Phase::Commit] {
        for (node, _) in graph.nodes.iter().zip(&phases).filter(|pair| *pair.1 == phase) {
            rewrite.emit(node)?;
        }
    }
    Ok(rewrite.finish())
}
