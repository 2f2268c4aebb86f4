//! The other kernels equal plain loops, in any layout, at every instruction set.

use crate::Tensor;
use crate::base::{DType, Error, Layout, Scalar, Type};
use crate::ir::{Adam, ConvOptions, Fold, Map};
use crate::memory::Array;
use crate::ops::{AdamState, AdamTuning, Generator, Reduction, check_finite, cross_entropy};
use crate::testing::{Rng, assert_close, fast_targets, for_seeds, numbers, rounding};
use crate::value::Value;

pub fn shape(rng: &mut Rng, limit: usize) -> Vec<usize> {
    let limits = rng.pick(&[
        vec![],
        vec![limit * limit],
        vec![limit; 2],
        vec![9, limit, 9],
        vec![5, 6, 12, 12],
    ]);
    limits.iter().map(|&limit| rng.extent(limit)).collect()
}

pub fn on_every_target(property: impl Fn()) {
    fast_targets().into_iter().for_each(|target| target.scope(&property));
}

#[test]
fn copies_keep_every_element() {
    for_seeds(400, |rng| {
        let (dtype, shape) = (rng.pick(&[DType::Bool, DType::F32, DType::F64]), shape(rng, 200));
        let (value, layout) = (rng.value(dtype, &shape), rng.layout(&shape).compact());
        let expected = numbers(&value);
        on_every_target(|| {
            let copy = value.array().unwrap().arranged(&layout).unwrap();
            assert_close(&copy.into(), &expected, 0.0);
        });
    });
}

#[test]
fn copies_turn_a_filter_into_pytorchs_order() {
    for_seeds(60, |rng| {
        let shape = [7 + rng.extent(300), rng.extent(40), rng.extent(36)];
        let [outputs, inputs, taps] = shape;
        let dtype = rng.pick(&[DType::Bool, DType::F32, DType::F64]);
        let count = outputs * inputs * taps;
        let stored = rng.value(dtype, &[count]).reshape(&[taps, inputs, outputs]).unwrap();
        let (all, filter) = (numbers(&stored), stored.permute(&[2, 1, 0]).unwrap());
        let place = |at| (at % taps * inputs + at / taps % inputs) * outputs + at / (taps * inputs);
        let expected: Vec<f64> = (0..count).map(|at| all[place(at)]).collect();
        on_every_target(|| {
            let copy = filter.array().unwrap().arranged(&Layout::row_major(&shape)).unwrap();
            assert_close(&copy.into(), &expected, 0.0);
        });
    });
}

#[test]
fn elementwise_ops_broadcast_and_match_the_standard_library() {
    type Reference = fn(f64, f64) -> f64;
    let table: [(Map, usize, Reference); 14] = [
        (Map::Abs, 1, |x, _| x.abs()),
        (Map::Floor, 1, |x, _| x.floor()),
        (Map::Relu, 1, |x, _| x.max(0.0)),
        (Map::Exp, 1, |x, _| x.exp()),
        (Map::Expm1, 1, |x, _| x.exp_m1()),
        (Map::Sqrt, 1, |x, _| x.sqrt()),
        (Map::Sin, 1, |x, _| x.sin()),
        (Map::Tanh, 1, |x, _| x.tanh()),
        (Map::Erf, 1, |x, _| libm::erf(x)),
        (Map::Sub, 2, |a, b| a - b),
        (Map::Mul, 2, |a, b| a * b),
        (Map::Maximum, 2, f64::max),
        (Map::Lt, 2, |a, b| f64::from(a < b)),
        (Map::Gate, 2, |a, b| if b > 0.0 { a } else { 0.0 }),
    ];
    for_seeds(600, |rng| {
        let ((map, arity, reference), dtype, shape) =
            (rng.pick(&table), rng.float_dtype(), shape(rng, 150));
        let narrow: Vec<usize> = shape.iter().map(|&n| if rng.one_in(3) { 1 } else { n }).collect();
        let skipped = rng.below(shape.len() + 1) * rng.below(2);
        let (a, b) = (rng.value(dtype, &shape), rng.value(dtype, &narrow[skipped..]));
        let pairs = numbers(&a).into_iter().zip(numbers(&b.broadcast_to(&shape).unwrap()));
        let expected: Vec<f64> = pairs.map(|(a, b)| reference(a, b)).collect();
        on_every_target(|| {
            assert_close(&map.of(&[&a, &b][..arity]).unwrap(), &expected, rounding(dtype, 0))
        });
    });
}

#[test]
fn sine_is_right_far_from_zero() {
    let angles = [1.0f32, 3e4, -1e9, 1e30];
    let value = Value::from(Array::from_slice(&[4], &angles).unwrap());
    let expected = angles.map(|x| f64::from(x).sin());
    on_every_target(|| assert_close(&Map::Sin.of(&[&value]).unwrap(), &expected, 3e-7));
}

