//! Matmul and the three convolutions on each matrix unit, against plain loops in f64, for any sizes.

use std::sync::Arc;

use super::products::draw_epilogue;
use crate::backend::cpu::{Isa, MatrixUnit, Path, Target, UnitChoice, settled};
use crate::base::{DType, Precision, Type};
use crate::ir::{Attention, Conv, ConvOptions, ConvShape, Epilogue, Map, Matmul, Op, Role};
use crate::memory::Array;
use crate::testing::{Rng, assert_close, for_seeds, numbers, rounding, rounding_targets, target};
use crate::value::Value;

/// The nearest number of 8 bits, by arithmetic and not by bits.
fn nearest(x: f64) -> f64 {
    let unit = (x.abs().log2().floor() - 7.0).exp2();
    if x == 0.0 { x } else { (x / unit).round_ties_even() * unit }
}

fn doubles(value: &Value, each: impl Fn(f64) -> f64) -> Value {
    let numbers: Vec<f64> = numbers(value).into_iter().map(each).collect();
    Array::from_slice(value.shape(), &numbers).unwrap().into()
}

/// At `Medium`, the result must be the product of the rounded factors, but for the rounding of an f32 sum. At
/// `High`, it must be within 2^-14 of `Σ |a| |b|` of the exact one.
fn check(
    rng: &mut Rng,
    make: impl Fn(Epilogue) -> Op,
    factors: [Value; 2],
    channel: Option<usize>,
    terms: usize,
) {
    let precision = rng.pick(&[Precision::Medium, Precision::Medium, Precision::High]);
    let reference = |each: fn(f64) -> f64| {
        let factors = factors.each_ref().map(|it| doubles(it, each));
        target(Path::Scalar).scope(|| make(Epilogue::default()).value(&factors.each_ref()).unwrap())
    };
    let (mut expected, magnitudes) = match precision {
        Precision::Medium => (reference(nearest), None),
        _ => (reference(|x| x), Some(numbers(&reference(f64::abs)))),
    };
    let mut inputs = factors.to_vec();
    let op = make(draw_epilogue(rng, channel, &mut inputs, &mut expected));
    let (inputs, expected) = (Vec::from_iter(&inputs), numbers(&expected));
    for target in rounding_targets() {
        println!("{precision:?} on {target:?}");
        let found =
            numbers(&target.scope(|| precision.scope(|| op.clone().value(&inputs).unwrap())));
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let bound = rounding(DType::F32, terms)
                + magnitudes.as_ref().map_or(0.0, |it| it[index] / 16384.0);
            assert!(
                (found - expected).abs() <= bound,
                "element {index} is {found}, not {expected}"
            );
        }
    }
}

