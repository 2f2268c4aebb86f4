//! The backward passes that a caller can ask for, which deliver gradients to tensors.

use super::stand_in::{are_apart, note_backward};
use super::{Tensor, accumulate};
use crate::base::Result;
use crate::value::autodiff::{BackwardPass, Found, Options, Root, differentiate};
use crate::value::{Value, mapped};

/// Adds the gradient of the roots to the `grad` of every leaf that they depend on.
pub fn backward(roots: &[Root], options: Options) -> Result<()> {
    deliver(&BackwardPass::to_leaves(roots)?, options)
}

/// Adds the gradient of the roots to the `grad` of `inputs`, and of no other leaf. An input that is
/// not a leaf retains its gradient from now on.
pub fn backward_to(roots: &[Root], inputs: &[Tensor], options: Options) -> Result<()> {
    let values = inputs.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?;
    let pass = BackwardPass::to_inputs(roots, &values, are_apart)?;
    inputs.iter().try_for_each(Tensor::retain_grad)?;
    deliver(&pass, options)
}

/// The gradient of the roots with respect to each of `inputs`; `None` for one that they do not
/// depend on. Only the `grad` of a tensor that retains its gradient changes.
pub fn gradients(roots: &[Root], inputs: &[Value], options: Options) -> Result<Vec<Option<Value>>> {
    let pass = BackwardPass::to_inputs(roots, inputs, are_apart)?;
    differentiate(options, || {
        let mut found = pass.run(options)?;
        accumulate(&take_retained(&mut found))?;
        Ok(found.of(inputs))
    })
}

fn take_retained(found: &mut Found) -> Vec<(Tensor, Value)> {
    found.retained.drain(..).map(|(holder, grad)| (Tensor::of_holder(holder), grad)).collect()
}

/// Adds to the `grad` of the tensors that retain theirs, and of the leaves among the targets.
fn deliver(pass: &BackwardPass<'_>, options: Options) -> Result<()> {
    mapped::check_not_mapping()?;
    note_backward()?;
    differentiate(options, || {
        let mut found = pass.run(options)?;
        let mut addends = take_retained(&mut found);
        for (leaf, grad) in pass.leaves(&mut found) {
            let leaf = Tensor::of_holder(leaf);
            if leaf.requires_grad()? {
                addends.push((leaf, grad));
            }
        }
        accumulate(&addends)
    })
}
