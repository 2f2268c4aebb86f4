//! Random programs, with views, in-place writes, gradients and checks, give the same results and
//! leave the same state compiled and eager.

use crate::base::{DType, Result, Span, View};
use crate::compiler::CompileOptions;
use crate::function::compile_with;
use crate::ir::{ConvOptions, Fold, Map};
use crate::ops::check_finite;
use crate::tensor::stand_in::Argument;
use crate::testing::{Rng, assert_close, fast_targets, for_seeds, numbers};
use crate::value::Value;
use crate::{Options, Tensor, Workspace, with_grad};

const SHAPES: [&[usize]; 6] = [&[], &[4], &[4, 4], &[4, 1], &[2, 4, 4], &[2, 4, 4, 4]];

/// Makes one op of the tensors so far. It is seeded, so both modes make the same choices.
fn extend(rng: &mut Rng, pool: &[Tensor]) -> Result<Option<Tensor>> {
    // Recent tensors are picked more often, which makes chains.
    let mut pick = || &pool[pool.len() - rng.extent(pool.len())];
    let (a, b) = (pick(), pick());
    let (x, y, shape) = (a.read()?, b.read()?, a.shape());
    let value = match rng.below(14) {
        0 | 1 => rng.pick(&[Map::Neg, Map::Relu, Map::Relu, Map::Tanh, Map::Sin]).of(&[&x])?,
        2..=4 => rng.pick(&[Map::Add, Map::Add, Map::Sub, Map::Mul]).of(&[&x, &y])?,
        5 => x.mul(&Value::float(rng.pick(&[1.0, 0.5]))?)?.add(&Value::zeros(&x.ty())?)?,
        6 => x.matmul(&y)?,
        7 => {
            let options = ConvOptions { padding: [[1, 2]; 2], ..ConvOptions::default() };
            x.conv2d(&y.broadcast_to(&[4, 4, 4, 4])?.scale(0.1)?, None, &options)?
        }
        8 => if rng.one_in(2) { x.mul(&y)? } else { x }.reduce(
            Fold::Sum,
            &[rng.below(shape.len().max(1))],
            rng.one_in(2),
        )?,
        9 => return a.view(View::Permute(rng.permutation(shape.len()))).map(Some),
        10 => return a.reshape(rng.pick(&[&[16][..], &[4, 4], &[2, 16], &[8, 4, 4]])).map(Some),
        11 => return a.view(View::along(&shape, rng.below(4), Span::run(1, 1))).map(Some),
        12 => {
            let tracked = rng.one_in(2);
            return with_grad(tracked, || a.update(|old| old.scale(0.5)?.add(&y))).map(|()| None);
        }
        _ => return check_finite(&[("x".into(), x)], false).map(|()| None),
    };
    Tensor::new(&value).map(Some)
}

fn program(mut rng: Rng, state: &[Tensor], arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut pool: Vec<Tensor> = state.iter().chain(arguments).cloned().collect();
    let leaves: Vec<&Tensor> = state.iter().step_by(2).collect();
    if rng.one_in(2) {
        leaves.iter().try_for_each(|leaf| leaf.set_grad(None))?;
    }
    for _ in 0..rng.extent(120) {
        // An op that its inputs do not fit is refused in both modes, and changes nothing.
        pool.extend(extend(&mut rng, &pool).ok().flatten());
    }
    let results: Vec<Tensor> = pool.iter().rev().step_by(5).cloned().collect();
    let mut loss = Value::float(0.0)?;
    for result in &results {
        loss = loss.add(&Map::Tanh.of(&[&result.read()?])?.sum()?)?;
    }
    if Tensor::new(&loss)?.backward(None, Options::default()).is_ok() {
        for (leaf, grad) in leaves.iter().filter_map(|leaf| Some((leaf, leaf.grad().ok()??))) {
            let change = Map::Tanh.of(&[&grad.read()?])?.scale(0.1)?;
            with_grad(false, || leaf.update(|old| old.sub(&change)))?;
        }
    }
    // A buffer that took on a history would tie this call's tape to the next.
    let is_tracked = |tensor: &Tensor| tensor.is_leaf() == Ok(false);
    Ok(if state.iter().any(is_tracked) { Vec::new() } else { results })
}

#[track_caller]
fn assert_same(compiled: &Tensor, eager: &Tensor) {
    let expected = numbers(&eager.read().unwrap());
    let scale = expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
    assert_eq!((compiled.ty(), compiled.requires_grad()), (eager.ty(), eager.requires_grad()));
    assert_close(&compiled.read().unwrap(), &expected, 1e-9 * scale);
}

#[test]
fn random_programs_give_the_same_compiled_and_eager() {
    for_seeds(3000, |rng| {
        // Programs this small would get no pipelines by themselves.
        let forced_slabs = rng.pick(&[
            None,
            Some([2, 2]),
            Some([3, 2]),
            Some([4, 1]),
            Some([16, 3]),
            Some([64, 64]),
        ]);
        let options = CompileOptions {
            forced_slabs,
            forces_recomputing: rng.one_in(2),
            ..Default::default()
        };
        let target = rng.pick(&fast_targets());
        let initial = SHAPES.map(|shape| rng.value(DType::F64, shape));
        let [eager_state, compiled_state] = [(); 2].map(|()| {
            let state = initial.each_ref().map(|value| Tensor::new(value).unwrap());
            state.iter().step_by(2).for_each(|leaf| leaf.set_requires_grad(true).unwrap());
            state
        });
        let (choices, workspace, mut plan) = (rng.clone(), Workspace::default(), None);
        for _ in 0..3 {
            let batch = [SHAPES[2], SHAPES[5]].map(|shape| rng.value(DType::F64, shape));
            let [eager_batch, compiled_batch] =
                [(); 2].map(|()| batch.each_ref().map(|x| Tensor::new(x).unwrap()));
            let arguments = compiled_batch.clone().map(Argument::Tensor);
            let trace = || {
                let body = |given: &[Tensor]| program(choices.clone(), &compiled_state, given);
                target.scope(|| compile_with(options, &arguments, body)).unwrap()
            };
            let executable = plan
                .take()
                .filter(|plan: &crate::Executable| plan.accepts(&arguments))
                .unwrap_or_else(trace);
            let found = executable.call(&workspace, &arguments).unwrap().unwrap();
            let expected = program(choices.clone(), &eager_state, &eager_batch).unwrap();
            assert_eq!(found.len(), expected.len());
            let compiled = found.iter().chain(&compiled_state).chain(&compiled_batch);
            for (compiled, eager) in
                compiled.zip(expected.iter().chain(&eager_state).chain(&eager_batch))
            {
                assert_same(compiled, eager);
            }
            for (compiled, eager) in compiled_state.iter().zip(&eager_state) {
                let grads = [compiled, eager].map(|tensor| tensor.grad().unwrap());
                assert_eq!(grads[0].is_some(), grads[1].is_some());
                grads[0]
                    .iter()
                    .zip(&grads[1])
                    .for_each(|(compiled, eager)| assert_same(compiled, eager));
            }
            if expected.is_empty() {
                return;
            }
            plan = Some(executable);
        }
    });
}
