//! The kernels that make one pass over memory: activations, the loss, and the update.

use harness::{Work, is_wanted};
use replaygrad::ops::{Generator, Map, Reduction, cross_entropy};
use replaygrad::{Array, Result, Tensor, Value};

use crate::cnn::{BATCH, CHANNELS_LAST, CLASSES, CONVOLUTIONS, DENSE, Parameter};
use crate::plan::{Plan, gradient, random, zeros_like};
use crate::table::Table;

/// The FLOPs of an element: 2 for the decay, 3 and 4 for the moments, and 6 for the step.
const ADAM_FLOPS: usize = 15;

fn print(table: &mut Table, name: &str, work: Work, plan: &Plan) -> Result<()> {
    if is_wanted(name) { table.row(name, work, plan.seconds()?, &plan.note()) } else { Ok(()) }
}

/// On the largest activation of the model. In a step, a ReLU is part of the product before it.
pub fn activations(table: &mut Table) -> Result<()> {
    let (generator, shape) = (Generator::new(0)?, CONVOLUTIONS[0].output());
    let input = random(&generator, &shape, &CHANNELS_LAST)?;
    let seed = random(&generator, &shape, &CHANNELS_LAST)?;
    let (result, len) = (zeros_like(&input)?, input.ty().numel());
    let maps = [
        ("relu", Map::Relu, &[&input][..]),
        ("relu backward", Map::Gate, &[&seed, &input]),
        ("tanh", Map::Tanh, &[&input]),
        ("sigmoid", Map::Sigmoid, &[&input]),
        ("erf", Map::Erf, &[&input]),
    ];
    for (name, map, operands) in maps {
        let plan = Plan::storing(&result, || {
            let values = operands.iter().map(|it| it.read()).collect::<Result<Vec<_>>>()?;
            map.of(&values.iter().collect::<Vec<_>>())
        })?;
        let work = Work::on_floats(len, (operands.len() + 1) * len);
        print(table, &format!("activation {name}"), work, &plan)?;
    }
    Ok(())
}

/// The mean loss and its gradient, for the model's classes and for many.
pub fn loss(table: &mut Table) -> Result<()> {
    for classes in [CLASSES, 1000] {
        let logits = random(&Generator::new(0)?, &[BATCH, classes], &[0, 1])?;
        logits.set_requires_grad(true)?;
        let labels: Vec<i64> = (0..BATCH).map(|row| (row % classes) as i64).collect();
        let labels = Tensor::new(&Array::from_slice(&[BATCH], &labels)?.into())?;
        let (mean, grad) = (Tensor::new(&Value::float(0.0)?)?, zeros_like(&logits)?);
        let plan = Plan::new(|| {
            let logits = logits.read()?;
            let loss = cross_entropy(&logits, &labels.read()?, -100, Reduction::Mean)?;
            mean.write(&loss.detach())?;
            grad.write(&gradient(&loss, None, logits)?)
        })?;
        // For each logit: a maximum, a difference, an exp, a sum and a scaling.
        let work = Work::on_floats(5 * BATCH * classes, 2 * BATCH * (classes + 1));
        print(table, &format!("cross-entropy, {classes} classes"), work, &plan)?;
    }
    Ok(())
}

/// On the largest weight, which has most of the model's numbers.
pub fn adam(table: &mut Table) -> Result<()> {
    let generator = Generator::new(0)?;
    let parameter = Parameter::new(DENSE[0].random_weight(&generator)?)?;
    let grad = DENSE[0].random_weight(&generator)?;
    let plan = Plan::new(|| parameter.update(&grad.read()?))?;
    let len = grad.ty().numel();
    print(table, "adam", Work::on_floats(ADAM_FLOPS * len, Parameter::UPDATE_PASSES * len), &plan)
}
