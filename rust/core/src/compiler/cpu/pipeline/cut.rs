//! The ways in which a call can be computed one slab of rows at a time.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::base::View;
use crate::compiler::cpu::program::{Call, Located};
use crate::ir::{Conv, ConvShape, Fold, MaxPool, Op, Reduce, Role, Update};

/// The axis along which each operand is cut. All of these have one extent.
#[derive(Clone)]
pub(super) struct Cut {
    pub extent: usize,
    /// `None` for an input that every slab reads whole.
    pub inputs: SmallVec<[Option<usize>; 4]>,
    /// `None` if each slab gives one term of the output, and the terms are to be summed.
    pub output: Option<usize>,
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

/// Cuts the outputs along `axis`, and each input that does not broadcast along it.
fn along(call: &Call, axis: usize) -> Cut {
    let shape = &call.outputs[0].layout.shape;
    let matching = |input: &Located| {
        let own = (axis + input.layout.rank()).checked_sub(shape.len())?;
        (input.layout.shape[own] == shape[axis]).then_some(own)
    };
    Cut {
        extent: shape[axis],
        inputs: call.inputs.iter().map(matching).collect(),
        output: Some(axis),
    }
}

/// Cuts the first inputs along these axes, which the op sums over.
fn summed(call: &Call, axes: &[usize]) -> Option<Cut> {
    let inputs = (0..call.inputs.len()).map(|index| axes.get(index).copied()).collect();
    let extent = call.inputs[0].layout.shape[axes[0]];
    (call.outputs[0].dtype.is_float() && extent > 1).then_some(Cut { extent, inputs, output: None })
}

/// The cut that gives each slab its own rows of the outputs.
fn by_rows(call: &Call) -> Option<Cut> {
    let axis = outermost(call.outputs.first()?)?;
    let mut cut = along(call, axis);
    let (rank, is_all_cut) = (call.outputs[0].layout.rank(), !cut.inputs.contains(&None));
    match call.op.as_ref() {
        None | Some(Op::Map(_) | Op::Flushed(_) | Op::Fused(_)) => {}
        Some(Op::Reduce(_) | Op::SumOfProducts(_) | Op::Norm(_) | Op::Variance(_))
            if outermost(&call.inputs[0]) == Some(axis) => {}
        Some(Op::Softmax(op)) if op.axis != axis => {}
        Some(Op::Flip(op)) if !op.covers(axis) => {}
        Some(Op::Resample(op)) if op.axis != axis => cut.inputs[1..].fill(None),
        Some(Op::Scan(op)) if op.axis != axis => {}
        Some(Op::Argsort(op)) if op.axis != axis => {}
        Some(Op::Concat(op)) if op.axis != axis => {}
        Some(Op::Scatter(op)) if op.axis != axis && is_all_cut => {}
        Some(Op::Gather(op)) if op.axis == axis => cut.inputs[0] = None,
        Some(Op::Gather(_) | Op::Update(_)) if is_all_cut => {}
        Some(Op::MaxPool(_)) if axis == 0 => {}
        Some(Op::CrossEntropy(_)) if axis == 0 => cut.inputs[1] = Some(0),
        Some(Op::Conv(op)) if axis == 0 && op.result != Role::Weight => cut.inputs[1] = None,
        Some(Op::Matmul(_)) if axis + 2 == rank => cut.inputs[1] = None,
        Some(Op::Matmul(_)) if axis + 2 < rank => {}
        Some(_) => return None,
    }
    Some(cut)
}

/// The cut that gives each slab its own terms of a sum. The addend of a product is then one more
/// such sum, of which each slab adds its own term.
fn by_terms(call: &Call) -> Option<Cut> {
    let sum = |op: Reduce| {
        let axis = outermost(&call.inputs[0]).filter(|&axis| op.covers(axis))?;
        summed(call, &[axis; 2])
    };
    match call.op.as_ref()? {
        Op::Reduce(op) if op.fold == Fold::Sum => sum(*op),
        Op::SumOfProducts(op) => sum(op.sum()),
        Op::Conv(op) if op.result == Role::Weight => summed(call, &[0, 0]),
        Op::Matmul(op) if op.epilogue.input_count() == usize::from(op.epilogue.addend) => {
            let is_linear = op.epilogue.activation == Default::default();
            let [a, b] = [0, 1].map(|index| call.inputs[index].layout.rank());
            summed(call, &[a - 1, b - 2]).filter(|_| is_linear)
        }
        _ => None,
    }
}

pub(super) fn candidates(call: &Call) -> SmallVec<[Cut; 2]> {
    let mut operands = call.inputs.iter().chain(&call.outputs);
    if operands.any(|operand| operand.layout.numel() == 0) {
        return smallvec![];
    }
    by_rows(call).into_iter().chain(by_terms(call)).collect()
}

/// The op for a slab in which the cut axis has this extent.
pub(super) fn shrink(op: &Op, cut: &Cut, extent: usize) -> Op {
    let batch = |shape: &ConvShape| Arc::new(ConvShape { batch: extent, ..shape.clone() });
    match (op, cut.output) {
        (Op::Conv(conv), _) => Op::Conv(Conv { shape: batch(&conv.shape), ..conv.clone() }),
        (Op::MaxPool(pool), _) => Op::MaxPool(MaxPool { shape: batch(&pool.shape) }),
        (Op::Update(Update { region: View::Slice(spans) }), Some(axis)) => {
            let mut spans = spans.clone();
            spans[axis].len = extent;
            Op::Update(Update { region: View::Slice(spans) })
        }
        _ => op.clone(),
    }
}
