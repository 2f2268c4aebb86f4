//! Reductions, scans, indexing, losses, checks and random numbers.

use std::sync::Arc;

use super::{Case, has_adapter, vector};
use crate::base::{DType, Device, Error, Span, Type, View};
use crate::ir::{
    Argsort, CheckFinite, CheckIndex, Concat, ConvShape, CountLabels, CrossEntropy, Draw, Fold,
    Gather, Integers, Map, MaxPool, Op, Random, Reduce, Require, Role, Running, Scan, Scatter,
    Softmax, SumOfProducts, Targets, Update,
};
use crate::ops::Generator;
use crate::testing::{Rng, for_seeds, numbers, rounding};
use crate::value::Value;

/// Now and then with an axis longer than one thread may loop.
fn shape(rng: &mut Rng) -> Vec<usize> {
    if rng.one_in(10) {
        return rng.pick(&[vec![70_000], vec![2, 70_000], vec![70_000, 2]]);
    }
    let limits = rng.pick(&[vec![3000], vec![60, 60], vec![5, 300, 4], vec![3, 4, 9, 9]]);
    limits.iter().map(|&limit| rng.extent(limit)).collect()
}

/// Few distinct values, so that many tie. Floats have zeros of both signs, and may have NaN.
fn coarse(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Value {
    let whole = Map::Round.of(&[&rng.value(DType::F32, shape).scale(4.0).unwrap()]).unwrap();
    let is_spoiled =
        Map::Lt.of(&[&rng.value(DType::F32, shape), &Value::float(-0.98).unwrap()]).unwrap();
    let spoiler = Value::float(rng.pick(&[f64::NAN, f64::NEG_INFINITY, 1.0])).unwrap();
    if dtype == DType::F32 { is_spoiled.select(&spoiler, &whole) } else { whole.cast(dtype) }
        .unwrap()
}

/// Integers from `-1` to `extent`, both a little out of range.
fn indices(rng: &mut Rng, shape: &[usize], extent: usize) -> Value {
    let unit = Map::Abs.of(&[&rng.value(DType::F32, shape)]).unwrap();
    let spread = unit.scale(extent as f64 + 1.02).unwrap().sub(&Value::float(1.01).unwrap());
    spread.unwrap().cast(DType::I64).unwrap()
}

const DTYPES: [DType; 4] = [DType::F32, DType::F32, DType::I64, DType::Bool];

#[test]
fn sums_over_any_axes_equal_the_cpus() {
    for_seeds(40, |rng| {
        let shape = shape(rng);
        let op = Reduce { fold: Fold::Sum, axes: rng.below(1 << shape.len()) as u32 };
        let terms: usize =
            (0..shape.len()).filter(|&axis| op.covers(axis)).map(|axis| shape[axis]).product();
        let (x, y, tolerance) =
            (rng.value(DType::F32, &shape), rng.value(DType::F32, &shape), 4 * terms.isqrt());
        match rng.below(3) {
            0 => Case::new(Op::Reduce(op), &[coarse(rng, DType::I64, &shape)]).check(0.0),
            1 => Case::new(Op::Reduce(op), &[x]).tuned(rng).check(rounding(DType::F32, tolerance)),
            _ => Case::new(Op::SumOfProducts(SumOfProducts { axes: op.axes }), &[x, y])
                .check(rounding(DType::F32, tolerance)),
        }
    });
}

#[test]
fn integer_sums_are_refused_only_if_the_result_does_not_fit() {
    let (sum, large) = (Op::Reduce(Reduce { fold: Fold::Sum, axes: 1 }), i64::from(i32::MAX));
    Case::new(sum.clone(), &[vector(&[large, large, -large])]).check(0.0);
    let (terms, places) = (vector(&[large, 1]), vector(&[0i64, 0]));
    for case in [
        Case::new(sum, std::slice::from_ref(&terms)),
        Case::new(
            Op::Scan(Scan { running: Running::Sum, axis: 0, reverse: false }),
            std::slice::from_ref(&terms),
        ),
        Case::new(Op::Scatter(Scatter { axis: 0, add: true }), &[places.clone(), places, terms]),
    ] {
        assert!(matches!(case.run(), Ok(None) | Err(Error::Device(_))), "{:?}", case.op);
    }
}

#[test]
fn extremes_and_sorts_treat_ties_and_nan_as_the_cpu_does() {
    for_seeds(50, |rng| {
        let (shape, dtype) = (shape(rng), rng.pick(&DTYPES));
        let (axis, x) = (rng.below(shape.len()), [coarse(rng, dtype, &shape)]);
        let fold = rng.pick(&[Fold::Max, Fold::Min, Fold::ArgMax, Fold::ArgMin]);
        Case::new(Op::Reduce(Reduce { fold, axes: 1 << axis }), &x).check(0.0);
        let (descending, first) = (rng.one_in(2), rng.below(shape[axis]));
        let some = Argsort { axis, descending, first, count: 1 + rng.below(shape[axis] - first) };
        for op in [some, Argsort { first: 0, count: shape[axis], ..some }] {
            Case::new(Op::Argsort(op), &x).check(0.0);
        }
    });
}

#[test]
fn running_sums_of_whole_numbers_are_exact() {
    for_seeds(30, |rng| {
        let (shape, dtype) = (shape(rng), rng.pick(&DTYPES[..3]));
        let (axis, reverse) = (rng.below(shape.len()), rng.one_in(2));
        let op = Scan { running: Running::Sum, axis, reverse };
        Case::new(Op::Scan(op), &[coarse(rng, dtype, &shape)]).check(0.0);
    });
}

#[test]
fn positions_are_read_and_written_as_on_the_cpu() {
    for_seeds(25, |rng| {
        let (shape, dtype) = (shape(rng), rng.pick(&DTYPES));
        let (axis, data) = (rng.below(shape.len()), coarse(rng, dtype, &shape));
        let mut used: Vec<usize> =
            shape.iter().map(|&extent| rng.between(extent / 2, extent)).collect();
        used[axis] = rng.between(shape[axis], shape[axis] + 5);
        let inputs = [data.clone(), indices(rng, &used, shape[axis]), coarse(rng, dtype, &used)];
        Case::new(Op::Gather(Gather { axis }), &inputs[..2]).check(0.0);
        Case::new(Op::Scatter(Scatter { axis, add: rng.one_in(2) }), &inputs).check(0.0);
        let region = View::along(&shape, axis, Span::run(shape[axis] / 3, shape[axis] / 2));
        let part = coarse(rng, dtype, &region.output_shape(&shape));
        Case::new(Op::Concat(Concat { axis }), &[part.clone(), data.clone(), part.clone()])
            .check(0.0);
        Case::new(Op::Update(Update { region }), &[data, part]).check(0.0);
    });
}

#[test]
fn max_pooling_chooses_what_the_cpu_does() {
    for_seeds(20, |rng| {
        let shape = Arc::new(ConvShape {
            inputs: 1,
            outputs: 1,
            ..ConvShape::clone(&rng.geometry(2, 12, 5))
        });
        let image = coarse(rng, DType::F32, &shape.dims(Role::Input));
        Case::new(Op::MaxPool(MaxPool { shape }), &[image]).check(0.0);
    });
}

#[test]
fn softmax_and_cross_entropy_equal_the_cpus() {
    for_seeds(24, |rng| {
        let (shape, tolerance) = (shape(rng), |x: f64| 4e-6 * x.abs().max(1.0));
        let softmax = Softmax { axis: rng.below(shape.len()), log: rng.one_in(2) };
        Case::new(Op::Softmax(softmax), &[coarse(rng, DType::F32, &shape)]).check_with(tolerance);
        let shape = [shape[0], shape[1..].iter().product()];
        let (targets, target) = match rng.one_in(2) {
            true => (
                Targets::Labels { ignore: rng.pick(&[0, -100, 1 << 40]) },
                indices(rng, &shape[..1], shape[1]),
            ),
            false => (
                Targets::Probabilities,
                coarse(rng, DType::I64, &shape).relu().unwrap().cast(DType::F32).unwrap(),
            ),
        };
        let scaled = if targets == Targets::Probabilities {
            target.scale(1.0 / shape[1] as f64).unwrap()
        } else {
            target
        };
        Case::new(
            Op::CrossEntropy(CrossEntropy { targets }),
            &[coarse(rng, DType::F32, &shape), scaled],
        )
        .check_with(tolerance);
    });
}

#[test]
fn checks_give_the_cpus_errors() {
    for_seeds(40, |rng| {
        let (len, extent) = ([rng.pick(&[0, 3, 200, 70_000])], rng.extent(3000));
        let given = [indices(rng, &len, extent)];
        let labels = CountLabels {
            classes: extent + rng.below(2),
            ignore: rng.pick(&[-1, -100]),
            dtype: DType::F32,
        };
        Case::new(Op::CountLabels(labels), &given).check(0.0);
        let index =
            CheckIndex { user: "embedding".into(), extent: labels.classes, wraps: rng.one_in(2) };
        Case::new(Op::CheckIndex(index), &given).check(0.0);
        Case::new(
            Op::Require(Require { message: "no zeros".into(), is_linalg: false }),
            &[given[0].cast(DType::Bool).unwrap()],
        )
        .check(0.0);
        let large = rng.value(DType::F32, &[40, 30]).scale(rng.pick(&[1.0, 1e30])).unwrap();
        let op = CheckFinite { names: ["a".into(), "b".into()].into(), norm: rng.one_in(2) };
        let case = Case::new(Op::CheckFinite(op), &[large, coarse(rng, DType::F32, &[20])]);
        Case { limit: 512, ..case }.check(0.0);
    });
}

#[test]
fn an_op_that_cannot_be_cut_names_the_binding_limit() {
    let case = Case::new(Op::Softmax(Softmax { axis: 0, log: false }), &[vector(&[0.0f32; 600])]);
    let Err(Error::Device(message)) = (Case { limit: 512, ..case }).run() else { panic!("it ran") };
    assert!(message.starts_with("softmax: a tensor of 2400 bytes is past the 2048"), "{message}");
}

#[test]
fn random_numbers_and_the_next_state_are_the_cpus() {
    for dtype in [DType::F32, DType::I64] {
        let draw = Draw(Random::new(
            &Type::new(dtype, &[3]).unwrap(),
            Integers::Below(5.try_into().unwrap()),
        ));
        Case::new(Op::Draw(draw), &[vector(&[0i64; 8])]).commands().unwrap();
    }
    for_seeds(if has_adapter() { 20 } else { 0 }, |rng| {
        let state = vector(&[rng.pick(&[0, -7, i64::MAX / 3]), rng.pick(&[0, (1 << 32) - 9, -5])]);
        let (ty, below) = (
            Type::new(DType::F32, &[rng.below(4), 37]).unwrap(),
            rng.pick(&[1, 10, 999_983, 1 << 31]),
        );
        let [cpu, gpu] = [Device::Cpu, Device::Gpu].map(|device| {
            let generator = Generator::new(0).unwrap();
            generator.state().write(&state).unwrap();
            let floats = generator.uniform_on(&ty, Some(device)).unwrap();
            let integers = generator.integers_on(ty.shape(), below, Some(device)).unwrap();
            assert_eq!([floats.device(), integers.device()], [Some(device); 2]);
            let next = generator.state().array().unwrap().to_vec::<i64>().unwrap();
            ([floats, integers].map(|drawn| numbers(&drawn.to(Device::Cpu).unwrap())), next)
        });
        assert_eq!(gpu, cpu);
    });
}
