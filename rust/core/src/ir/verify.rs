//! The verifier, which builds with debug assertions run after every pass.

use super::{Graph, Origin};

impl Graph {
    /// Panics unless this graph is well formed and has the interface of `source`.
    pub(super) fn verify_against(&self, source: &Self) {
        for (index, node) in self.nodes.iter().enumerate() {
            for &input in &node.inputs {
                let is_late = matches!(self.origin(input), &Origin::Node(at) if at >= index);
                assert!(!is_late, "node {index} reads {input:?} before it is computed");
            }
            for &output in &node.outputs {
                let is_own = matches!(self.origin(output), &Origin::Node(at) if at == index);
                assert!(is_own, "{output:?} is computed twice");
            }
            let inferred = node.op.description().infer(&self.types(&node.inputs));
            assert_eq!(inferred.as_deref(), Ok(&self.types(&node.outputs)[..]), "node {index}");
        }
        assert_eq!(self.inputs.len(), source.inputs.len());
        assert_eq!(self.outputs.len(), source.outputs.len());
        for (new, old) in self.outputs.iter().zip(&source.outputs) {
            assert_eq!(self.ty(new.value), source.ty(old.value), "a pass changed an output's type");
        }
        let can_fail =
            |graph: &Self| graph.nodes.iter().any(|node| node.op.description().can_fail());
        assert_eq!(can_fail(self), can_fail(source), "a pass lost a check");
    }
}
