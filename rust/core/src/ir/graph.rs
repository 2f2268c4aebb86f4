//! The SSA graph: shapes and ops, with no numbers but constants.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Composite, Op};
use crate::base::{DType, Device, Layout, Phase, Result, Scalar, Type};
use crate::memory::{Array, headroom};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(pub(super) u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) type ValueIds = SmallVec<[ValueId; 4]>;

#[derive(Clone)]
pub(crate) enum Origin {
    Input(usize),
    Constant(Array),
    Node(usize),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: ValueIds,
    pub outputs: ValueIds,
    pub phase: Phase,
    /// Where it runs. An input that lies elsewhere is brought there.
    pub device: Device,
}

/// A value that each replay is given.
#[derive(Clone)]
pub(crate) struct Input {
    pub value: ValueId,
    /// Dense.
    pub layout: Layout,
    pub device: Device,
    /// The caller knows when it has been written, and no call writes it, as with a weight in inference.
    pub is_steady: bool,
}

/// A value that each replay hands over, in a dense buffer of its own.
#[derive(Clone, PartialEq)]
pub(crate) struct Output {
    pub value: ValueId,
    /// The layout that it must have, if it matters.
    pub layout: Option<Layout>,
    /// The input that it succeeds, whose memory it may take once nothing can fail.
    pub replaces: Option<usize>,
    /// It is a gradient that the caller can also take as some of its rows.
    pub may_be_rows: bool,
    pub device: Option<Device>,
}

/// Nodes are in an order in which they can run.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<Input>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    values: Vec<(Type, Origin)>,
    /// The constants that repeat one number, by type and bits, so that equal ones are one value.
    uniforms: FxHashMap<(Type, u64), ValueId>,
}

impl Graph {
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn value_ids(&self) -> impl Iterator<Item = ValueId> {
        (0..self.values.len() as u32).map(ValueId)
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        &self.values[value.index()].0
    }

    pub fn types(&self, values: &[ValueId]) -> SmallVec<[Type; 4]> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn origin(&self, value: ValueId) -> &Origin {
        &self.values[value.index()].1
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        let &Origin::Node(node) = self.origin(value) else { return None };
        Some(&self.nodes[node])
    }

    pub fn constant(&self, value: ValueId) -> Option<&Array> {
        let Origin::Constant(array) = self.origin(value) else { return None };
        Some(array)
    }

    fn add_value(&mut self, ty: Type, origin: Origin) -> ValueId {
        self.values.push((ty, origin));
        ValueId(self.values.len() as u32 - 1)
    }

    pub fn add_input(&mut self, dtype: DType, layout: Layout, device: Device) -> ValueId {
        let ty = Type { dtype, shape: layout.shape.clone() };
        let value = self.add_value(ty, Origin::Input(self.inputs.len()));
        self.inputs.push(Input { value, layout, device, is_steady: false });
        value
    }

    /// A value that [`Graph::adopt_input`] may later make an input, after all the others.
    pub fn reserve_input(&mut self, ty: Type) -> ValueId {
        self.add_value(ty, Origin::Input(usize::MAX))
    }

    pub fn is_reserved(&self, value: ValueId) -> bool {
        matches!(self.origin(value), Origin::Input(usize::MAX))
    }

    pub fn adopt_input(&mut self, value: ValueId, device: Device) {
        self.values[value.index()].1 = Origin::Input(self.inputs.len());
        let layout = Layout::row_major(self.ty(value).shape());
        self.inputs.push(Input { value, layout, device, is_steady: false });
    }

    pub fn add_constant(&mut self, array: &Array) -> ValueId {
        let key = array.uniform().map(|number| match number {
            Scalar::Bool(x) => (array.ty(), u64::from(x)),
            Scalar::Int(x) => (array.ty(), x.cast_unsigned()),
            Scalar::Float(x) => (array.ty(), x.to_bits()),
        });
        if let Some(&known) = key.as_ref().and_then(|key| self.uniforms.get(key)) {
            return known;
        }
        let value = self.add_value(array.ty(), Origin::Constant(array.clone()));
        self.uniforms.extend(key.map(|key| (key, value)));
        value
    }

    pub fn add_node(
        &mut self,
        op: Op,
        inputs: ValueIds,
        phase: Phase,
        device: Device,
    ) -> Result<ValueIds> {
        headroom::check()?;
        let (types, origin) = (op.description().infer(&self.types(&inputs))?, self.nodes.len());
        let outputs: ValueIds =
            types.into_iter().map(|ty| self.add_value(ty, Origin::Node(origin))).collect();
        self.nodes.push(Node { op, inputs, outputs: outputs.clone(), phase, device });
        Ok(outputs)
    }

    /// Twice the multiply-adds of the matrix products and convolutions. A convolution whose filter
    /// repeats one number is an average pool, which by custom does not count.
    pub fn flops(&self) -> u64 {
        let is_uniform =
            |value| self.constant(value).is_some_and(|array| array.uniform().is_some());
        let counts = |node: &&Node| match &node.op {
            Op::Conv(_) => !is_uniform(node.inputs[1]),
            op => op.is_product(),
        };
        let flops = |node: &Node| {
            node.op.description().flops(&self.types(&node.inputs), &self.types(&node.outputs))
                as u64
        };
        self.nodes.iter().filter(counts).map(flops).fold(0, u64::saturating_add)
    }

    /// The bytes of its tables. What the attributes of its ops point to is left out.
    pub fn bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
            + self.values.capacity() * size_of::<(Type, Origin)>()
    }

    /// Each composite, with the device of its node.
    pub fn composites(&self) -> impl Iterator<Item = (&Composite, Device)> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Composite(composite) => Some((composite, node.device)),
            _ => None,
        })
    }

    /// Whether anything is on the GPU. Constants are always on the host.
    pub fn uses_gpu(&self) -> bool {
        let inputs = self.inputs.iter().map(|input| input.device);
        let outputs = self.outputs.iter().filter_map(|output| output.device);
        let nodes = self.nodes.iter().map(|node| node.device);
        inputs.chain(outputs).chain(nodes).any(|device| device == Device::Gpu)
    }

    /// For each node, whether it is a root or helps to compute a root or one of `values`. A value
    /// that `is_given` needs no node.
    pub fn needed_nodes(
        &self,
        values: impl IntoIterator<Item = ValueId>,
        is_root: impl Fn(usize, &Node) -> bool,
        is_given: impl Fn(ValueId) -> bool,
    ) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        let need = |needed: &mut [bool], value: ValueId| {
            if let &Origin::Node(node) = self.origin(value) {
                needed[node] |= !is_given(value);
            }
        };
        values.into_iter().for_each(|value| need(&mut needed, value));
        for (index, node) in self.nodes.iter().enumerate().rev() {
            needed[index] |= is_root(index, node);
            if needed[index] {
                node.inputs.iter().for_each(|&input| need(&mut needed, input));
            }
        }
        needed
    }

    /// How often each value is an input of a node or an output of the graph.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        let by_nodes = self.nodes.iter().flat_map(|node| node.inputs.iter().copied());
        for value in by_nodes.chain(self.outputs.iter().map(|output| output.value)) {
            counts[value.index()] += 1;
        }
        counts
    }
}
