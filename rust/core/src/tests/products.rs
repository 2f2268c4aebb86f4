//! Matmul and the three convolutions equal the scalar reference, on random geometry and layouts,
//! with every epilogue, at every instruction set.

use std::sync::Arc;

use crate::backend::cpu::Path;
use crate::base::DType;
use crate::ir::{Activation, Conv, ConvOptions, ConvShape, Epilogue, Map, Matmul, Op, Role};
use crate::testing::{Rng, assert_close, fast_targets, for_seeds, numbers, rounding, target};
use crate::value::Value;

/// Checks `make(epilogue)` on every target against the scalar product and separate elementwise ops.
fn check(
    rng: &mut Rng,
    make: impl Fn(Epilogue) -> Op,
    factors: [Value; 2],
    channel: Option<usize>,
    terms: usize,
) {
    let dtype = factors[0].dtype();
    let mut inputs = factors.to_vec();
    let run =
        |op: Op, inputs: &[Value]| op.apply(&inputs.iter().collect::<Vec<_>>()).unwrap().remove(0);
    let mut expected = target(Path::Scalar).scope(|| run(make(Epilogue::default()), &inputs));
    let (shape, mut epilogue) = (expected.shape().to_vec(), Epilogue::default());
    if let Some(channel) = channel.filter(|_| rng.one_in(2)) {
        let activation = rng.pick(&[Activation::None, Activation::Relu, Activation::ReluBackward]);
        epilogue = Epilogue { bias: rng.one_in(2), addend: rng.one_in(2), activation };
        let mut bias_shape = vec![1; shape.len() - channel];
        bias_shape[0] = shape[channel];
        for (_, shape) in
            [(epilogue.bias, &bias_shape), (epilogue.addend, &shape)].iter().filter(|part| part.0)
        {
            inputs.push(rng.value(dtype, shape));
            expected = expected.add(&inputs[inputs.len() - 1]).unwrap();
        }
        if activation == Activation::Relu {
            expected = expected.relu().unwrap();
        } else if activation == Activation::ReluBackward {
            inputs.push(rng.value(dtype, &shape));
            expected = Map::Gate.of(&[&expected, &inputs[inputs.len() - 1]]).unwrap();
        }
    }
    let expected = numbers(&expected);
    for target in fast_targets().into_iter().chain([target(Path::Scalar)]) {
        println!("{target:?}");
        assert_close(
            &target.scope(|| run(make(epilogue), &inputs)),
            &expected,
            rounding(dtype, terms),
        );
    }
}

fn check_matmul(rng: &mut Rng, batch: &[usize], [m, k, n]: [usize; 3]) {
    let dtype = rng.float_dtype();
    let factors = [[m, k], [k, n]].map(|matrix| {
        let mut shape: Vec<usize> =
            batch.iter().map(|&n| if rng.one_in(4) { 1 } else { n }).collect();
        shape.extend(matrix);
        rng.value(dtype, &shape)
    });
    check(rng, |epilogue| Op::Matmul(Matmul { epilogue }), factors, Some(batch.len() + 1), k);
}

#[test]
fn matmul_equals_the_reference() {
    for_seeds(1500, |rng| {
        let batch = rng.pick(&[&[][..], &[], &[], &[3], &[2, 3]]);
        let mut extents = [(); 3].map(|()| rng.extent(70));
        extents[rng.below(3)] *= usize::from(!rng.one_in(30));
        check_matmul(rng, batch, extents);
    });
}

#[test]
fn blocked_and_split_matmul_equals_the_reference() {
    for_seeds(150, |rng| {
        let extents = [rng.between(300, 2500), rng.extent(150), rng.extent(50)];
        let order = rng.permutation(3);
        check_matmul(rng, &[], [0, 1, 2].map(|i| extents[order[i]]));
    });
}

#[test]
fn large_matmul_equals_the_reference() {
    for_seeds(12, |rng| {
        let extents = [rng.between(24, 600), rng.between(200, 600), rng.between(60, 300)];
        let order = rng.permutation(3);
        check_matmul(rng, &[], [0, 1, 2].map(|i| extents[order[i]]));
    });
}

