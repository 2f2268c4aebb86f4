//! The kernels that pass along an axis equal plain loops, in any layout, at every instruction set.

use super::kernels::{on_every_target, shape};
use crate::Tensor;
use crate::backend::cpu::{Ramp, ramps};
use crate::base::{DType, Layout, Scalar, View};
use crate::ir::{Fold, Map, Op, Resample, Windows};
use crate::memory::Array;
use crate::testing::{Rng, assert_close, for_seeds, numbers, rounding};
use crate::value::Value;

/// A shape of at least one axis, and one of its axes.
fn shape_and_axis(rng: &mut Rng, limit: usize) -> (Vec<usize>, usize) {
    let mut shape = shape(rng, limit);
    let axis = rng.below(shape.len() + 1);
    shape.insert(axis, rng.extent(20));
    (shape, axis)
}

/// Applies `change` to each line along `axis`, and gives the results in row-major order.
fn by_lines(value: &Value, axis: usize, change: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let (len, inner) = (value.shape()[axis], value.shape()[axis + 1..].iter().product::<usize>());
    let mut results = Vec::new();
    for block in numbers(value).chunks(len * inner) {
        let line = |column| block[column..].iter().step_by(inner).copied().collect::<Vec<_>>();
        let lines: Vec<Vec<f64>> = (0..inner).map(|column| change(&line(column))).collect();
        results.extend((0..lines[0].len()).flat_map(|i| lines.iter().map(move |line| line[i])));
    }
    results
}

fn of_slice<T: crate::Element>(shape: &[usize], elements: &[T]) -> Value {
    Array::from_slice(shape, elements).unwrap().into()
}

#[test]
fn flips_reverse_each_named_axis() {
    for_seeds(300, |rng| {
        let (dtype, shape) = (rng.pick(&[DType::Bool, DType::F32, DType::F64]), shape(rng, 300));
        let value = rng.value(dtype, &shape);
        let axes: Vec<usize> = (0..shape.len()).filter(|_| rng.one_in(2)).collect();
        let mut expected = numbers(&value);
        for &axis in &axes {
            let reversed = |line: &[f64]| line.iter().rev().copied().collect();
            expected = by_lines(&of_slice(&shape, &expected), axis, reversed);
        }
        on_every_target(|| assert_close(&value.flip(&axes).unwrap(), &expected, 0.0));
    });
}

#[test]
fn resampling_and_its_transpose_equal_a_sparse_product() {
    for_seeds(300, |rng| {
        let ((mut shape, axis), dtype) = (shape_and_axis(rng, 60), rng.float_dtype());
        let (old, new, taps) = (shape[axis], rng.extent(12), rng.extent(4));
        let places: Vec<i64> = (0..new * taps).map(|_| rng.below(old + 2) as i64 - 1).collect();
        let weights = rng.value(dtype, &[new, taps]);
        let transposed = rng.one_in(2);
        shape[axis] = if transposed { new } else { old };
        let (data, factors) = (rng.value(dtype, &shape), numbers(&weights));
        let expected = by_lines(&data, axis, |line| {
            let mut sums = vec![0.0; if transposed { old } else { new }];
            for tap in (0..places.len()).filter(|&tap| (0..old as i64).contains(&places[tap])) {
                let mut ends = [tap / taps, places[tap] as usize];
                ends.rotate_left(usize::from(transposed));
                sums[ends[0]] += factors[tap] * line[ends[1]];
            }
            sums
        });
        on_every_target(|| {
            let op = Op::from(Resample { axis, old, transposed });
            let found = op.apply(&[&data, &of_slice(&[new, taps], &places), &weights]).unwrap();
            assert_close(&found[0], &expected, rounding(dtype, places.len()));
        });
    });
}

#[test]
fn windows_are_copied_out_and_added_back() {
    for_seeds(300, |rng| {
        let (shape, axis) = shape_and_axis(rng, 20);
        let (extent, step) = (shape[axis], rng.extent(5));
        let (data, size) = (rng.value(DType::F64, &shape), rng.extent(extent));
        let places = || (0..=extent - size).step_by(step).flat_map(|start| start..start + size);
        let windows = data.windows(axis, size, step).unwrap();
        assert_close(&windows, &by_lines(&data, axis, |x| places().map(|i| x[i]).collect()), 0.0);
        let repeats = |i| places().filter(|&place| place == i).count() as f64;
        let sums = by_lines(&data, axis, |x| (0..extent).map(|i| x[i] * repeats(i)).collect());
        let back = Op::from(Windows { axis, extent, size, step, transposed: true });
        assert_close(&back.apply(&[&windows]).unwrap()[0], &sums, 1e-13);
    });
}

