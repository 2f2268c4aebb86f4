//! A gradient rule that the user supplies for a computation that has already been done. It is only
//! ever on the tape: the ops of both directions land in the graph as ordinary ones.

use std::sync::Arc;

use super::tape::{Operation, record_operation};
use super::{Backward, Differentiable};
use crate::base::{Result, Tuple, broadcast_shapes, ensure};
use crate::value::{Gradients, Saves, Value, mapped};

/// An input or an output of the computation, by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// An input.
    Input(usize),
    /// An output.
    Output(usize),
}

/// From the gradient of each output, if any reached it, and the values that were kept: the gradient
/// of each input, or `None` for zero.
pub type Rule = dyn Fn(&[Option<Value>], &[Value]) -> Result<Vec<Option<Value>>> + Send + Sync;

pub(crate) struct Custom {
    rule: Arc<Rule>,
    kept: Arc<[Kept]>,
    outputs: usize,
}

impl Differentiable for Custom {
    fn saves(&self, _needed: &[bool]) -> Saves {
        self.kept.iter().fold(Saves::NOTHING, |saves, kept| match *kept {
            Kept::Input(index) => Saves { inputs: saves.inputs | 1 << index.min(7), ..saves },
            Kept::Output(index) => Saves { outputs: saves.outputs | 1 << index.min(7), ..saves },
        })
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let grads: Vec<_> = (0..self.outputs).map(|output| cx.grad_of(output).cloned()).collect();
        let restore = |kept: &Kept| match *kept {
            Kept::Input(index) => cx.input(index),
            Kept::Output(index) => cx.output(index),
        };
        let results =
            (self.rule)(&grads, &self.kept.iter().map(restore).collect::<Result<Vec<_>>>()?)?;
        for (grad, input) in results.iter().zip(cx.input_types()) {
            let shape = grad.as_ref().map_or(input.shape(), Value::shape);
            ensure!(
                broadcast_shapes(shape, input.shape()).is_some_and(|joint| &joint[..] == shape),
                Value,
                "a custom backward gave a gradient of shape {} for an input of shape {}",
                Tuple(shape),
                Tuple(input.shape())
            );
        }
        Ok(results.into())
    }
}

/// Gives `outputs`, which were computed from `inputs` off the tape, the gradient `rule`.
pub fn attach_rule(
    rule: Arc<Rule>,
    inputs: &[Value],
    outputs: &mut [Value],
    kept: &[Kept],
) -> Result<()> {
    let exists = |kept: &Kept| match *kept {
        Kept::Input(index) => index < inputs.len(),
        Kept::Output(index) => index < outputs.len(),
    };
    ensure!(kept.iter().all(exists), Index, "a kept value is neither an input nor an output");
    for output in outputs.iter_mut() {
        (output.edge, output.stamp) = (None, None);
    }
    let operation = Operation::Custom(Custom { rule, kept: kept.into(), outputs: outputs.len() });
    let inputs = mapped::align(&Vec::from_iter(inputs), outputs)?;
    record_operation(operation, &inputs.iter().collect::<Vec<_>>(), outputs);
    Ok(())
}
