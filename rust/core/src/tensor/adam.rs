//! Adam's update of a parameter and its state.

use smallvec::{SmallVec, smallvec};

use super::Tensor;
use crate::base::{DType, Result};
use crate::ir::{Adam, Op};
use crate::value::Value;
use crate::value::autodiff::with_grad;

/// The elements from which an eager update gains by needing no new buffers.
const OVERWRITTEN_FROM: usize = 1 << 12;

/// What an update changes.
pub struct AdamState<'a> {
    /// The parameter.
    pub parameter: &'a Tensor,
    /// The running mean of its gradient.
    pub mean: &'a Tensor,
    /// The running mean of its gradient's square.
    pub square: &'a Tensor,
    /// The count of updates, a 0-d float.
    pub steps: &'a Tensor,
}

/// The hyperparameters, as 0-d values, so that a plan reads them anew on each replay.
pub struct AdamTuning {
    /// The learning rate.
    pub lr: Value,
    /// The decay rates of the two running means.
    pub betas: [Value; 2],
    /// Added to the denominator.
    pub eps: Value,
    /// The weight decay.
    pub weight_decay: Value,
}

impl Adam {
    /// Updates one parameter and its state.
    pub fn step(self, state: &AdamState<'_>, grad: &Value, tuning: &AdamTuning) -> Result<()> {
        let tensors = [state.parameter, state.mean, state.square, state.steps];
        let AdamTuning { lr, betas: [beta1, beta2], eps, weight_decay } = tuning;
        with_grad(false, || {
            tensors.iter().try_for_each(|tensor| tensor.local()?.check_writable())?;
            let mut inputs: SmallVec<[Value; 10]> =
                smallvec![state.steps.read_detached()?, grad.clone()];
            for number in [lr, beta1, beta2, eps, weight_decay] {
                inputs.push(number.converted(DType::F64, None)?);
            }
            let [replaced @ .., steps] = tensors;
            if grad.numel() >= OVERWRITTEN_FROM
                && let Some(rest) = Tensor::overwrite_all(&self.into(), replaced, &inputs)?
            {
                return steps.write(&rest[0]);
            }
            for (place, tensor) in replaced.iter().enumerate() {
                inputs.insert(place, tensor.read_detached()?);
            }
            let next = Op::from(self).apply(&inputs.iter().collect::<SmallVec<[&Value; 10]>>())?;
            tensors.iter().zip(&next).try_for_each(|(tensor, value)| tensor.write(value))
        })
    }
}
