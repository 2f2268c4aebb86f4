//! What only the compiler introduces, after differentiation: chains of elementwise ops as one op,
//! sums of products, and the work that a product does before it stores its result.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Preference;
use crate::base::{Layout, Result, Type, broadcast_shapes, ensure};
use crate::ir::{Description, Dimension, Fold, Map, Reduce, Shared, Types, axes, expect_floats};

/// One op of a chain. Values are numbered with the chain's inputs first, then each step's result.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub map: Map,
    pub inputs: SmallVec<[usize; 3]>,
}

/// Elementwise ops whose results all have one shape.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Fused {
    pub steps: Shared<Step>,
    /// The distinct steps whose results leave the chain, by value number.
    pub outputs: Shared<usize>,
    /// Its steps are [`super::Flushed`].
    pub flushes: bool,
}

impl Fused {
    /// The most inputs and steps together, which bounds the kernel's registers.
    pub const MAX_VALUES: usize = 40;

    pub fn single(map: Map, arity: usize) -> Self {
        let step = Step { map, inputs: (0..arity).collect() };
        Self { steps: [step].into(), outputs: [arity].into(), flushes: false }
    }

    /// Adds two or more inputs, in their order.
    pub fn sum_of(count: usize) -> Self {
        let add = |index: usize| {
            let so_far = if index == 1 { 0 } else { count + index - 2 };
            Step { map: Map::Add, inputs: [so_far, index].into_iter().collect() }
        };
        Self {
            steps: (1..count).map(add).collect(),
            outputs: [2 * count - 2].into(),
            flushes: false,
        }
    }

    /// Whether a value is an output, or is read by a step from `from` on.
    pub fn is_needed(&self, value: usize, from: usize) -> bool {
        self.outputs.contains(&value)
            || self.steps[from..].iter().any(|step| step.inputs.contains(&value))
    }

    /// The types of the inputs, and then of each step.
    pub fn value_types(&self, inputs: &[Type]) -> Result<Vec<Type>> {
        let mut types = inputs.to_vec();
        for step in self.steps.iter() {
            let operands: Vec<Type> = step.inputs.iter().map(|&i| types[i].clone()).collect();
            types.extend(step.map.infer(&operands)?);
        }
        Ok(types)
    }
}

impl Description for Fused {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn flops(&self, _inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel() * self.steps.len()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let types = self.value_types(inputs)?;
        let steps = &types[inputs.len()..];
        ensure!(
            types.len() <= Self::MAX_VALUES && steps.iter().all(|ty| ty.shape == steps[0].shape),
            Value,
            "elementwise: a chain is too long, or mixes shapes"
        );
        Ok(self.outputs.iter().map(|&value| types[value].clone()).collect())
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}

/// The sum over some axes of the product of two floats of one type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SumOfProducts {
    /// As in [`Reduce`].
    #[serde(with = "crate::ir::attributes::axis_list")]
    pub axes: u32,
}

impl SumOfProducts {
    pub fn sum(self) -> Reduce {
        Reduce { fold: Fold::Sum, axes: self.axes }
    }
}

impl Description for SumOfProducts {
    fn name(&self) -> &'static str {
        "sum_of_products"
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        2 * inputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats(self.name(), inputs)?;
        ensure!(inputs[0] == inputs[1], Value, "sum_of_products: the factors differ in shape");
        self.sum().infer(&inputs[..1])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        self.sum().axis_roles(inputs, outputs)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
pub(crate) enum Activation {
    #[default]
    None,
    Relu,
    /// [`Map::Gate`], with the ReLU's output as one more input.
    ReluBackward,
}

/// `activation(product + bias + addend)`. Each part that is present takes one input, in this order,
/// after the two factors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
pub(crate) struct Epilogue {
    /// One number for each channel.
    pub bias: bool,
    /// A value of the result's shape.
    pub addend: bool,
    pub activation: Activation,
}

impl Epilogue {
    pub fn input_count(self) -> usize {
        usize::from(self.bias)
            + usize::from(self.addend)
            + usize::from(self.activation == Activation::ReluBackward)
    }

    /// Whether it at most adds an addend, so that partial sums can go through it.
    pub fn is_linear(self) -> bool {
        !self.bias && self.activation == Activation::None
    }

    /// Whether `candidate` broadcasts to `result` with one number for each position on `channel`.
    pub fn is_bias(candidate: &Type, result: &Type, channel: usize) -> bool {
        let from_end = result.shape.len() - channel;
        broadcast_shapes(&candidate.shape, &result.shape).as_ref() == Some(&result.shape)
            && candidate.numel() == result.shape[channel]
            && candidate.shape.iter().rev().nth(from_end - 1) == Some(&result.shape[channel])
    }

    pub fn check(self, inputs: &[Type], result: &Type, channel: usize) -> Result<()> {
        let fits = |(index, input): (usize, &Type)| match index {
            0 if self.bias => Self::is_bias(input, result, channel),
            _ => input == result,
        };
        ensure!(
            inputs.len() == self.input_count() && inputs.iter().enumerate().all(fits),
            Value,
            "the inputs of an epilogue do not fit its result, {result}"
        );
        Ok(())
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.bias, "bias"),
            (self.addend, "add"),
            (self.activation == Activation::Relu, "relu"),
            (self.activation == Activation::ReluBackward, "gate"),
        ];
        parts.iter().filter(|part| part.0).try_for_each(|part| write!(f, "+{}", part.1))
    }
}