#[test]
fn running_sums_and_softmax_equal_plain_loops_along_any_axis() {
    for_seeds(200, |rng| {
        let ((shape, axis), dtype) = (shape_and_axis(rng, 60), rng.float_dtype());
        let value = rng.value(dtype, &shape);
        let sums = by_lines(&value, axis, |x| (0..x.len()).map(|i| x[..=i].iter().sum()).collect());
        let carried = by_lines(&value, axis, |x| {
            let mut y = x.to_vec();
            (1..x.len()).rev().for_each(|i| y[i - 1] += x[i] * y[i]);
            y
        });
        let logs = by_lines(&value, axis, |line| {
            let total: f64 = line.iter().map(|x| x.exp()).sum();
            line.iter().map(|x| x - total.ln()).collect()
        });
        let shares: Vec<f64> = logs.iter().map(|x| x.exp()).collect();
        let tolerance = rounding(dtype, shape[axis]);
        on_every_target(|| {
            assert_close(&value.cumsum(axis).unwrap(), &sums, tolerance);
            assert_close(&value.recurrence(&value, axis, true).unwrap(), &carried, tolerance);
            assert_close(&value.softmax(axis, true).unwrap(), &logs, tolerance);
            assert_close(&value.softmax(axis, false).unwrap(), &shares, tolerance);
        });
    });
}

#[test]
fn products_and_sums_without_nan_equal_plain_loops() {
    for_seeds(200, |rng| {
        let (dtype, shape) = (rng.float_dtype(), [rng.extent(700), rng.extent(700)]);
        let (value, axis) = (rng.value(dtype, &shape), rng.below(2));
        let factors = value.scale(0.01).unwrap().exp().unwrap();
        let is_high = Map::Lt.of(&[&value.constant(0.8).unwrap(), &value]).unwrap();
        let holed = is_high.select(&value.constant(f64::NAN).unwrap(), &value).unwrap();
        let products = by_lines(&factors, axis, |line| vec![line.iter().product()]);
        let sums = by_lines(&holed, axis, |line| vec![line.iter().filter(|x| !x.is_nan()).sum()]);
        let tolerance = rounding(dtype, shape[axis]);
        on_every_target(|| {
            let reduced = |value: &Value, fold| value.reduce(fold, &[axis], true).unwrap();
            assert_close(&reduced(&factors, Fold::Product), &products, tolerance);
            assert_close(&reduced(&holed, Fold::NanSum), &sums, tolerance);
        });
    });
}

#[test]
fn rows_that_share_their_indices_are_gathered_and_scattered_alike() {
    for_seeds(100, |rng| {
        let [rows, old, new] = [rng.extent(40), rng.extent(3000), rng.extent(3000)];
        let mut places = vec![0; new];
        for i in 1..new {
            places[i] = if rng.one_in(20) { rng.below(old) } else { (places[i - 1] + 1) % old };
        }
        let index = of_slice(&[new], &places.iter().map(|&i| i as i64).collect::<Vec<_>>());
        let index = index.broadcast_to(&[rows, new]).unwrap();
        let data = of_slice(&[rows, old], &numbers(&rng.value(DType::F64, &[rows, old])));
        let found = data.gather(1, &index).unwrap();
        assert_close(&found, &by_lines(&data, 1, |x| places.iter().map(|&i| x[i]).collect()), 0.0);
        let sums = by_lines(&data, 1, |x| {
            let mut sums = x.to_vec();
            places.iter().for_each(|&i| sums[i] += x[i]);
            sums
        });
        assert_close(&data.scatter(1, &index, &found, true).unwrap(), &sums, 0.0);
    });
}

#[test]
fn a_join_of_many_short_rows_keeps_every_element() {
    for_seeds(10, |rng| {
        let (rows, widths) = (rng.between(20_000, 30_000), [(); 3].map(|()| rng.between(1, 9)));
        let parts = widths.map(|width| rng.value(DType::F64, &[rows, width]));
        let elements = parts.each_ref().map(numbers);
        let row = |row: usize| {
            (0..3).flat_map(|i| &elements[i][row * widths[i]..][..widths[i]]).collect::<Vec<_>>()
        };
        let expected: Vec<f64> = (0..rows).flat_map(row).copied().collect();
        assert_close(&Value::concat(&parts, 1).unwrap(), &expected, 0.0);
    });
}

#[test]
fn nonzero_lists_the_true_elements_in_order() {
    for_seeds(200, |rng| {
        let shape = shape(rng, 300);
        let (mask, strides) = (rng.value(DType::Bool, &shape), Layout::row_major(&shape).strides);
        let positions = numbers(&mask).into_iter().enumerate().filter(|pair| pair.1 != 0.0);
        let indices = |(position, _): (usize, f64)| {
            strides.iter().zip(&shape).map(move |(stride, n)| (position / stride % n) as f64)
        };
        assert_close(
            &mask.nonzero().unwrap(),
            &positions.flat_map(indices).collect::<Vec<_>>(),
            0.0,
        );
    });
}

#[test]
fn ramps_follow_one_another() {
    let whole = Ramp { origin: Scalar::Int(7), step: Scalar::Int(-3), range: 2..50_000 };
    let halves =
        Ramp { origin: Scalar::Float(1.0), step: Scalar::Float(0.5), range: -9..1_100_000 };
    let first = whole.range.clone().map(|i| (7 - 3 * i) as f64);
    let expected: Vec<f64> =
        first.chain(halves.range.clone().map(|i| 1.0 + i as f64 / 2.0)).collect();
    on_every_target(|| {
        let found = ramps(&[whole.clone(), halves.clone()], DType::F32).unwrap();
        assert_close(&found.into(), &expected, 0.0);
    });
}