#[test]
fn reductions_equal_plain_loops() {
    for_seeds(600, |rng| {
        let (dtype, shape) = (rng.float_dtype(), shape(rng, 600));
        let (value, fold) =
            (rng.value(dtype, &shape), rng.pick(&[Fold::Sum, Fold::Sum, Fold::Max, Fold::ArgMin]));
        let mut axes: Vec<usize> = (0..shape.len()).filter(|_| rng.one_in(2)).collect();
        axes.truncate(if fold == Fold::ArgMin { 1 } else { usize::MAX });
        let kept: Vec<usize> =
            (0..shape.len()).map(|i| if axes.contains(&i) { 1 } else { shape[i] }).collect();
        let places = Layout::row_major(&kept).expand(&shape);
        let mut groups = vec![Vec::new(); kept.iter().product()];
        numbers(&value)
            .into_iter()
            .enumerate()
            .for_each(|(i, x)| groups[places.position(i)].push(x));
        let reference = |group: &Vec<f64>| match fold {
            Fold::Sum => group.iter().sum(),
            Fold::Max => group.iter().copied().fold(f64::MIN, f64::max),
            _ => (0..group.len()).min_by(|&a, &b| group[a].total_cmp(&group[b])).unwrap() as f64,
        };
        let expected: Vec<f64> = groups.iter().map(reference).collect();
        let tolerance = rounding(dtype, groups[0].len());
        on_every_target(|| {
            assert_close(&value.reduce(fold, &axes, true).unwrap(), &expected, tolerance)
        });
    });
}

#[test]
fn gather_and_scatter_equal_plain_loops() {
    for_seeds(400, |rng| {
        let mut shape = shape(rng, 300);
        shape.insert(rng.below(shape.len() + 1), rng.extent(6));
        let (axis, data) = (rng.below(shape.len()), rng.value(DType::F64, &shape));
        let mut used = shape.clone();
        used[axis] = rng.extent(9);
        let narrow: Vec<usize> = used.iter().map(|&n| if rng.one_in(3) { 1 } else { n }).collect();
        let spread = Map::Abs
            .of(&[&rng.value(DType::F64, &narrow)])
            .unwrap()
            .scale(shape[axis] as f64 - 0.5);
        let index = spread.unwrap().cast(DType::I64).unwrap().broadcast_to(&used).unwrap();
        let (values, add) = (rng.value(DType::F64, &used), rng.one_in(2));

        let mut others = Layout { shape: used[..].into(), ..Layout::row_major(&shape) };
        let step = std::mem::take(&mut others.strides[axis]);
        let place = |(i, at): (usize, f64)| others.position(i) + at as usize * step;
        let places: Vec<usize> = numbers(&index).into_iter().enumerate().map(place).collect();
        let mut expected = numbers(&data);
        let gathered: Vec<f64> = places.iter().map(|&place| expected[place]).collect();
        assert_close(&data.gather(axis, &index).unwrap(), &gathered, 0.0);
        for (&place, value) in places.iter().zip(numbers(&values)) {
            expected[place] = value + if add { expected[place] } else { 0.0 };
        }
        assert_close(&data.scatter(axis, &index, &values, add).unwrap(), &expected, 0.0);
    });
}

#[test]
fn max_pooling_equals_plain_loops() {
    for_seeds(100, |rng| {
        let (dtype, [planes, channels]) = (rng.float_dtype(), [rng.extent(4), rng.extent(45)]);
        let ([height, width], [window, stride]) =
            ([(); 2].map(|()| rng.between(3, 14)), [(); 2].map(|()| rng.between(1, 3)));
        let value = rng.value(dtype, &[planes, channels, height, width]);
        let (data, mut expected) = (numbers(&value), Vec::new());
        for plane in data.chunks(height * width) {
            for top in (0..=height - window).step_by(stride) {
                for left in (0..=width - window).step_by(stride) {
                    let taps = (0..window * window)
                        .map(|t| plane[(top + t / window) * width + left + t % window]);
                    expected.push(taps.fold(f64::MIN, f64::max));
                }
            }
        }
        let options = ConvOptions { stride: [stride; 2], ..ConvOptions::default() };
        on_every_target(|| {
            assert_close(&value.max_pool2d([window; 2], &options).unwrap()[0], &expected, 0.0)
        });
    });
}

