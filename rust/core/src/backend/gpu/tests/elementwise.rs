//! Every elementwise op in every dtype, and chains of them.

use super::{Case, vector};
use crate::base::{DType, Error};
use crate::ir::{Description, Fused, Map, Op, Step};
use crate::testing::for_seeds;
use crate::value::Value;

const NAMES: &str = "neg abs sign floor round relu exp expm1 log log1p sqrt sin cos tanh sigmoid erf \
    bitwise_not add sub mul div pow floor_divide remainder maximum minimum gate bitwise_and \
    bitwise_or bitwise_xor eq ne lt le where ceil trunc exp2 atan2 clamp_min clamp_max log2 log10 \
    nan_to_num";

/// Each map with the columns and rows of a table of all pairs, if it takes their dtype.
fn tables(values: &Value) -> impl Iterator<Item = (Map, Case)> {
    let casts = [DType::Bool, DType::I64, DType::F32].map(Map::Cast);
    let maps = NAMES.split_whitespace().map(|name| Map::named(name).unwrap()).chain(casts);
    maps.filter_map(|map| {
        let mut inputs = vec![values.clone(), values.unsqueeze(1).unwrap()];
        match map {
            Map::Where => inputs.insert(0, values.cast(DType::Bool).unwrap()),
            _ if map.of(&[values]).is_ok() => inputs.truncate(1),
            _ if map.of(&[values, values]).is_err_and(|it| matches!(it, Error::Type(_))) => {
                return None;
            }
            _ => {}
        }
        map.infer(&inputs.iter().map(Value::ty).collect::<Vec<_>>()).ok()?;
        Some((map, Case::new(Op::Map(map), &inputs)))
    })
}

/// So many units in the last place. A GPU may flush subnormals.
fn ulps(count: f64) -> impl Fn(f64) -> f64 {
    move |x| (count * f64::from(f32::EPSILON) * x.abs()).max(f32::MIN_POSITIVE.into())
}

#[test]
fn float_ops_follow_the_cpu_at_special_values() {
    let sizes =
        [0.0, 1e-20, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 13.24, 44.0, 88.5, 100.0, 1000.0, 3e38];
    let sizes = sizes.into_iter().chain([f32::INFINITY, f32::NAN]);
    let values = vector(&sizes.flat_map(|x| [x, -x]).collect::<Vec<f32>>());
    for (map, case) in tables(&values).filter(|pair| pair.0 != Map::Cast(DType::I64)) {
        // The logarithm's rounding is multiplied by the exponent, and is 88 units near overflow.
        case.check_with(ulps(if map == Map::Pow { 128.0 } else { 4.0 }));
    }
}

#[test]
fn elementary_functions_are_within_a_few_units_in_the_last_place() {
    let spread = (0..20_000).map(|i| f32::from_bits(0x2000_0000 + i * 80_021));
    let dense = (0..20_000).map(|i| i as f32 / 1999.0);
    let values = vector(&spread.chain(dense).flat_map(|x| [x, -x]).collect::<Vec<f32>>());
    use Map::{Cos, Erf, Exp, Exp2, Expm1, Log, Log1p, Log2, Log10, Sigmoid, Sin, Tanh};
    for map in [Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tanh, Sigmoid, Erf] {
        Case::new(Op::Map(map), std::slice::from_ref(&values)).check_with(ulps(4.0));
    }
}

#[test]
fn quotients_are_the_cpus_however_rough_the_gpus_own_division() {
    let whole = (1..400).map(|i| i as f32);
    let spread = (0..200).map(|i| -f32::from_bits(0x3400_0000 + i * 1_000_003));
    let values = vector(&whole.chain(spread).collect::<Vec<f32>>());
    for (map, error) in
        [Map::Div, Map::Remainder].into_iter().flat_map(|map| [(map, -3), (map, 0), (map, 3)])
    {
        let case = Case::new(Op::Map(map), &[values.clone(), values.unsqueeze(1).unwrap()]);
        let rough = format!("return bitcast<f32>(bitcast<i32>(a / b) + i32(a != 0.0) * {error});");
        Case { patch: Some(["return a / b;".into(), rough]), ..case }.check(0.0);
    }
}

