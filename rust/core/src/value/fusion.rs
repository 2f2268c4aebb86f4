//! Fusion in eager mode. A few ops on large values are noted in a throwaway graph, which gets
//! the passes of a compiled function and runs at once.
//!
//! Nothing is kept of that graph: making one costs tens of microseconds, far less than one pass over a
//! value that is worth it.

use std::sync::Arc;

use smallvec::smallvec;

use super::autodiff::{
    Kept, attach_rule, is_grad_enabled, or_zeros, vector_jacobian_product, with_grad,
};
use super::{Data, Gradients, Value, recorder};
use crate::backend::FUSED_FROM;
use crate::base::{Device, Result};
use crate::compiler::eager::{evaluate, is_chain, optimize, run_on};
use crate::ir::{Graph, Op, Output, ValueId, flagged};
use crate::memory::Array;

/// A function of its arguments alone: it reads no other tensor, draws nothing and writes nothing.
pub type Fusable = dyn Fn(&[Value]) -> Result<Vec<Value>> + Send + Sync;

pub(crate) fn can_fuse(operands: &[Value]) -> bool {
    !recorder::is_open() && !operands.iter().any(|it| it.is_on_gpu() || it.is_mapped())
}

/// Runs a gradient rule of several passes over `like`, fused if that pays and no tape is kept.
pub(crate) fn fused_rule(
    like: &Value,
    rule: impl FnOnce() -> Result<Gradients>,
) -> Result<Gradients> {
    if like.numel() >= FUSED_FROM && !is_grad_enabled() && can_fuse(std::slice::from_ref(like)) {
        run(rule)
    } else {
        rule()
    }
}

/// Returns `function(inputs)`. In eager mode on the CPU its ops run fused, and the tape keeps only
/// the inputs, from which the backward pass computes what it needs again.
pub fn fuse(function: Arc<Fusable>, inputs: &[Value]) -> Result<Vec<Value>> {
    if !can_fuse(inputs) {
        return function(inputs);
    }
    let results = run(|| Ok(noted(&*function, inputs)?.into_iter().map(Some).collect()))?;
    let mut outputs: Vec<Value> = results.into_iter().flatten().collect();
    let tracked: Arc<[bool]> = inputs.iter().map(Value::requires_grad).collect();
    if !is_grad_enabled() || !tracked.contains(&true) {
        return Ok(outputs);
    }
    let rule = move |grads: &[Option<Value>], inputs: &[Value]| {
        let seeded: Vec<bool> = grads.iter().map(Option::is_some).collect();
        let operands: Vec<Value> = inputs.iter().chain(grads.iter().flatten()).cloned().collect();
        let backward = backward_of(function.clone(), tracked.clone(), seeded);
        let mut found = fuse(backward, &operands)?.into_iter();
        Ok(tracked.iter().map(|&is_tracked| is_tracked.then(|| found.next()).flatten()).collect())
    };
    let kept: Vec<Kept> = (0..inputs.len()).map(Kept::Input).collect();
    // The primitives might not have kept an input, so a later write into it must not fail backward.
    let inputs: Vec<Value> = inputs.iter().map(Value::unguarded).collect();
    attach_rule(Arc::new(rule), &inputs, &mut outputs, &kept)?;
    Ok(outputs)
}

/// Notes the ops of `function` in the open fusion graph.
pub(crate) fn noted(function: &Fusable, inputs: &[Value]) -> Result<Vec<Value>> {
    let stand_ins = inputs.iter().map(recorder::stand_in).collect::<Result<Vec<_>>>()?;
    // Only what meets a stand-in is noted, so a signal handler that runs meanwhile is eager.
    recorder::untraced(|| with_grad(false, || function(&stand_ins)))
}

/// From the inputs of `function`, and then a gradient for each output that is `seeded`: the gradient
/// of each input that is `tracked`.
fn backward_of(function: Arc<Fusable>, tracked: Arc<[bool]>, seeded: Vec<bool>) -> Arc<Fusable> {
    Arc::new(move |operands| {
        let operands: Vec<&Value> = operands.iter().collect();
        let (inputs, seeds) = operands.split_at(tracked.len());
        let forward = |inputs: &[Value]| Ok(flagged(function(inputs)?, &seeded).collect());
        let grads = vector_jacobian_product(forward, inputs, &tracked, seeds)?;
        or_zeros(grads, flagged(inputs.iter().copied(), &tracked))
    })
}

/// Returns the values that `body` gives, off the tape. No trace may be open, and no operand be on
/// the GPU.
fn run(body: impl FnOnce() -> Result<Gradients>) -> Result<Gradients> {
    let (graph, mut results) = fusion_graph(body)?;
    let outputs: Vec<ValueId> = graph.outputs.iter().map(|output| output.value).collect();
    let arrays = evaluate(&graph, &graph.nodes, &outputs)?;
    for (result, array) in results.iter_mut().flatten().zip(arrays) {
        *result = result.beside(result.data.with_whole(Data::Concrete(array)));
    }
    Ok(results)
}

/// A value that one more op will give, or whose numbers are the one input.
pub(crate) struct LastStep {
    pub op: Option<Op>,
    pub inputs: Vec<Array>,
    pub device: Option<Device>,
}

impl LastStep {
    pub fn finish(mut self) -> Result<Value> {
        let array = match &self.op {
            Some(op) => run_on(op, &self.inputs)?.remove(0),
            None => self.inputs.remove(0),
        };
        Ok(Value::on(Data::Concrete(array), self.device))
    }
}

/// As [`run`] for one value, but it stops before an elementwise op that gives that value, so that
/// the caller can say where the result goes.
pub(crate) fn run_to_last_step(body: impl FnOnce() -> Result<Value>) -> Result<LastStep> {
    let (graph, results) = fusion_graph(|| Ok(smallvec![Some(body()?)]))?;
    let (result, device) = ([graph.outputs[0].value], results[0].as_ref().and_then(Value::device));
    let (op, nodes, wanted) = match graph.nodes.split_last() {
        Some((last, others)) if is_chain(&last.op) && last.outputs[..] == result => {
            (Some(last.op.clone()), others, &last.inputs[..])
        }
        _ => (None, &graph.nodes[..], &result[..]),
    };
    Ok(LastStep { op, inputs: evaluate(&graph, nodes, wanted)?, device })
}

/// The optimised graph of `body`, whose outputs are the values that it gave.
fn fusion_graph(body: impl FnOnce() -> Result<Gradients>) -> Result<(Graph, Gradients)> {
    let recording = recorder::Recording::for_fusion()?;
    let results = body()?;
    let ids = results.iter().flatten().map(recorder::id_of_whole).collect::<Result<Vec<_>>>()?;
    let mut graph = recording.finish();
    graph.outputs = ids
        .into_iter()
        .map(|value| Output {
            value,
            layout: None,
            replaces: None,
            may_be_rows: false,
            device: None,
        })
        .collect();
    Ok((optimize(&graph)?, results))
}