#[test]
fn cross_entropy_and_softmax_equal_their_definitions() {
    for_seeds(200, |rng| {
        let (dtype, rows, classes) = (rng.float_dtype(), rng.extent(400), rng.extent(300));
        let logits = rng.value(dtype, &[rows, classes]).scale(8.0).unwrap();
        let log_softmax = |row: &[f64]| {
            let total = row.iter().map(|x| x.exp()).sum::<f64>().ln();
            row.iter().map(|x| x - total).collect::<Vec<_>>()
        };
        let logs: Vec<f64> = numbers(&logits).chunks(classes).flat_map(log_softmax).collect();
        let labels: Vec<i64> = (0..rows).map(|_| rng.below(classes) as i64).collect();
        let losses: Vec<f64> =
            (0..rows).map(|row| -logs[row * classes + labels[row] as usize]).collect();
        let one_hot: Vec<u8> =
            (0..logs.len()).map(|i| (labels[i / classes] as usize == i % classes).into()).collect();
        let targets =
            [Array::from_slice(&[rows], &labels), Array::from_slice(&[rows, classes], &one_hot)];
        let tolerance = rounding(dtype, 40);
        on_every_target(|| {
            assert_close(&logits.softmax(1, true).unwrap(), &logs, tolerance);
            for target in targets.iter().map(|target| Value::from(target.clone().unwrap())) {
                assert_close(
                    &cross_entropy(&logits, &target, -100, Reduction::None).unwrap(),
                    &losses,
                    tolerance,
                );
            }
        });
    });
}

#[test]
fn adam_follows_its_formula() {
    for_seeds(60, |rng| {
        let (dtype, shape) = (rng.float_dtype(), shape(rng, 200));
        let [p, m, v, g] = [(); 4].map(|()| rng.value(dtype, &shape));
        let v = v.square().unwrap().add(&Value::float(0.1).unwrap()).unwrap();
        let adam = Adam { decoupled: rng.one_in(2), maximize: rng.one_in(2) };
        let [lr, beta1, beta2, eps, decay] = [0.1, 0.8, 0.95, 1e-3, 0.2];
        let [ps, ms, vs, gs] = [&p, &m, &v, &g].map(numbers);
        let next = |i: usize| {
            let g = if adam.maximize { -gs[i] } else { gs[i] };
            let (p, g) = if adam.decoupled {
                (ps[i] * (1.0 - lr * decay), g)
            } else {
                (ps[i], g + decay * ps[i])
            };
            let m = (beta1 * ms[i] + (1.0 - beta1) * g) / (1.0 - f64::powi(beta1, 4));
            let v = (beta2 * vs[i] + (1.0 - beta2) * g * g) / (1.0 - f64::powi(beta2, 4));
            p - lr * m / (v.sqrt() + eps)
        };
        let expected: Vec<f64> = (0..ps.len()).map(next).collect();
        let [lr, beta1, beta2, eps, weight_decay] =
            [lr, beta1, beta2, eps, decay].map(|x| Value::float(x).unwrap());
        let tuning = AdamTuning { lr, betas: [beta1, beta2], eps, weight_decay };
        on_every_target(|| {
            let tensors =
                [&p, &m, &v, &Value::float(3.0).unwrap()].map(|value| Tensor::new(value).unwrap());
            let [parameter, mean, square, steps] = &tensors;
            adam.step(&AdamState { parameter, mean, square, steps }, &g, &tuning).unwrap();
            assert_close(&parameter.read().unwrap(), &expected, rounding(dtype, 0));
            assert_eq!(steps.array().unwrap().item(), Ok(Scalar::Float(4.0)));
        });
    });
}

#[test]
fn the_finite_check_finds_one_bad_element_anywhere() {
    for_seeds(60, |rng| {
        let mut data = vec![1e30f32; rng.extent(200_000)];
        let named = |data: &[f32]| {
            [("x".to_owned(), Array::from_slice(&[data.len()], data).unwrap().into())]
        };
        on_every_target(|| assert_eq!(check_finite(&named(&data), false), Ok(())));
        assert!(matches!(check_finite(&named(&data), true), Err(Error::NonFinite(_))));
        let position = rng.below(data.len());
        data[position] = rng.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
        on_every_target(|| {
            assert!(matches!(check_finite(&named(&data), false), Err(Error::NonFinite(_))))
        });
    });
}

#[test]
fn random_numbers_are_uniform_and_the_same_on_every_target() {
    for dtype in [DType::F32, DType::F64] {
        let draw =
            || Generator::new(7).unwrap().uniform(&Type::new(dtype, &[100_001]).unwrap()).unwrap();
        let drawn = numbers(&draw());
        let mut bins = [0.0f64; 10];
        drawn.iter().for_each(|x| bins[(x * 10.0) as usize] += 1.0);
        // The 99.9th percentile of chi-squared with nine degrees of freedom.
        assert!(bins.iter().map(|count| (count - 1e4).powi(2) / 1e4).sum::<f64>() < 27.9);
        on_every_target(|| assert_close(&draw(), &drawn, 0.0));
    }
}
