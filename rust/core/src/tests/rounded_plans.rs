//! A plan that shares conversions, hoists them out of pipelines and leaves them to producers gives what eager
//! mode gives, where each product converts for itself.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::base::{DType, Precision, Result};
use crate::compiler::CompileOptions;
use crate::function::compile_with;
use crate::ir::{ConvOptions, Map};
use crate::tensor::stand_in::Argument;
use crate::testing::{Rng, assert_close, for_seeds, numbers, rounding_targets};
use crate::value::Value;
use crate::{Executable, Options, Root, Tensor, Workspace, gradients};

/// One layer of a random network, which takes its weights from `weight`.
fn layer(
    rng: &mut Rng,
    x: &Value,
    weight: &mut impl FnMut(&[usize]) -> Result<Value>,
) -> Result<Value> {
    let (inputs, outputs) = (x.shape()[1], rng.extent(if x.rank() == 2 { 150 } else { 40 }));
    let y = match (x.rank(), rng.below(5)) {
        (4, 0) => x.reshape(&[x.shape()[0], x.numel() / x.shape()[0]])?,
        (4, _) => {
            let (taps, stride) = (rng.pick(&[1, 3]), [rng.pick(&[1, 1, 2]); 2]);
            let options =
                ConvOptions { padding: [[taps / 2; 2]; 2], stride, ..ConvOptions::default() };
            x.conv2d(
                &weight(&[outputs, inputs, taps, taps])?,
                Some(&weight(&[outputs])?),
                &options,
            )?
        }
        (_, 0) => {
            x.matmul(&weight(&[inputs, outputs])?)?.mul(&x.matmul(&weight(&[inputs, outputs])?)?)?
        }
        (_, 1) => {
            let tied = weight(&[inputs, outputs])?;
            x.add(&x.matmul(&tied)?.linear(&tied, None)?)?
        }
        (_, 2) => x.matmul(&x.transposed()?)?.scale(1.0 / inputs as f64)?,
        _ => x.linear(&weight(&[outputs, inputs])?, Some(&weight(&[outputs])?))?,
    };
    if rng.one_in(3) { Ok(y) } else { rng.pick(&[Map::Relu, Map::Tanh]).of(&[&y]) }
}

/// The output, and the gradient of each weight if it trains. `weights` grows on the first run.
fn network(
    mut rng: Rng,
    weights: &mut Vec<Tensor>,
    x: &Tensor,
    trains: bool,
) -> Result<Vec<Tensor>> {
    let (mut drawn, mut read, mut y) = (rng.clone(), Vec::new(), x.read()?);
    for _ in 0..rng.between(1, 4) {
        y = layer(&mut rng, &y, &mut |shape| {
            if read.len() == weights.len() {
                let scale = (shape.iter().product::<usize>() as f64).powf(-0.25);
                weights.push(Tensor::new(&drawn.value(DType::F32, shape).scale(scale)?)?);
                weights[read.len()].set_requires_grad(trains)?;
            }
            read.push(weights[read.len()].read()?);
            Ok(read[read.len() - 1].clone())
        })?;
    }
    let mut results = vec![y.clone()];
    if y.requires_grad() {
        let root = Root::new(&Map::Sin.of(&[&y])?.sum()?, None)?;
        results.extend(gradients(&[root], &read, Options::default())?.into_iter().flatten());
    }
    results.iter().map(Tensor::new).collect()
}

#[test]
fn rounded_networks_give_the_same_compiled_and_eager() {
    let seen = Mutex::new(BTreeSet::new());
    for_seeds(300, |rng| {
        let shape = match rng.one_in(3) {
            true => vec![rng.extent(8), rng.extent(20), rng.extent(9), rng.extent(9)],
            false => vec![rng.extent(200) * rng.pick(&[1, 1, 4]), rng.extent(150)],
        };
        let forced_slabs = rng.pick(&[None, None, Some([2, 2]), Some([3, 2]), Some([16, 3])]);
        let options = CompileOptions {
            forced_slabs,
            forces_recomputing: rng.one_in(2),
            ..Default::default()
        };
        let (target, trains) = (rng.pick(&rounding_targets()), !rng.one_in(4));
        let precision = rng.pick(&[Precision::Medium, Precision::High]);
        let (x, mut weights) = (Tensor::new(&rng.value(DType::F32, &shape)).unwrap(), Vec::new());
        let mut run =
            |x: &Tensor| precision.scope(|| network(rng.clone(), &mut weights, x, trains));
        let (expected, arguments) = (target.scope(|| run(&x).unwrap()), [Argument::Tensor(x)]);
        let plan =
            target.scope(|| compile_with(options, &arguments, |given| run(&given[0]))).unwrap();
        println!("{}", plan.explain());
        let notes = [
            "converts its result",
            "drops the floats",
            "converting",
            "is kept packed",
            "swapped",
            "phases",
        ];
        seen.lock().unwrap().extend(notes.into_iter().filter(|note| plan.explain().contains(note)));
        let found = plan.call(&Workspace::default(), &arguments).unwrap().unwrap();
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            let expected = numbers(&expected.read().unwrap());
            let scale = expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
            // A sum in another order can move a later factor across a tie, by one unit of its rounding.
            let unit = if precision == Precision::Medium { 2f64.powi(-8) } else { 2f64.powi(-16) };
            assert_close(&found.read().unwrap(), &expected, unit * scale);
        }
    });
    assert!(
        seen.into_inner().unwrap().len() == 6 || std::env::var("REPLAYGRAD_TEST_SEEDS").is_ok()
    );
}

/// Three branches on one input, an activation, and a last layer.
fn branching_step(rows: usize) -> Executable {
    let rng = &mut Rng::with_seed(0);
    let tensors = [[rows, 48], [48, 80], [48, 80], [48, 80], [80, 8]].map(|shape| {
        Tensor::new(&rng.value(DType::F32, &shape).array().unwrap().to_row_major().unwrap().into())
            .unwrap()
    });
    tensors[1..].iter().for_each(|weight| weight.set_requires_grad(true).unwrap());
    let step = |given: &[Tensor]| {
        let (x, weights) =
            (given[0].read()?, given[1..].iter().map(Tensor::read).collect::<Result<Vec<_>>>()?);
        let hidden =
            x.matmul(&weights[0])?.mul(&x.matmul(&weights[1])?)?.mul(&x.matmul(&weights[2])?)?;
        let root = Root::new(&Map::Sin.of(&[&hidden.matmul(&weights[3])?])?.sum()?, None)?;
        gradients(&[root], &weights, Options::default())?
            .iter()
            .flatten()
            .map(Tensor::new)
            .collect()
    };
    let options =
        CompileOptions { left_out: Some(crate::compiler::Fusion::Pipelines), ..Default::default() };
    let compile = || compile_with(options, &tensors.map(Argument::Tensor), step).unwrap();
    rounding_targets()[0].scope(|| Precision::Medium.scope(compile))
}

#[test]
fn each_value_is_converted_in_one_pass() {
    let plan = branching_step(64);
    let (counts, text) = (plan.stats().instructions, plan.explain());
    // Nine products have eighteen factors. The input and the four weights take a pass each, and chains
    // write all the others.
    assert_eq!(counts["matmul"], 9, "{text}");
    assert_eq!(counts["pack"], 5, "{text}");
}