fn check_matmul(rng: &mut Rng, batch: &[usize], [m, k, n]: [usize; 3]) {
    let factors = [[m, k], [k, n]].map(|matrix| {
        let own: Vec<usize> = batch.iter().map(|&n| if rng.one_in(3) { 1 } else { n }).collect();
        let value = rng.value(DType::F32, &[&own[..], &matrix].concat());
        if rng.one_in(3) { value.broadcast_to(&[batch, &matrix].concat()).unwrap() } else { value }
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
fn rounded_matmul_is_within_its_bound() {
    for_seeds(600, |rng| {
        let batch = rng.pick(&[&[][..], &[], &[], &[3], &[2, 3]]);
        let mut extents = [(); 3].map(|()| rng.extent(70));
        extents[rng.below(3)] *= usize::from(!rng.one_in(30));
        check_matmul(rng, batch, extents);
    });
}

#[test]
fn blocked_rounded_matmul_is_within_its_bound() {
    for_seeds(60, |rng| {
        let extents = [rng.between(250, 1300), rng.extent(300), rng.extent(70)];
        let order = rng.permutation(3);
        check_matmul(rng, &[], [0, 1, 2].map(|i| extents[order[i]]));
    });
}

#[test]
fn rounded_matmul_in_parts_is_within_its_bound() {
    for_seeds(20, |rng| {
        let extents = [rng.between(17, 70), rng.between(2048, 9000), rng.between(17, 50)];
        check_matmul(rng, &[], extents);
    });
}

#[test]
fn a_later_value_spoils_no_earlier_block_of_causal_attention() {
    let mut rng = Rng::with_seed(0);
    let [query, early, late] = [48, 32, 16].map(|rows| rng.value(DType::F32, &[rows, 8]));
    let value = Value::concat(&[early, late.scale(f64::NAN).unwrap()], 0).unwrap();
    let op = Attention {
        has_mask: false,
        is_causal: true,
        dropout: None,
        gives_weights: false,
        precision: Precision::Highest,
    };
    let inputs = [&query, &query, &value, &query.constant(1.0).unwrap()];
    for target in rounding_targets() {
        let found = numbers(
            &target.scope(|| Precision::Medium.scope(|| Op::from(op).value(&inputs).unwrap())),
        );
        assert_eq!(found.iter().position(|x| x.is_nan()), Some(32 * 8));
    }
}

fn check_convolutions(rng: &mut Rng, shape: &Arc<ConvShape>) {
    for result in [Role::Output, Role::Input, Role::Weight] {
        println!("{result:?} of {shape:?}");
        let factors = result.factors().map(|role| {
            let value = rng.value(DType::F32, &shape.dims(role));
            if role != Role::Weight || rng.one_in(2) {
                return value;
            }
            // Tap by tap, as a layer stores it.
            let stored = value.permute(&[2, 3, 1, 0]).unwrap().array().unwrap().to_row_major();
            Value::from(stored.unwrap()).permute(&[3, 2, 0, 1]).unwrap()
        });
        let terms = shape.work() / shape.dims(result).iter().product::<usize>().max(1);
        let make = |epilogue| {
            Op::Conv(Conv { result, shape: shape.clone(), epilogue, precision: Precision::Highest })
        };
        check(rng, make, factors, (result != Role::Weight).then_some(1), 2 * terms);
    }
}

#[test]
fn rounded_convolutions_are_within_their_bound() {
    for_seeds(200, |rng| {
        let batch = rng.pick(&[0, 1, 1, 2, 2, 3, 3, 5]);
        let shape = rng.geometry(batch, 10, 36);
        check_convolutions(rng, &shape);
    });
}

/// With many bands of pixels, parts of the gradient, or bands of taps; with large filters; and pointwise.
#[test]
fn blocked_rounded_convolutions_are_within_their_bound() {
    for_seeds(24, |rng| {
        let (input, outputs, taps) = rng.pick(&[
            ([3, 9, 30, 29], 20, 3),
            ([2, 64, 12, 13], 32, 3),
            ([1, 171, 5, 6], 190, 3),
            ([1, 160, 4, 5], 96, 3),
            ([3, 70, 9, 11], 45, 1),
            ([1, 330, 2, 40], 33, 2),
        ]);
        let stride = [(); 2].map(|()| rng.pick(&[1, 1, 1, 2]));
        let options = ConvOptions { padding: [[taps / 2; 2]; 2], stride, ..ConvOptions::default() };
        let shape = ConvShape::new("conv2d", &input, &[outputs, input[1], taps, taps], &options);
        check_convolutions(rng, &Arc::new(shape.unwrap()));
    });
}

#[test]
fn special_numbers_round_as_bfloat16_does() {
    let (tie, tiny) = (1.0 + 1.0 / 256.0, f32::MIN_POSITIVE);
    let nan_in_low_bits = f32::from_bits(f32::INFINITY.to_bits() + 1);
    let given =
        [tie, tie + 1.0 / 128.0, f32::MAX, f32::NEG_INFINITY, nan_in_low_bits, tiny, tiny / 2.0];
    let expected =
        [1.0, 1.0 + 1.0 / 64.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, tiny.into(), 0.0];
    let column: Value = Array::from_slice(&[given.len(), 1], &given).unwrap().into();
    let one: Value = Array::from_slice(&[1, 1], &[1f32]).unwrap().into();
    for target in rounding_targets() {
        let product = |a: &Value, b: &Value| {
            target.scope(|| Precision::Medium.scope(|| a.matmul(b).unwrap()))
        };
        assert_close(&product(&column, &one), &expected, 0.0);
        assert_close(&product(&one, &column.transposed().unwrap()), &expected, 0.0);
    }
}

/// The zeros that fill up tiles, and what a copy writes past a tap, must not carry it further.
#[test]
fn a_nan_in_an_image_spoils_only_the_rounded_windows_that_hold_it() {
    for_seeds(20, |rng| {
        let shape = rng.geometry(2, 9, 20);
        let op = Conv::op(rng.pick(&[Role::Output, Role::Input]), &shape);
        let Op::Conv(Conv { result, .. }) = op else { unreachable!() };
        let [image, weight] = result.factors().map(|role| rng.value(DType::F32, &shape.dims(role)));
        let image = rng.sprinkled(image, -0.995, f64::NAN);
        let spoiled = |value: Value| numbers(&Map::Eq.of(&[&value, &value]).unwrap());
        let run =
            || spoiled(Precision::Medium.scope(|| op.clone().value(&[&image, &weight]).unwrap()));
        let expected = target(Path::Scalar).scope(run);
        rounding_targets().into_iter().for_each(|target| assert_eq!(target.scope(run), expected));
    });
}

#[test]
fn a_product_rounds_only_where_that_should_pay() {
    let rounds = |unit: UnitChoice, precision: Precision, dtype: DType, [m, k, n]: [usize; 3]| {
        let target = Target::new(Isa::Portable, Path::Tuned).unwrap().with_unit(unit, false);
        let types = [[m, k], [k, n]].map(|shape| Type::new(dtype, &shape).unwrap());
        let op = Op::Matmul(Matmul { precision, ..Matmul::default() });
        settled(&op, &types, target).unwrap().precision() != Precision::Highest
    };
    for kind in [MatrixUnit::Amx, MatrixUnit::Avx512Bf16] {
        let unit = UnitChoice::Emulated(kind);
        assert!(rounds(unit, Precision::Medium, DType::F32, [768, 128, 128]));
        assert_eq!(rounds(unit, Precision::High, DType::F32, [512; 3]), kind == MatrixUnit::Amx);
        assert!(!rounds(unit, Precision::Highest, DType::F32, [512; 3]));
        assert!(!rounds(unit, Precision::Medium, DType::F64, [512; 3]));
        for small in [[32, 64, 32], [16, 2048, 2048], [4096, 2, 64], [4096, 512, 1]] {
            assert!(!rounds(unit, Precision::Medium, DType::F32, small), "{small:?}");
        }
    }
    assert!(!rounds(UnitChoice::None, Precision::Medium, DType::F32, [512; 3]));
}