#[test]
fn the_scalar_matmul_is_the_definition() {
    for_seeds(50, |rng| {
        let [m, k, n] = [(); 3].map(|()| rng.extent(9));
        let (a, b) = (rng.value(DType::F64, &[m, k]), rng.value(DType::F64, &[k, n]));
        let (x, y) = (numbers(&a), numbers(&b));
        let dot = |at: usize| (0..k).map(|i| x[at / n * k + i] * y[i * n + at % n]).sum();
        let product = target(Path::Scalar).scope(|| a.matmul(&b).unwrap());
        assert_close(&product, &(0..m * n).map(dot).collect::<Vec<_>>(), 1e-14);
    });
}

fn check_convolutions(rng: &mut Rng, shape: &Arc<ConvShape>) {
    let dtype = rng.float_dtype();
    for result in [Role::Output, Role::Input, Role::Weight] {
        println!("{result:?} of {shape:?}");
        let factors = result.factors().map(|role| rng.value(dtype, &shape.dims(role)));
        let terms = shape.work() / shape.dims(result).iter().product::<usize>().max(1);
        let make = |epilogue| Op::Conv(Conv { result, shape: shape.clone(), epilogue });
        check(rng, make, factors, (result != Role::Weight).then_some(1), 2 * terms);
    }
}

#[test]
fn convolutions_equal_the_reference() {
    for_seeds(400, |rng| {
        let batch = rng.pick(&[0, 1, 1, 2, 2, 3, 3, 5]);
        let shape = rng.geometry(batch, 10, 36);
        check_convolutions(rng, &shape);
    });
}

#[test]
fn blocked_convolutions_equal_the_reference() {
    for_seeds(30, |rng| {
        let (batch, side) = rng.pick(&[(1, 70), (3, 40), (37, 12)]);
        let shape = rng.geometry(batch, side, 24);
        check_convolutions(rng, &shape);
    });
}

#[test]
fn winograd_convolutions_equal_the_reference() {
    for_seeds(40, |rng| {
        let (batch, side, channels) =
            rng.pick(&[(1, 26, 40), (2, 14, 40), (9, 7, 40), (1, 9, 150)]);
        let [inputs, outputs] = [(); 2].map(|()| rng.between(16, channels));
        let [height, width] = [(); 2].map(|()| rng.between(side - 3, side));
        let padding = [(); 2].map(|()| [(); 2].map(|()| rng.pick(&[0, 1, 1, 1, 3])));
        let options = ConvOptions { padding, ..ConvOptions::default() };
        let shape = ConvShape::new(
            "conv2d",
            &[batch, inputs, height, width],
            &[outputs, inputs, 3, 3],
            &options,
        );
        check_convolutions(rng, &Arc::new(shape.unwrap()));
    });
}

#[test]
fn a_nan_in_an_image_spoils_only_the_windows_that_hold_it() {
    for_seeds(8, |rng| {
        let options = ConvOptions { padding: [[1; 2]; 2], ..ConvOptions::default() };
        let shape = Arc::new(
            ConvShape::new("conv2d", &[1, 32, 15, 16], &[32, 32, 3, 3], &options).unwrap(),
        );
        let result = rng.pick(&[Role::Output, Role::Input]);
        let [image, weight] = result.factors().map(|role| rng.value(DType::F32, &shape.dims(role)));
        let factors = [rng.sprinkled(image, -0.998, f64::NAN), weight];
        check(
            rng,
            |epilogue| Op::Conv(Conv { result, shape: shape.clone(), epilogue }),
            factors,
            Some(1),
            576,
        );
    });
}

/// The three directions are one trilinear form, so each, dotted with its own role, gives one number.
#[test]
fn the_scalar_convolutions_are_transposes_of_one_another() {
    for_seeds(100, |rng| {
        let shape = rng.geometry(2, 7, 4);
        let roles = [Role::Input, Role::Weight, Role::Output];
        let tensors = roles.map(|role| rng.value(DType::F64, &shape.dims(role)));
        let forms = roles.map(|result| {
            let factors = result.factors().map(|role| &tensors[role as usize]);
            let found =
                target(Path::Scalar).scope(|| Conv::op(result, &shape).apply(&factors).unwrap());
            let pairs = numbers(&found[0]).into_iter().zip(numbers(&tensors[result as usize]));
            pairs.map(|(a, b)| a * b).sum::<f64>()
        });
        assert!((forms[0] - forms[2]).abs() < 1e-11 && (forms[1] - forms[2]).abs() < 1e-11);
    });
}
