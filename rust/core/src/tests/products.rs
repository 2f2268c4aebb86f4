//! Matmul and the three convolutions equal the scalar reference, on random geometry and layouts,
//! with every epilogue, at every instruction set.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::backend::Operand;
use crate::backend::cpu::{Path, Request, select};
use crate::base::{DType, Layout, Result};
use crate::function::{Workspace, compile};
use crate::ir::{Activation, Conv, ConvOptions, ConvShape, Epilogue, Map, Matmul, Op, Role};
use crate::tensor::Tensor;
use crate::tensor::stand_in::Argument;
use crate::testing::{Rng, assert_close, fast_targets, for_seeds, numbers, rounding, target};
use crate::value::Value;

/// Draws an epilogue, appends its inputs, and applies it to the `expected` product by separate ops.
pub(super) fn draw_epilogue(
    rng: &mut Rng,
    channel: Option<usize>,
    inputs: &mut Vec<Value>,
    expected: &mut Value,
) -> Epilogue {
    let Some(channel) = channel.filter(|_| rng.one_in(2)) else { return Epilogue::default() };
    let (dtype, shape) = (inputs[0].dtype(), expected.shape().to_vec());
    let activation = rng.pick(&[Activation::None, Activation::Relu, Activation::ReluBackward]);
    let epilogue = Epilogue { bias: rng.one_in(2), addend: rng.one_in(2), activation };
    let mut bias_shape = vec![1; shape.len() - channel];
    bias_shape[0] = shape[channel];
    for (_, shape) in
        [(epilogue.bias, &bias_shape), (epilogue.addend, &shape)].iter().filter(|part| part.0)
    {
        inputs.push(rng.value(dtype, shape));
        *expected =
            expected.add(&inputs[inputs.len() - 1].cast(expected.dtype()).unwrap()).unwrap();
    }
    if activation == Activation::Relu {
        *expected = expected.relu().unwrap();
    } else if activation == Activation::ReluBackward {
        inputs.push(rng.value(dtype, &shape));
        *expected = Map::Gate
            .of(&[expected, &inputs[inputs.len() - 1].cast(expected.dtype()).unwrap()])
            .unwrap();
    }
    epilogue
}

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
    let epilogue = draw_epilogue(rng, channel, &mut inputs, &mut expected);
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
    check(
        rng,
        |epilogue| Op::Matmul(Matmul { epilogue, ..Matmul::default() }),
        factors,
        Some(batch.len() + 1),
        k,
    );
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
fn matmul_of_a_factor_with_crowded_lines_equals_the_reference() {
    for_seeds(10, |rng| {
        let (dtype, pitch, order) = (rng.float_dtype(), rng.pick(&[256, 1024]), rng.permutation(2));
        let (lines, n) = ([rng.between(96, 400), rng.between(96, 256)], rng.between(256, 300));
        let wide = rng.value(dtype, &[lines[0], pitch]).array().unwrap().to_row_major().unwrap();
        let a = wide.with_layout(
            Layout { shape: lines.into_iter().collect(), ..wide.layout().clone() }.permute(&order),
        );
        let k = a.shape()[1];
        let factors = [a.into(), rng.value(dtype, &[k, n])];
        check(
            rng,
            |epilogue| Op::Matmul(Matmul { epilogue, ..Matmul::default() }),
            factors,
            Some(1),
            k,
        );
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
        let make = |epilogue| {
            Op::Conv(Conv { result, shape: shape.clone(), epilogue, precision: Default::default() })
        };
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

/// Wide enough for the pixels to be spread out, or for a pointwise gradient to be a matrix product.
#[test]
fn wide_convolutions_equal_the_reference() {
    for_seeds(16, |rng| {
        let ([inputs, outputs], taps, groups) = rng.pick(&[
            ([128, 64], 3, 1),
            ([256, 256], 3, 8),
            ([370, 360], 1, 1),
            ([70, 70], 3, 70),
        ]);
        let stride = [if taps == 1 { 1 } else { rng.between(1, 2) }, rng.between(1, 2)];
        let options =
            ConvOptions { padding: [[taps / 2; 2]; 2], stride, groups, ..ConvOptions::default() };
        let input = [rng.between(1, 3), inputs, rng.between(1, 5), rng.between(1, 35)];
        let shape =
            ConvShape::new("conv2d", &input, &[outputs, inputs / groups, taps, taps], &options);
        check_convolutions(rng, &Arc::new(shape.unwrap()));
    });
}

#[test]
fn winograd_convolutions_equal_the_reference() {
    let methods = Mutex::new(BTreeSet::new());
    for_seeds(60, |rng| {
        let (batch, side, channels) = rng.pick(&[
            (1, 26, 40),
            (2, 14, 40),
            (9, 7, 40),
            (1, 9, 150),
            (40, 2, 80),
            (2, 90, 110),
        ]);
        let [inputs, outputs] = [(); 2].map(|()| rng.between(channels / 2 - 4, channels));
        let [mut height, width] = [(); 2].map(|()| rng.between(side.max(5) - 3, side));
        let dilation = [(); 2].map(|()| if side < 14 { 1 } else { rng.pick(&[1, 1, 2, 3]) });
        let mut padding = [(); 2].map(|()| [(); 2].map(|()| rng.pick(&[0, 1, 1, 1, 3])));
        let is_sequence = side > 50;
        if is_sequence {
            (height, padding[0]) = (rng.between(1, 2), [0, rng.below(2)]);
        } else if side == 2 {
            padding = [[1; 2]; 2];
        }
        let shape = ConvShape::new(
            "conv2d",
            &[batch, inputs, height, width],
            &[outputs, inputs, if is_sequence { 1 } else { 3 }, 3],
            &ConvOptions { padding, dilation, ..ConvOptions::default() },
        );
        let shape = Arc::new(shape.unwrap());
        methods.lock().unwrap().insert(method_of(&shape).split(", ").nth(1).unwrap().to_owned());
        check_convolutions(rng, &shape);
    });
    let methods = methods.into_inner().unwrap();
    let has_all = ["1×2", "2×2", "4×4"].map(|tile| methods.contains(&format!("tiles of {tile}")));
    assert!(has_all == [true; 3] || std::env::var("REPLAYGRAD_TEST_SEEDS").is_ok(), "{methods:?}");
}

/// How the portable kernels compute a forward pass.
fn method_of(shape: &Arc<ConvShape>) -> String {
    let operand = |role| Operand { dtype: DType::F32, layout: shape.layout(role) };
    let inputs = Role::Output.factors().map(operand).into_iter().collect();
    let mut request = Request::new(target(Path::Tuned), inputs, &[operand(Role::Output).ty()]);
    select(&Conv::op(Role::Output, shape), &mut request).unwrap().method()
}

#[test]
fn a_huge_number_in_an_image_leaves_other_windows_accurate() {
    for_seeds(8, |rng| {
        let options = ConvOptions { padding: [[1; 2]; 2], ..ConvOptions::default() };
        let shape = ConvShape::new("conv2d", &[2, 32, 15, 16], &[32, 32, 3, 3], &options).unwrap();
        let op = Conv::op(Role::Output, &Arc::new(shape.clone()));
        let [image, weight] =
            Role::Output.factors().map(|role| rng.value(DType::F32, &shape.dims(role)));
        let huge = rng.pick(&[-9999.0, 1e9, f64::from(f32::MIN), f64::INFINITY]);
        let marked = rng.sprinkled(image.clone(), -0.999, huge);
        let [clean, spoiled] = [&image, &marked].map(|it| {
            numbers(&target(Path::Scalar).scope(|| op.clone().value(&[it, &weight]).unwrap()))
        });
        for fast in fast_targets() {
            let found = numbers(&fast.scope(|| op.clone().value(&[&marked, &weight]).unwrap()));
            let errors = (0..found.len())
                .filter(|&i| clean[i] == spoiled[i])
                .map(|i| (found[i] - clean[i]).abs());
            assert!(errors.clone().count() > found.len() / 2);
            assert!(errors.clone().all(|error| error < rounding(DType::F32, 576)), "{fast:?}");
        }
    });
}

#[test]
fn a_nan_in_an_image_spoils_only_the_windows_that_hold_it() {
    for_seeds(8, |rng| {
        let options = ConvOptions { padding: [[1; 2]; 2], ..ConvOptions::default() };
        let shape = Arc::new(
            ConvShape::new("conv2d", &[1, 32, 15, 16], &[32, 32, 3, 3], &options).unwrap(),
        );
        assert!(method_of(&shape).contains("4×4"));
        let result = rng.pick(&[Role::Output, Role::Input]);
        let [image, weight] = result.factors().map(|role| rng.value(DType::F32, &shape.dims(role)));
        let factors = [rng.sprinkled(image, -0.998, f64::NAN), weight];
        check(
            rng,
            |epilogue| {
                Op::Conv(Conv {
                    result,
                    shape: shape.clone(),
                    epilogue,
                    precision: Default::default(),
                })
            },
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

/// A plan packs a captured weight once, and again after each write.
#[test]
fn products_with_a_kept_weight_equal_the_reference() {
    for_seeds(60, |rng| {
        let (dtype, is_convolution) = (rng.float_dtype(), rng.one_in(3));
        let [m, k, n] = [rng.between(24, 130), rng.between(60, 600), rng.between(64, 200)];
        let shape = rng.geometry(2, 12, 40);
        let result = rng.pick(&[Role::Output, Role::Input]);
        let reach = 2 * shape.work() / shape.dims(result).iter().product::<usize>();
        let (op, shapes, terms) = match is_convolution {
            true => (
                Conv::op(result, &shape),
                result.factors().map(|it| shape.dims(it).to_vec()),
                reach,
            ),
            false => (Op::Matmul(Matmul::default()), [vec![m, k], vec![k, n]], k),
        };
        let [x, first, second] = [0, 1, 1].map(|it| rng.value(dtype, &shapes[it]));
        for fast in fast_targets().into_iter().filter(|it| it.path() == Path::Tuned) {
            let [input, weight] = [&x, &first].map(|it| Tensor::new(it).unwrap());
            let arguments = [Argument::Tensor(input)];
            let function = |inputs: &[Tensor]| {
                Result::Ok(vec![Tensor::new(
                    &op.clone().value(&[&inputs[0].read()?, &weight.read()?])?,
                )?])
            };
            let plan = fast.scope(|| compile(&arguments, function).unwrap());
            assert!(plan.explain().contains("is kept packed") || !is_convolution && k * n < 8000);
            for contents in [&first, &second] {
                weight.write(contents).unwrap();
                let expected =
                    target(Path::Scalar).scope(|| op.clone().value(&[&x, contents]).unwrap());
                for _ in 0..2 {
                    let found = plan.call(&Workspace::default(), &arguments).unwrap().unwrap();
                    assert_close(
                        &found[0].read().unwrap(),
                        &numbers(&expected),
                        rounding(dtype, terms),
                    );
                }
            }
        }
    });
}
