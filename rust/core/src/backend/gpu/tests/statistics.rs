//! Norms, variances, distances, running products and searches.

use super::Case;
use crate::base::DType;
use crate::ir::{
    Distances, DistancesBackward, Fold, Norm, Op, Order, Reduce, Running, Scan, SearchSorted,
    Variance,
};
use crate::testing::{Rng, for_seeds};
use crate::value::Value;

const ORDERS: [f64; 8] = [0.0, 1.0, 2.0, f64::INFINITY, f64::NEG_INFINITY, 0.5, 3.0, -1.5];
/// At the outer two, squares are out of range.
const SCALES: [f64; 3] = [1e-25, 1.0, 1e25];

fn scaled(rng: &mut Rng, shape: &[usize], scale: f64) -> Value {
    rng.value(DType::F32, shape).scale(scale).unwrap()
}

#[test]
fn norms_and_deviations_equal_the_cpus_at_any_magnitude() {
    for_seeds(3, |rng| {
        let shape = rng.pick(&[[2, 20_000, 1], [3, 40, 5], [1, 700, 40]]);
        let over = Reduce { fold: Fold::Sum, axes: 0b10 };
        for scale in SCALES {
            let x = [scaled(rng, &shape, scale)];
            for order in ORDERS.map(Order::from) {
                Case::new(Op::Norm(Norm { order, over }), &x).check_with(|norm| 2e-5 * norm);
            }
            let op = Variance { over, correction: 1.0f64.into(), root: scale != 1.0 };
            Case::new(Op::Variance(op), &x).check(1e-5 * scale);
        }
    });
}

#[test]
fn equal_elements_have_no_variance_at_all() {
    for_seeds(4, |rng| {
        let x = scaled(rng, &[1, 5], 1e4).broadcast_to(&[1000, 5]).unwrap();
        let over = Reduce { fold: Fold::Sum, axes: 0b1 };
        let op = Variance { over, correction: 0.0.into(), root: rng.one_in(2) };
        Case::new(Op::Variance(op), &[x]).check(0.0);
    });
}

#[test]
fn distances_and_their_gradient_equal_the_cpus() {
    for_seeds(1, |rng| {
        for (order, scale) in
            ORDERS.map(Order::from).into_iter().flat_map(|order| SCALES.map(|it| (order, it)))
        {
            let [a, b] = [5, 7].map(|rows| scaled(rng, &[2, rows, 19], scale));
            let (distances, grad) = (a.cdist(&b, order.p()).unwrap(), scaled(rng, &[2, 5, 7], 1.0));
            let inputs = [a, b, grad, distances];
            Case::new(Op::Distances(Distances { order }), &inputs[..2]).check_with(|x| 2e-5 * x);
            Case::new(Op::DistancesBackward(DistancesBackward { order }), &inputs)
                .check_with(|x| 1e-4 * (x.abs() + 10.0));
        }
    });
}

#[test]
fn products_recurrences_and_searches_equal_the_cpus() {
    for_seeds(12, |rng| {
        let shape = [rng.extent(70), rng.extent(70)];
        let inputs = [(); 2].map(|()| rng.value(DType::F32, &shape));
        let op = Scan { running: Running::Linked, axis: rng.below(2), reverse: rng.one_in(2) };
        Case::new(Op::Scan(op), &inputs).check(1e-5);
        let product = Scan { running: Running::Product, reverse: false, ..op };
        Case::new(Op::Scan(product), &inputs[..1]).check(1e-6);
        let rows = inputs[0].gather(1, &inputs[0].argsort(1, false).unwrap()).unwrap();
        let search = Op::SearchSorted(SearchSorted { right: rng.one_in(2) });
        Case::new(search, &[rows, rng.pick(&inputs)]).check(0.0);
    });
}