#[test]
fn powers_and_logarithms_of_singles_match_the_standard_library() {
    let mut edges = vec![0.0, 1e-40, 0.3, 0.5, 1.0, 2.0, 2.5, 3.0, 10.0, 1e3, 1e10, 16_777_215.0];
    edges.extend([f32::MAX, f32::INFINITY, f32::NAN]);
    edges.extend(edges.clone().iter().map(|x| -x));
    let (column, row) = (of_slice(&[edges.len(), 1], &edges), of_slice(&[edges.len()], &edges));
    let check = |found: crate::Result<Value>, expected: Vec<f64>, ulps: i64| {
        for (found, expected) in numbers(&found.unwrap()).into_iter().zip(expected) {
            let [a, b] = [found, expected].map(|x| i64::from((x as f32).to_bits()));
            let allowed = if expected.fract() == 0.0 && expected.abs() < 1e7 { 0 } else { ulps };
            let agrees = (a - b).abs() <= allowed || found.is_nan() && expected.is_nan();
            assert!(agrees, "{found} is not {expected}");
        }
    };
    let wide = || edges.iter().map(|&x| f64::from(x));
    on_every_target(|| {
        let powers = wide().flat_map(|a| wide().map(move |b| a.powf(b)));
        check(Map::Pow.of(&[&column, &row]), powers.collect(), 1);
        check(Map::Log2.of(&[&row]), wide().map(f64::log2).collect(), 2);
        check(Map::Log10.of(&[&row]), wide().map(f64::log10).collect(), 2);
    });
}

#[test]
fn a_chain_of_comparisons_and_choices_equals_a_plain_loop() {
    for_seeds(300, |rng| {
        let (dtype, len) = (rng.float_dtype(), rng.extent(400));
        // Whole numbers tie, and the roots of the negative ones are NaN.
        let draw = |rng: &mut Rng| {
            Map::Floor.of(&[&rng.value(dtype, &[len]).scale(2.0).unwrap()]).unwrap()
        };
        let inputs = [draw(rng), draw(rng), Map::Sqrt.of(&[&draw(rng)]).unwrap()];
        let steps: Vec<(Map, [usize; 4])> = (3..rng.between(4, 8))
            .map(|known| {
                (
                    rng.pick(&[Map::Lt, Map::Le, Map::Eq, Map::Ne]),
                    [(); 4].map(|()| rng.below(known)),
                )
            })
            .collect();
        let mut expected: Vec<Vec<f64>> = inputs.iter().map(numbers).collect();
        for &(map, picks) in &steps {
            let choose = |i: usize| {
                let [a, b, yes, no] = picks.map(|pick| expected[pick][i]);
                let holds = match map {
                    Map::Lt => a < b,
                    Map::Le => a <= b,
                    _ => (a == b) == (map == Map::Eq),
                };
                if holds { yes } else { no }
            };
            expected.push((0..len).map(choose).collect());
        }
        let function = std::sync::Arc::new(move |inputs: &[Value]| {
            let mut values = inputs.to_vec();
            for &(map, picks) in &steps {
                let [a, b, yes, no] = picks.map(|pick| &values[pick]);
                values.push(map.of(&[a, b])?.select(yes, no)?);
            }
            Ok(values.split_off(values.len() - 1))
        });
        on_every_target(|| {
            let found = crate::ops::fuse(function.clone(), &inputs).unwrap();
            assert_close(&found[0], &expected[expected.len() - 1], 0.0);
        });
    });
}

#[test]
fn a_fused_update_of_a_view_changes_only_its_own_elements() {
    for_seeds(200, |rng| {
        let (dtype, shape) = (rng.float_dtype(), [rng.extent(90), rng.extent(2000)]);
        let (step, map) = (rng.extent(3).min(shape[1]), rng.pick(&[Map::Abs, Map::Floor]));
        let span = crate::ops::Span { start: 0, len: shape[1].div_ceil(step), step };
        let (old, other) = (rng.value(dtype, &shape), rng.value(dtype, &[shape[0], span.len]));
        let (mut expected, addends) = (numbers(&old), numbers(&other));
        for (i, addend) in addends.iter().enumerate() {
            let x = &mut expected[i / span.len * shape[1] + i % span.len * step];
            *x = addend + if map == Map::Abs { x.abs() } else { x.floor() };
        }
        on_every_target(|| {
            let tensor = Tensor::new(&old.scale(1.0).unwrap()).unwrap();
            let view = tensor.view(View::along(&shape, 1, span)).unwrap();
            let change = move |inputs: &[Value]| Ok(vec![map.of(&[&inputs[0]])?.add(&inputs[1])?]);
            view.update_fused(&change, vec![other.clone()]).unwrap();
            assert_close(&tensor.read().unwrap(), &expected, rounding(dtype, 0));
        });
    });
}
