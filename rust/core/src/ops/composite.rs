//! Functions of several primitives that eager mode runs fused, forward and backward.

use std::sync::Arc;

use super::{Gradients, Kept, attach_rule};
use crate::autodiff::{Options, Root, gradients, is_grad_enabled, with_grad};
use crate::compiler;
use crate::error::Result;
use crate::graph::recorder;
use crate::tensor::{Tensor, Value};

/// The elements from which fusing pays for its sketch. Measured on the three passes of
/// `leaky_relu`, on a Zen 3.
pub const FUSED_FROM: usize = 1 << 17;

/// A function of its arguments alone: it reads no other tensor, draws nothing and writes nothing.
pub type Composite = dyn Fn(&[Value]) -> Result<Vec<Value>> + Send + Sync;

pub(crate) fn can_fuse(operands: &[Value]) -> bool {
    !recorder::is_open() && !operands.iter().any(Value::is_on_gpu)
}

/// Runs a gradient rule of several passes over `like`, fused if that pays and no tape is kept.
pub(super) fn fused_rule(
    like: &Value,
    rule: impl FnOnce() -> Result<Gradients>,
) -> Result<Gradients> {
    if like.numel() >= FUSED_FROM && !is_grad_enabled() && can_fuse(std::slice::from_ref(like)) {
        compiler::eager::run(rule)
    } else {
        rule()
    }
}

/// Returns `function(inputs)`. In eager mode on the CPU its ops run fused, and the tape keeps only
/// the inputs, from which the backward pass computes what it needs again.
pub fn composite(function: Arc<Composite>, inputs: &[Value]) -> Result<Vec<Value>> {
    if !can_fuse(inputs) {
        return function(inputs);
    }
    let results =
        compiler::eager::run(|| Ok(noted(&*function, inputs)?.into_iter().map(Some).collect()))?;
    let mut outputs: Vec<Value> = results.into_iter().flatten().collect();
    let tracked: Arc<[bool]> = inputs.iter().map(Value::requires_grad).collect();
    if !is_grad_enabled() || !tracked.contains(&true) {
        return Ok(outputs);
    }
    let rule = move |grads: &[Option<Value>], inputs: &[Value]| {
        let seeded: Vec<bool> = grads.iter().map(Option::is_some).collect();
        let operands: Vec<Value> = inputs.iter().chain(grads.iter().flatten()).cloned().collect();
        let backward = backward_of(function.clone(), tracked.clone(), seeded);
        let mut found = composite(backward, &operands)?.into_iter();
        Ok(tracked.iter().map(|&is_tracked| is_tracked.then(|| found.next()).flatten()).collect())
    };
    let kept: Vec<Kept> = (0..inputs.len()).map(Kept::Input).collect();
    // The primitives might not have kept an input, so a later write into it must not fail backward.
    let inputs: Vec<Value> = inputs.iter().map(Value::unguarded).collect();
    attach_rule(Arc::new(rule), &inputs, &mut outputs, &kept)?;
    Ok(outputs)
}

/// Notes the ops of `function` in the open sketch.
pub(crate) fn noted(function: &Composite, inputs: &[Value]) -> Result<Vec<Value>> {
    let stand_ins = inputs.iter().map(recorder::stand_in).collect::<Result<Vec<_>>>()?;
    // Only what meets a stand-in is noted, so a signal handler that runs meanwhile is eager.
    recorder::untraced(|| with_grad(false, || function(&stand_ins)))
}

/// From the inputs of `function`, and then a gradient for each output that is `seeded`: the gradient
/// of each input that is `tracked`.
fn backward_of(
    function: Arc<Composite>,
    tracked: Arc<[bool]>,
    seeded: Vec<bool>,
) -> Arc<Composite> {
    Arc::new(move |operands| {
        let (inputs, seeds) = operands.split_at(tracked.len());
        let options = Options { retain_graph: true, create_graph: is_grad_enabled() };
        let (roots, targets) = with_grad(true, || -> Result<_> {
            let (mut inputs, mut targets) = (inputs.to_vec(), Vec::new());
            for (input, _) in inputs.iter_mut().zip(&*tracked).filter(|pair| *pair.1) {
                *input = own_edge(input)?;
                targets.push(input.clone());
            }
            let outputs = function(&inputs)?;
            let outputs = outputs.iter().zip(&seeded).filter(|pair| *pair.1).map(|pair| pair.0);
            let roots = outputs.zip(seeds).filter(|(output, _)| output.requires_grad());
            let roots = roots.map(|(output, seed)| Root::new(output, Some(seed)));
            Ok((roots.collect::<Result<Vec<_>>>()?, targets))
        })?;
        let found = gradients(&roots, &targets, options)?.into_iter().zip(&targets);
        let zeros = |target: &Value| Value::zeros(&target.ty())?.placed(target.device);
        found.map(|(grad, target)| grad.map_or_else(|| zeros(target), Ok)).collect()
    })
}

/// The same numbers on a new edge of the tape, whose gradient includes no other use of them.
fn own_edge(value: &Value) -> Result<Value> {
    if value.requires_grad() {
        return value.scale(1.0);
    }
    let leaf = Tensor::new(value)?;
    leaf.set_requires_grad(true)?;
    leaf.read()
}
