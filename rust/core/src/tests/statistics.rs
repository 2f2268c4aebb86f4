//! Norms, variances, distances and ranks equal plain loops, in any layout, at every instruction set.

use crate::memory::Array;
use crate::testing::{assert_close, fast_targets, for_seeds, numbers, rounding};
use crate::value::Value;

const ORDERS: [f64; 6] = [1.0, 2.0, 2.0, 2.0, 3.5, f64::INFINITY];

fn norm(p: f64, elements: impl Iterator<Item = f64>) -> f64 {
    match p.is_finite() {
        true => elements.map(|x| x.abs().powf(p)).sum::<f64>().powf(1.0 / p),
        false => elements.map(f64::abs).fold(0.0, f64::max),
    }
}

/// The elements along the middle one of three axes, for each place on the others.
fn lines(value: &Value) -> Vec<Vec<f64>> {
    numbers(&value.permute(&[0, 2, 1]).unwrap()).chunks(value.shape()[1]).map(Vec::from).collect()
}

#[test]
fn norms_and_variances_equal_plain_sums() {
    for_seeds(60, |rng| {
        let limits = rng.pick(&[[3, 3000, 20], [3, 20, 1100]]);
        let (dtype, shape, p) =
            (rng.float_dtype(), limits.map(|n| rng.extent(n)), rng.pick(&ORDERS));
        let (x, count) = (rng.value(dtype, &shape), shape[1] as f64);
        let each = |f: &dyn Fn(&[f64]) -> f64| lines(&x).iter().map(|it| f(it)).collect::<Vec<_>>();
        let mean = |line: &[f64]| line.iter().sum::<f64>() / count;
        let deviation = |line: &[f64]| {
            let centre = mean(line);
            norm(2.0, line.iter().map(|x| x - centre)) / count.sqrt()
        };
        let norms = each(&|line| norm(p, line.iter().copied()));
        let (means, deviations, tolerance) =
            (each(&mean), each(&deviation), rounding(dtype, shape[1]));
        for target in fast_targets() {
            target.scope(|| {
                assert_close(&x.norm(p, &[1]).unwrap(), &norms, 4.0 * tolerance);
                let [dispersion, mean] = x.variance(&[1], 0.0, true).unwrap();
                assert_close(&dispersion, &deviations, tolerance);
                assert_close(&mean, &means, tolerance);
            });
        }
    });
}

#[test]
fn distances_and_their_gradient_equal_plain_sums() {
    for_seeds(60, |rng| {
        let limits = rng.pick(&[[2, 30, 300, 20], [2, 300, 20, 40], [1, 9, 40, 600]]);
        let (dtype, [stack, m, n, d]) = (rng.float_dtype(), limits.map(|n| rng.extent(n)));
        let [a, b, grad] = [[m, d], [n, d], [m, n]].map(|[x, y]| rng.value(dtype, &[stack, x, y]));
        let (p, [left, right, weights]) = (rng.pick(&ORDERS), [&a, &b, &grad].map(numbers));
        let (mut distances, mut gradient) = (Vec::new(), vec![0.0; left.len()]);
        for (pair, weight) in weights.iter().enumerate() {
            let (own, other) = (pair / n * d, (pair / n / m * n + pair % n) * d);
            let differences = (0..d).map(|k| left[own + k] - right[other + k]);
            let distance = norm(p, differences.clone());
            distances.push(distance);
            for (sum, x) in gradient[own..].iter_mut().zip(differences) {
                *sum += weight * x.signum() * (x.abs() / distance).powf(p - 1.0);
            }
        }
        for target in fast_targets() {
            target.scope(|| {
                let found = a.cdist(&b, p).unwrap();
                assert_close(&found, &distances, 16.0 * rounding(dtype, d));
                let found = a.cdist_backward(&b, &grad, &found, p).unwrap();
                assert_close(&found, &gradient, 4.0 * rounding(dtype, n + d));
            });
        }
    });
}

#[test]
fn any_ranks_are_those_of_a_stable_sort() {
    for_seeds(100, |rng| {
        let (len, levels, descending) = (rng.extent(3000), rng.extent(5000), rng.one_in(2));
        let keys: Vec<i64> = (0..len).map(|_| rng.below(levels) as i64 - 7).collect();
        let x = Value::from(Array::from_slice(&[len], &keys).unwrap());
        let x = if rng.one_in(3) { x } else { x.cast(rng.float_dtype()).unwrap() };
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by_key(|&position| if descending { -keys[position] } else { keys[position] });
        let end = rng.extent(len);
        for ranks in [0..len, 0..end, rng.below(end)..end] {
            let expected: Vec<f64> = order[ranks.clone()].iter().map(|&at| at as f64).collect();
            for target in fast_targets() {
                let found = target.scope(|| x.ranked(0, descending, ranks.clone()));
                assert_close(&found.unwrap(), &expected, 0.0);
            }
        }
    });
}
