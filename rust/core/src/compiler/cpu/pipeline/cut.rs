//! The ways in which a call can be computed one slab of rows at a time, by the axis roles of its op.

use smallvec::SmallVec;

use crate::backend::Located;
use crate::base::Type;
use crate::compiler::cpu::program::Call;
use crate::ir::{AxisRole, Dimension, Op, Part, axes};

/// A dimension along which a call is cut.
#[derive(Clone)]
pub(super) struct Cut {
    dimension: Dimension,
    pub extent: usize,
    /// The axis of each input, or `None` for one that every slab reads whole.
    pub inputs: SmallVec<[Option<usize>; 4]>,
    /// The axis of the outputs, or `None` if each slab gives a partial sum of the output.
    pub output: Option<usize>,
}

impl Cut {
    /// The call's op, for a slab of this extent.
    pub fn op_for(&self, op: &Op, extent: usize) -> Op {
        op.for_part(&self.dimension, extent).expect("only such a dimension is cut")
    }
}

/// The axis of more than one element that is outermost in memory.
fn outermost(value: &Located) -> Option<usize> {
    let layout = &value.layout;
    (0..layout.rank())
        .filter(|&axis| layout.shape[axis] > 1)
        .max_by_key(|&axis| layout.strides[axis])
}

/// Whether each position along `axis` has its own stretch of a buffer of `bytes`, all of one size.
pub(super) fn partitions(value: &Located, axis: usize, bytes: usize) -> bool {
    let (extent, stride) = (value.layout.shape[axis], value.layout.strides[axis]);
    extent * stride * value.dtype.size() == bytes
}

/// The cuts of a call: one that gives each slab its own rows of the outputs, and one that gives each a
/// partial sum. The addend of a product is then one more such sum, to which each slab adds its part.
pub(super) fn candidates(call: &Call) -> SmallVec<[Cut; 2]> {
    let mut operands = call.inputs.iter().chain(&call.outputs);
    let is_whole = call.can_fail || call.is_packing;
    let (Some(output), false) =
        (call.outputs.first(), is_whole || operands.any(|it| it.layout.numel() == 0))
    else {
        return SmallVec::new();
    };
    let [inputs, outputs]: [SmallVec<[Type; 4]>; 2] =
        [&call.inputs, &call.outputs].map(|operands| operands.iter().map(Located::ty).collect());
    let dimensions = match &call.op {
        Some(op) => op.description().axis_roles(&inputs, &outputs),
        None => axes::elementwise(&inputs, &outputs),
    };
    // A reduction reads far more than it writes, so it is its input that must lie in slabs.
    let is_reduction = |it: &Dimension| matches!(it.role, AxisRole::Summed | AxisRole::Reduced);
    let follows_input = !call.is_product() && dimensions.iter().any(is_reduction);
    let suits = |it: &&Dimension| {
        let is_supported = |op: &Op| !matches!(op.description().for_part(it, 1), Part::Unsupported);
        it.extent > 1
            && call.op.as_ref().is_none_or(is_supported)
            && (call.packed.is_none() || it.input(1).is_none())
            && (!follows_input || it.input(0) == outermost(&call.inputs[0]))
            // A product's columns are its weight's, which threads do better to share out.
            && (!call.is_product() || it.input(0).is_some() || it.output(0) != Some(output.layout.rank() - 1))
    };
    let gives_rows = |it: &&Dimension| {
        it.role == AxisRole::Independent
            && call.outputs.iter().enumerate().all(|(index, own)| {
                it.output(index) == outermost(output) && outermost(own) == outermost(output)
            })
    };
    let gives_sum = |it: &&Dimension| it.role == AxisRole::Summed && output.dtype.is_float();
    let suitable = || dimensions.iter().filter(suits);
    let cut = |dimension: &Dimension| Cut {
        extent: dimension.extent,
        inputs: (0..inputs.len()).map(|index| dimension.input(index)).collect(),
        output: dimension.output(0),
        dimension: dimension.clone(),
    };
    suitable().find(gives_rows).into_iter().chain(suitable().find(gives_sum)).map(cut).collect()
}