#[test]
fn roots_are_the_cpus_however_rough_the_gpus_own() {
    let squares = (1..4000).map(|i| (i * i) as f32);
    let spread = (0x0080_0000..0x7f80_0000).step_by(100_003).map(f32::from_bits);
    let edges = [0x3f7f_fffe, 0x3fff_fffe].into_iter().flat_map(|bits| bits..bits + 4);
    let values: Vec<f32> = squares.chain(spread).chain(edges.map(f32::from_bits)).collect();
    for error in [-5, 0, 5] {
        let case = Case::new(Op::Map(Map::Sqrt), &[vector(&values)]);
        let rough = format!("return bitcast<f32>(bitcast<i32>(sqrt(x)) + {error});");
        Case { patch: Some(["return sqrt(x);".into(), rough]), ..case }.check(0.0);
    }
}

#[test]
fn integer_and_bool_ops_are_exact() {
    for values in [vector(&[0i64, 1, -1, 2, -2, 3, -3, 7, -9]), vector(&[0u8, 1])] {
        tables(&values).for_each(|(_, case)| case.check(0.0));
    }
    let floats = vector(&[0.9f32, -0.9, 7.5, -2147483648.0, 2147483520.0, f32::NAN]);
    Case::new(Op::Map(Map::Cast(DType::I64)), &[floats]).check(0.0);
}

#[test]
fn an_integer_result_is_exact_or_refused() {
    let edges = [1, -1, 2, 31, 46340, 46341, -65536, 32768, i32::MAX, i32::MIN].map(i64::from);
    let pairs = || edges.into_iter().flat_map(|a| edges.map(|b| (a, b)));
    let maps = [Map::Add, Map::Sub, Map::Mul, Map::FloorDiv, Map::Remainder, Map::Pow];
    for (map, (a, b)) in maps.into_iter().flat_map(|map| pairs().map(move |pair| (map, pair))) {
        let case = Case::new(Op::Map(map), &[vector(&[a]), vector(&[b])]);
        let exact = match map {
            Map::Pow => (a as f64).powf(b as f64),
            _ => crate::testing::numbers(&map.of(&[&vector(&[a]), &vector(&[b])]).unwrap())[0],
        };
        if (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&exact) {
            case.check(0.0);
        } else {
            assert!(
                matches!(case.run(), Ok(None) | Err(Error::Device(_))),
                "{map:?} of {a} and {b}"
            );
        }
    }
    for (map, x) in [
        (Map::Neg, vector(&edges)),
        (Map::Abs, vector(&edges)),
        (Map::Cast(DType::I64), vector(&[3e9f32])),
    ] {
        assert!(matches!(Case::new(Op::Map(map), &[x]).run(), Ok(None) | Err(Error::Device(_))));
    }
}

#[test]
fn chains_of_many_operands_run_in_parts_and_large_ones_in_pieces() {
    for_seeds(30, |rng| {
        let (shape, count) = ([rng.extent(9), rng.extent(40), rng.extent(9)], rng.between(1, 20));
        let mut inputs = vec![rng.value(DType::F32, &shape)];
        for _ in 1..count {
            let shape = shape.map(|extent| if rng.one_in(5) { 1 } else { extent });
            inputs.push(rng.value(DType::F32, &shape));
        }
        let step = |index: usize| {
            let (so_far, map) = (
                if index == 0 { 0 } else { count + index - 1 },
                [Map::Add, Map::Mul, Map::Maximum],
            );
            let other = if rng.one_in(4) { rng.below(count + index) } else { index };
            Step { map: rng.pick(&map), inputs: [so_far, other].into_iter().collect() }
        };
        let steps = (0..count).map(step).collect();
        let outputs =
            (count..2 * count).filter(|&value| value + 1 == 2 * count || rng.one_in(2)).collect();
        let case = Case::new(Op::Fused(Fused { steps, outputs, flushes: false }), &inputs);
        Case { limit: rng.pick(&[super::LIMIT, 512]), ..case }
            .check_with(|x| 1e-5 * x.abs().max(1.0));
    });
}
