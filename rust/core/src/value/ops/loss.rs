//! The methods and gradient rules of cross-entropy.

use super::through_softmax;
use crate::base::{DType, Dims, Result, Shape, Tuple, ensure};
use crate::ir::{CountLabels, CrossEntropy, Fold, Op, Targets};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

/// How a loss combines its terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    /// Keep each term.
    None,
    /// Their mean.
    Mean,
    /// Their sum.
    Sum,
}

impl Differentiable for CrossEntropy {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0b1, outputs: 0b110 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|input| {
            let term = |output: usize, g: &Value| match (input, output) {
                (0, 0) => g.mul(&cx.output(1)?),
                (0, 1) => {
                    through_softmax(g, &cx.input(0)?.softmax(1, false)?, 1)?.mul(&cx.output(2)?)
                }
                (0, _) => Value::zeros(cx.input_type(0)),
                (_, 0) => g.mul(&cx.input(0)?.softmax(1, true)?)?.neg(),
                (_, 1) => {
                    g.mul(&cx.input(0)?.softmax(1, false)?)?.reduce(Fold::Sum, &[1], true)?.sub(g)
                }
                (_, _) => g.broadcast_to(&cx.input_type(1).shape),
            };
            let terms = (0..3).filter_map(|output| Some(term(output, cx.grad_of(output)?)));
            terms.reduce(|sum, term| sum?.add(&term?)).expect("some output has a gradient")
        })
    }
}

impl Differentiable for CountLabels {}

/// Cross-entropy of `logits`, `[C]`, `[N, C]` or `[N, C, d1, ...]`. The `target` holds class indices,
/// in the shape of the logits without `C`, or probabilities, in the shape of the logits.
pub fn cross_entropy(
    logits: &Value,
    target: &Value,
    ignore_index: i64,
    reduction: Reduction,
) -> Result<Value> {
    let (given, rank) = (Tuple(logits.shape()), logits.rank());
    ensure!(rank > 0, Value, "cross_entropy: the input must be (N, classes), not a single number");
    let class_axis = usize::from(rank > 1);
    let mut terms = Shape::from_slice(logits.shape());
    let classes = terms.remove(class_axis);
    let rows: usize = terms.iter().product();
    ensure!(classes > 0, Value, "cross_entropy: the input {given} has no classes");
    ensure!(
        rows > 0 || reduction != Reduction::Mean,
        Value,
        "cross_entropy: the input {given} has no rows to take the mean of; skip empty batches"
    );
    let as_rows = |value: &Value| {
        let order = (0..rank).filter(|&axis| axis != class_axis).chain([class_axis]);
        value.permute(&order.collect::<Dims>())?.reshape(&[rows, classes])
    };
    let (targets, target) = if target.shape() == logits.shape() {
        (Targets::Probabilities, as_rows(&target.cast(logits.dtype())?)?)
    } else {
        ensure!(
            target.shape() == &terms[..],
            Value,
            "cross_entropy: the target has shape {}, but an input of shape {given} needs class \
             indices of shape {} or probabilities of shape {given}",
            Tuple(target.shape()),
            Tuple(&terms)
        );
        ensure!(
            target.dtype() == DType::I64,
            Type,
            "cross_entropy: class indices must be integers, not {}; convert them with long() or \
             astype(int)",
            target.dtype()
        );
        (Targets::Labels { ignore: ignore_index }, target.reshape(&[rows])?)
    };
    let labels = CountLabels { classes, ignore: ignore_index, dtype: logits.dtype() };
    let count = match targets {
        Targets::Labels { .. } => Op::CountLabels(labels).value(&[&target])?,
        Targets::Probabilities => logits.constant(rows as f64)?,
    };
    let losses = Op::CrossEntropy(CrossEntropy { targets }).value(&[&as_rows(logits)?, &target])?;
    match reduction {
        Reduction::None => losses.reshape(&terms),
        Reduction::Sum => losses.sum(),
        Reduction::Mean => losses.sum()?.div(&count),
    }
}
