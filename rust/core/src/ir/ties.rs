//! Following one axis, such as the batch, through a graph by the axis roles of its ops.

use smallvec::SmallVec;

use super::{Graph, Site, ValueId};

impl Graph {
    /// For each value, where it has the positions that `start` has along `axis`. Only ops tie axes
    /// together, forwards and backwards, and never extents that happen to be equal. An axis of one
    /// element cannot be told from one that broadcasts, so nothing is tied to it.
    pub fn tied_axes(&self, start: ValueId, axis: usize) -> Vec<SmallVec<[Site; 1]>> {
        let extent = self.ty(start).shape[axis];
        let mut found = vec![SmallVec::<[Site; 1]>::new(); self.value_count()];
        let mut neighbours = vec![SmallVec::<[usize; 4]>::new(); self.value_count()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.inputs
                .iter()
                .chain(&node.outputs)
                .for_each(|it| neighbours[it.index()].push(index));
        }
        let mut dimensions = vec![None; self.nodes.len()];
        let mut pending = Vec::from_iter((extent > 1).then_some((start, Site { axis, stride: 1 })));
        while let Some((value, site)) = pending.pop() {
            // Equal constants are one value, however unrelated their uses are.
            if self.constant(value).is_some() || found[value.index()].contains(&site) {
                continue;
            }
            found[value.index()].push(site);
            for &index in &neighbours[value.index()] {
                let node = &self.nodes[index];
                let declare = || {
                    node.op
                        .description()
                        .axis_roles(&self.types(&node.inputs), &self.types(&node.outputs))
                };
                for dimension in dimensions[index].get_or_insert_with(declare).iter() {
                    let inputs = node.inputs.iter().zip(&dimension.inputs);
                    let operands = inputs.chain(node.outputs.iter().zip(&dimension.outputs));
                    let operands =
                        operands.filter_map(|(&operand, site)| Some((operand, (*site)?)));
                    // The stride of the positions within the dimension, if they lie in it.
                    let within = operands.clone().find_map(|(operand, own)| {
                        let stride = site.stride / own.stride;
                        ((operand, own.axis) == (value, site.axis)
                            && site.stride.is_multiple_of(own.stride)
                            && dimension.extent.is_multiple_of(stride * extent))
                        .then_some(stride)
                    });
                    if let Some(stride) = within {
                        let tied = |own: Site| Site { stride: own.stride * stride, ..own };
                        pending.extend(operands.map(|(operand, own)| (operand, tied(own))));
                    }
                }
            }
        }
        found
    }
}
