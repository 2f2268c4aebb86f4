//! Building one graph from another.

use super::{Graph, Input, Node, Output, ValueId, ValueIds, flagged};
use crate::base::Result;

/// Builds a graph from another, with the same inputs and outputs. Each pass is one of these.
pub(crate) struct Rewrite<'a> {
    old: &'a Graph,
    pub new: Graph,
    mapping: Vec<Option<ValueId>>,
}

impl<'a> Rewrite<'a> {
    pub fn new(old: &'a Graph) -> Self {
        Self::with_inputs(old, &old.inputs)
    }

    /// For a part of `old`, whose inputs may be any of its values.
    pub fn with_inputs(old: &'a Graph, inputs: &[Input]) -> Self {
        let mut this = Self { old, new: Graph::default(), mapping: vec![None; old.value_count()] };
        for input in inputs {
            let value =
                this.new.add_input(old.ty(input.value).dtype, input.layout.clone(), input.device);
            this.new.inputs.last_mut().expect("it was just added").is_steady = input.is_steady;
            this.bind(&[input.value], &[value]);
        }
        this
    }

    pub fn bind(&mut self, old: &[ValueId], new: &[ValueId]) {
        for (old, &new) in old.iter().zip(new) {
            self.mapping[old.index()] = Some(new);
        }
    }

    /// The new value of an old one, which is a constant or has been bound.
    pub fn get(&mut self, old: ValueId) -> ValueId {
        *self.mapping[old.index()].get_or_insert_with(|| {
            self.new.add_constant(self.old.constant(old).expect("a value is used before its node"))
        })
    }

    pub fn get_all(&mut self, old: &[ValueId]) -> ValueIds {
        old.iter().map(|&value| self.get(value)).collect()
    }

    /// Adds a node whose inputs and outputs are given as old values.
    pub fn emit(&mut self, node: &Node) -> Result<()> {
        let inputs = self.get_all(&node.inputs);
        self.emit_on(node, inputs)
    }

    /// As [`Rewrite::emit`], with new values in place of its inputs.
    pub fn emit_on(&mut self, node: &Node, inputs: ValueIds) -> Result<()> {
        let outputs = self.new.add_node(node.op.clone(), inputs, node.phase, node.device)?;
        self.bind(&node.outputs, &outputs);
        Ok(())
    }

    /// Adds the nodes of the old graph that are `needed`.
    pub fn emit_needed(&mut self, needed: &[bool]) -> Result<()> {
        flagged(&self.old.nodes, needed).try_for_each(|node| self.emit(node))
    }

    /// Adds outputs that are given as old values.
    pub fn add_outputs<'b>(&mut self, outputs: impl IntoIterator<Item = &'b Output>) {
        for output in outputs {
            let value = self.get(output.value);
            self.new.outputs.push(Output { value, ..output.clone() });
        }
    }

    pub fn finish(mut self) -> Graph {
        self.add_outputs(&self.old.outputs);
        if cfg!(debug_assertions) {
            self.new.verify_against(self.old);
        }
        self.new
    }
}
