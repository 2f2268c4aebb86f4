//! The Adam update of one parameter, as one pass over its memory.

use smallvec::SmallVec;

use super::{Op, Primitive, Types, expect_floats};
use crate::autodiff::with_grad;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor, Type, Value};

/// Adam, with PyTorch's formulas. As an op it takes the four tensors of [`AdamState`], the gradient
/// and the five numbers of [`AdamTuning`], and gives the next four tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Adam {
    /// Shrink the weights directly, as AdamW does, and not through the gradient.
    pub decoupled: bool,
    /// Climb the gradient.
    pub maximize: bool,
}

/// What an update changes.
pub struct AdamState<'a> {
    /// The parameter.
    pub parameter: &'a Tensor,
    /// The running mean of its gradient.
    pub mean: &'a Tensor,
    /// The running mean of its gradient's square.
    pub square: &'a Tensor,
    /// The count of updates, a 0-d `F64`.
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

impl Primitive for Adam {
    fn name(&self) -> &'static str {
        "adam"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        14 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let tensors = [0, 1, 2, 4].map(|index| inputs[index].clone());
        expect_floats("Adam", &tensors)?;
        ensure!(
            tensors.iter().all(|tensor| *tensor == inputs[0]),
            Value,
            "Adam: the state or gradient does not fit the {} parameter; make a new optimizer",
            inputs[0]
        );
        let is_number = |input: &Type| input.dtype == DType::F64 && input.shape.is_empty();
        ensure!(
            is_number(&inputs[3]) && inputs[5..].iter().all(is_number),
            Value,
            "Adam: the step count and each hyperparameter must be a single number"
        );
        Ok(inputs[..4].iter().cloned().collect())
    }
}

impl Adam {
    /// Updates one parameter and its state.
    pub fn step(self, state: &AdamState<'_>, grad: &Value, tuning: &AdamTuning) -> Result<()> {
        let tensors = [state.parameter, state.mean, state.square, state.steps];
        let AdamTuning { lr, betas: [beta1, beta2], eps, weight_decay } = tuning;
        with_grad(false, || {
            let mut inputs: SmallVec<[Value; 10]> = SmallVec::new();
            for tensor in tensors {
                tensor.local()?.check_writable()?;
                inputs.push(tensor.read_detached()?);
            }
            inputs.push(grad.clone());
            for number in [lr, beta1, beta2, eps, weight_decay] {
                inputs.push(number.cast(DType::F64)?);
            }
            let next = Op::Adam(self).apply(&inputs.iter().collect::<SmallVec<[&Value; 10]>>())?;
            tensors.iter().zip(&next).try_for_each(|(tensor, value)| tensor.write(value))
        })
    }
}
