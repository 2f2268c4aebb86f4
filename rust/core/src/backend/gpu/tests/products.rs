//! Matrix products and convolutions, with every epilogue.

use super::{Case, LIMIT, Tuning};
use crate::base::DType;
use crate::ir::{Activation, Conv, Epilogue, Matmul, Op, Role};
use crate::testing::{Rng, for_seeds, rounding};
use crate::value::Value;

/// Appends the inputs of a random epilogue.
fn epilogue(rng: &mut Rng, inputs: &mut Vec<Value>, result: &[usize], channel: usize) -> Epilogue {
    let activation =
        rng.pick(&[Activation::None, Activation::None, Activation::Relu, Activation::ReluBackward]);
    let epilogue = Epilogue { bias: rng.one_in(3), addend: rng.one_in(3), activation };
    let mut bias = vec![1; result.len() - channel];
    bias[0] = result[channel];
    let parts = [
        (epilogue.bias, &bias[..]),
        (epilogue.addend, result),
        (activation == Activation::ReluBackward, result),
    ];
    inputs.extend(parts.iter().filter(|part| part.0).map(|part| rng.value(DType::F32, part.1)));
    epilogue
}

fn check_matmul(rng: &mut Rng, stack: &[usize], [m, k, n]: [usize; 3], limit: usize) {
    let shared: Vec<usize> =
        stack.iter().map(|&extent| if rng.one_in(3) { 1 } else { extent }).collect();
    let shapes = [[stack, &[m, k]].concat(), [&shared, &[k, n][..]].concat()];
    let mut inputs = shapes.map(|shape| rng.value(DType::F32, &shape)).to_vec();
    let epilogue = epilogue(rng, &mut inputs, &[stack, &[m, n]].concat(), stack.len() + 1);
    Case { limit, ..Case::new(Op::Matmul(Matmul { epilogue, ..Matmul::default() }), &inputs) }
        .check(rounding(DType::F32, k));
}

#[test]
fn products_of_any_shape_and_layout_equal_the_cpus() {
    for_seeds(60, |rng| {
        let (stack, depth) = (rng.pick(&[&[][..], &[], &[3], &[2, 3]]), rng.extent(70) - 1);
        let shape = [rng.extent(140), depth, rng.extent(140)];
        check_matmul(rng, stack, shape, LIMIT);
    });
}

#[test]
fn long_sums_are_cut_into_parts() {
    let shapes = [[9, 70_000, 10], [3, 70_000, 5], [40, 70_000, 1], [17, 1000, 33]];
    for_seeds(1, |rng| shapes.into_iter().for_each(|shape| check_matmul(rng, &[], shape, LIMIT)));
}

#[test]
fn products_past_the_binding_limit_are_cut_along_any_axis() {
    let shapes = [[200, 9, 10], [10, 9, 200], [10, 200, 12], [1, 3000, 2], [50, 50, 50]];
    for_seeds(2, |rng| {
        let stack = rng.pick(&[&[][..], &[2]]);
        shapes.into_iter().for_each(|shape| check_matmul(rng, stack, shape, 1024));
    });
}

#[test]
fn partial_sums_past_the_binding_limit_are_added_up_in_turns() {
    // Factors whose lines repeat take little room, so only the sums are large.
    for_seeds(1, |rng| {
        let k = 1500;
        let inputs = [
            rng.value(DType::F32, &[1, k]).broadcast_to(&[40, k]).unwrap(),
            rng.value(DType::F32, &[k, 1]).broadcast_to(&[k, 44]).unwrap(),
        ];
        let case = Case { limit: 4096, ..Case::new(Op::Matmul(Matmul::default()), &inputs) };
        assert!(case.commands().unwrap().passes.len() > 2);
        case.check(rounding(DType::F32, k));
    });
}

#[test]
fn convolutions_equal_the_cpus_in_all_three_directions() {
    for_seeds(25, |rng| {
        let batch = rng.pick(&[0, 1, 2, 3, 12]);
        let shape = rng.geometry(batch, 12, 24);
        for result in [Role::Output, Role::Input, Role::Weight] {
            let mut inputs =
                result.factors().map(|role| rng.value(DType::F32, &shape.dims(role))).to_vec();
            let (dims, mut op) = (
                shape.dims(result),
                Conv {
                    result,
                    shape: shape.clone(),
                    epilogue: Epilogue::default(),
                    precision: Default::default(),
                },
            );
            if result != Role::Weight {
                op.epilogue = epilogue(rng, &mut inputs, &dims, 1);
            }
            let terms = shape.work() / dims.iter().product::<usize>().max(1);
            Case::new(Op::Conv(op), &inputs).check(rounding(DType::F32, 2 * terms));
        }
    });
}

#[test]
fn any_tuning_gives_the_same_products() {
    for_seeds(24, |rng| {
        // Multiples of 4 take vector loads.
        let [m, k, n] = [70, 90, 70].map(|most| rng.pick(&[1, 4, 4]) * rng.extent(most));
        let inputs = [[m, k], [k, n]].map(|shape| rng.value(DType::F32, &shape));
        let case = Case::new(Op::Matmul(Matmul::default()), &inputs);
        case.tuned(rng).check(rounding(DType::F32, k));
    });
}

#[test]
fn the_largest_tiles_equal_the_cpus() {
    for_seeds(3, |rng| {
        let inputs = [[8, 250, 36], [8, 36, 260]].map(|shape| rng.value(DType::F32, &shape));
        let tuning = Tuning { busy: 32, ..Tuning::default() };
        let case = Case { tuning, ..Case::new(Op::Matmul(Matmul::default()), &inputs) };
        assert!(case.commands().unwrap().passes[0].code.contains("sums[63]"));
        case.check(rounding(DType::F32, 36));
    });
}
