//! The Adam update of one parameter, as one pass over its memory.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::{Fused, Map, Op, Primitive, Step, Types, Values, expect_floats};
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
                inputs.push(number.converted(DType::F64, None)?);
            }
            let next = match inputs.iter().any(Value::is_on_gpu) {
                true => self.as_chain(&inputs)?,
                false => {
                    Op::Adam(self).apply(&inputs.iter().collect::<SmallVec<[&Value; 10]>>())?
                }
            };
            tensors.iter().zip(&next).try_for_each(|(tensor, value)| tensor.write(value))
        })
    }

    /// The op on the GPU, which has no `F64`: the CPU works out the coefficients, and one chain
    /// applies them.
    fn as_chain(self, inputs: &[Value]) -> Result<Values> {
        self.infer(&inputs.iter().map(Value::ty).collect::<Vec<_>>())?;
        let [p, m, v, steps, g, lr, beta1, beta2, eps, decay] = std::array::from_fn(|i| &inputs[i]);
        let one = steps.constant(1.0)?;
        let steps = steps.add(&one)?;
        let bias = |beta: &Value| one.sub(&Map::Pow.of(&[beta, &steps])?);
        let coefficients = [
            if self.decoupled { one.sub(&lr.mul(decay)?)? } else { decay.clone() },
            one.sub(beta1)?,
            beta2.clone(),
            one.sub(beta2)?,
            one.div(&Map::Sqrt.of(&[&bias(beta2)?])?)?,
            eps.clone(),
            lr.div(&bias(beta1)?)?,
        ];
        let coefficients =
            coefficients.iter().map(|it| it.cast(p.dtype())).collect::<Result<Vec<_>>>()?;
        let operands: Vec<&Value> = [p, m, v, g].into_iter().chain(&coefficients).collect();
        let mut next = Op::Fused(self.chain()).apply(&operands)?;
        next.push(steps);
        Ok(next)
    }

    fn chain(self) -> Fused {
        use Map::{Add, Div, Mul, Neg, Sqrt, Sub};
        let [mut p, m, v, mut g, decay, rate1, beta2, rate2, unbias, eps, step] =
            std::array::from_fn(|i| i);
        let steps = RefCell::new(Vec::new());
        let of = |map, inputs: &[usize]| {
            steps.borrow_mut().push(Step { map, inputs: inputs.into() });
            step + steps.borrow().len()
        };
        if self.maximize {
            g = of(Neg, &[g]);
        }
        let decayed = of(Mul, &[p, decay]);
        if self.decoupled {
            p = decayed
        } else {
            g = of(Add, &[decayed, g])
        }
        let m = of(Add, &[of(Mul, &[of(Sub, &[g, m]), rate1]), m]);
        let v = of(Add, &[of(Mul, &[of(Mul, &[g, rate2]), g]), of(Mul, &[v, beta2])]);
        let denominator = of(Add, &[of(Mul, &[of(Sqrt, &[v]), unbias]), eps]);
        let p = of(Sub, &[p, of(Div, &[of(Mul, &[step, m]), denominator])]);
        Fused { steps: steps.into_inner().into(), outputs: [p, m, v].into(), flushes: false }
    }
}
