//! The kernels of attention, the recurrences and the norms equal their decompositions, forward and
//! backward, in any layout, at every instruction set, and on each matrix unit.

use super::kernels::on_every_target;
use crate::backend::has_kernel;
use crate::base::{DType, Device, Precision};
use crate::ir::{
    Affine, Attention, BatchNorm, Cell, Composite, Dropout, GroupNorm, LayerNorm, Op, Recurrent,
    RmsNorm, Standardize,
};
use crate::memory::Array;
use crate::testing::{Rng, assert_close, for_seeds, numbers, rounding, rounding_targets};
use crate::{Options, Root, Tensor, Value, gradients};

/// Compares the outputs, and the gradients of most inputs that may be `tracked`.
fn check(
    rng: &mut Rng,
    op: Composite,
    inputs: &[Value],
    tracked: impl Fn(usize) -> bool,
    tolerance: f64,
) {
    assert!(has_kernel(&op, Device::Cpu));
    let is_needed: Vec<bool> =
        (0..inputs.len()).map(|index| index == 0 || tracked(index) && !rng.one_in(4)).collect();
    let leaf = |(value, &is_needed): (&Value, &bool)| {
        let leaf = Tensor::new(value).unwrap();
        leaf.set_requires_grad(is_needed).unwrap();
        // The tensor's own layout is dense, and the test is for any.
        Value { edge: leaf.read().unwrap().edge, ..value.clone() }
    };
    let leaves: Vec<Value> = inputs.iter().zip(&is_needed).map(leaf).collect();
    let operands: Vec<&Value> = leaves.iter().collect();
    let expected = op.decompose(&operands, None).unwrap();
    // A kernel takes an output with no seed to have a gradient of zero, which a NaN would spoil.
    let has_nan = numbers(&inputs[0]).iter().any(|x| x.is_nan());
    let always = rng.below(expected.len()) * usize::from(!has_nan);
    let seed = |(index, output): (usize, &Value)| {
        (index == always || rng.one_in(2)).then(|| rng.value(output.dtype(), output.shape()))
    };
    let seeds: Vec<Option<Value>> = expected.iter().enumerate().map(seed).collect();
    let results = |outputs: &[Value]| {
        let roots = outputs
            .iter()
            .zip(&seeds)
            .filter_map(|(output, seed)| Some(Root::new(output, Some(seed.as_ref()?)).unwrap()));
        let needed: Vec<Value> = leaves.iter().filter(|it| it.requires_grad()).cloned().collect();
        let grads = gradients(&roots.collect::<Vec<_>>(), &needed, Options::default()).unwrap();
        let grads = grads
            .into_iter()
            .zip(&needed)
            .map(|(grad, leaf)| grad.unwrap_or_else(|| Value::zeros(&leaf.ty()).unwrap()));
        outputs[..seeds.len()].iter().cloned().chain(grads).collect::<Vec<_>>()
    };
    let expected: Vec<Vec<f64>> = results(&expected).iter().map(numbers).collect();
    let compare = |precision: Precision, tolerance: f64| {
        let outputs = precision.scope(|| Op::Composite(op.clone()).apply(&operands).unwrap());
        for (found, expected) in results(&outputs).iter().zip(&expected) {
            let scale = expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
            assert_close(found, expected, tolerance * scale);
        }
    };
    on_every_target(|| compare(Precision::Highest, tolerance));
    // Rounding can take a ReLU across its kink, where the gradient jumps.
    let is_smooth = !matches!(op, Composite::Recurrent(Recurrent { cell: Cell::RnnRelu, .. }));
    if Op::Composite(op.clone()).is_product() && inputs[0].dtype() == DType::F32 && is_smooth {
        for target in rounding_targets() {
            println!("{target:?}");
            target.scope(|| compare(Precision::High, tolerance + 2f64.powi(-13)));
            target.scope(|| compare(Precision::Medium, tolerance + 2f64.powi(-4)));
        }
    }
}

#[test]
fn attention_equals_its_decomposition() {
    for_seeds(150, |rng| {
        let (dtype, stack) = (rng.float_dtype(), rng.pick(&[vec![], vec![2], vec![2, 1, 2]]));
        let is_long = rng.one_in(25);
        let [queries, keys] =
            [rng.extent(100), if is_long { rng.between(512, 600) } else { rng.extent(150) - 1 }];
        let [width, value_width] = [(); 2].map(|()| rng.extent(if is_long { 8 } else { 40 }));
        let op = Attention {
            precision: Default::default(),
            has_mask: rng.one_in(2),
            is_causal: rng.one_in(2),
            dropout: rng.one_in(2).then(|| Dropout {
                p: rng.pick(&[0.1, 0.5, 0.5, 1.0]).into(),
                dtype: rng.float_dtype(),
                in_quarters: false,
            }),
            gives_weights: false,
        };
        let sizes = [[queries, width], [keys, width], [keys, value_width]];
        let mut inputs =
            sizes.map(|matrix| rng.value(dtype, &[&stack[..], &matrix].concat())).to_vec();
        inputs.push(inputs[0].constant(1.5).unwrap());
        if op.has_mask {
            // Where it has one column, it hides rows wholly.
            let shape = rng.pick(&[vec![queries, keys], vec![keys], vec![queries, 1], vec![]]);
            let (mask, below) = (rng.value(dtype, &shape), rng.pick(&[-0.5, 0.9]));
            inputs.push(rng.sprinkled(mask, below, f64::NEG_INFINITY));
        }
        if op.dropout.is_some() {
            // The counter's low half overflows on the way.
            inputs.push(Array::from_slice(&[2], &[-7, (1i64 << 32) - 50]).unwrap().into());
        }
        check(
            rng,
            Composite::Attention(op),
            &inputs,
            |input| input < 3,
            4.0 * rounding(dtype, keys + width),
        );
    });
}

#[test]
fn a_nan_in_one_query_spoils_only_that_row() {
    for_seeds(20, |rng| {
        let [query, key] = [[40, 3], [70, 3]].map(|shape| rng.value(DType::F32, &shape));
        let inputs = [
            rng.sprinkled(query, -0.8, f64::NAN),
            key.clone(),
            key,
            Value::float(1.0).unwrap().cast(DType::F32).unwrap(),
        ];
        let op = Attention {
            precision: Default::default(),
            has_mask: false,
            is_causal: rng.one_in(2),
            dropout: None,
            gives_weights: false,
        };
        let expected =
            numbers(&Composite::Attention(op).decompose(&inputs.each_ref(), None).unwrap()[0]);
        on_every_target(|| {
            assert_close(&Op::from(op).value(&inputs.each_ref()).unwrap(), &expected, 1e-5)
        });
    });
}

#[test]
fn recurrences_equal_their_decompositions() {
    for_seeds(150, |rng| {
        let (dtype, cell) =
            (rng.float_dtype(), rng.pick(&[Cell::RnnTanh, Cell::RnnRelu, Cell::Gru, Cell::Lstm]));
        let (length, size, rows) = (rng.extent(6), rng.extent(70), rng.extent(30));
        let batch = rng.pick(&[&[][..], &[rows], &[rows], &[2, 3], &[0]]).to_vec();
        let shape = [&[length], &batch[..], &[cell.gates() * size]].concat();
        let mut inputs = vec![rng.value(dtype, &shape)];
        let has_lengths = rng.one_in(3);
        // The decomposition computes the steps that it does not use, and would spread their NaN.
        if rng.one_in(8) && cell != Cell::RnnRelu && !has_lengths {
            let from_input = inputs.remove(0);
            inputs.push(rng.sprinkled(from_input, -0.999, f64::NAN));
        }
        inputs
            .extend((0..cell.states()).map(|_| rng.value(dtype, &[&batch[..], &[size]].concat())));
        inputs.push(rng.value(dtype, &[cell.gates() * size, size]).scale(0.125).unwrap());
        if cell == Cell::Gru {
            let first = rng.pick(&[0, shape.len() - 1]);
            inputs.push(rng.value(dtype, &shape[first..]).broadcast_to(&shape).unwrap());
        }
        let op = Recurrent {
            precision: Default::default(),
            cell,
            has_projection: false,
            reverse: rng.one_in(2),
            has_lengths,
        };
        if has_lengths {
            let lengths: Vec<i64> =
                (0..batch.iter().product()).map(|_| rng.below(length + 2) as i64).collect();
            inputs.push(Array::from_slice(&batch, &lengths).unwrap().into());
        }
        check(
            rng,
            Composite::Recurrent(op),
            &inputs,
            |input| input < op.float_count(),
            rounding(dtype, size + length * rows),
        );
    });
}

#[test]
fn standardizing_equals_its_decomposition() {
    for_seeds(200, |rng| {
        let (dtype, shape) = (rng.float_dtype(), [rng.extent(9), rng.extent(5), rng.extent(130)]);
        let mut x = rng.value(dtype, &shape);
        if rng.one_in(8) {
            x = rng.sprinkled(x, -0.99, f64::NAN);
        }
        let (eps, op) = (
            x.constant(0.01).unwrap(),
            Standardize { axes: rng.between(1, 3), centres: rng.one_in(2) },
        );
        check(rng, Composite::Standardize(op), &[x, eps], |_| false, rounding(dtype, 64));
    });
}

#[test]
fn the_norms_over_rows_equal_their_decompositions() {
    for_seeds(200, |rng| {
        let (dtype, shape) = (rng.float_dtype(), [rng.extent(150), rng.extent(5), rng.extent(130)]);
        let mut x = rng.value(dtype, &shape);
        if rng.one_in(8) {
            x = rng.sprinkled(x, -0.998, f64::NAN);
        }
        let (axes, affine) = (rng.between(1, 2), Affine { weight: true, bias: rng.one_in(2) });
        let mut inputs = vec![x.clone(), x.constant(0.1).unwrap()];
        inputs.extend(
            (0..1 + usize::from(affine.bias)).map(|_| rng.value(dtype, &shape[3 - axes..])),
        );
        let op = match rng.one_in(2) {
            true => Composite::LayerNorm(LayerNorm { axes, affine }),
            false => Composite::RmsNorm(RmsNorm { axes, affine }),
        };
        check(rng, op, &inputs, |input| input != 1, rounding(dtype, 128));
    });
}

#[test]
fn the_norms_over_channels_equal_their_decompositions() {
    for_seeds(200, |rng| {
        let (dtype, groups) = (rng.float_dtype(), rng.extent(4));
        let pixels = rng.clone().pick(&[
            vec![],
            vec![rng.extent(300)],
            vec![rng.between(64, 1300)],
            vec![rng.extent(12), rng.extent(12)],
        ]);
        let shape = [&[rng.extent(4), groups * rng.extent(12)], &pixels[..]].concat();
        let mut x = rng.value(dtype, &shape);
        if rng.one_in(8) {
            x = rng.sprinkled(x, -0.998, f64::NAN);
        }
        if rng.one_in(2) {
            x = x.array().unwrap().to_row_major().unwrap().into();
        }
        let affine = Affine { weight: rng.one_in(2), bias: rng.one_in(2) };
        let per_channel = [&shape[1..2], &vec![1; pixels.len()]].concat();
        let mut inputs = vec![x.clone(), x.constant(0.1).unwrap()];
        inputs.extend(
            [affine.weight, affine.bias]
                .iter()
                .filter(|it| **it)
                .map(|_| rng.value(dtype, &per_channel)),
        );
        let op = match rng.one_in(2) {
            true => Composite::GroupNorm(GroupNorm { groups, affine }),
            false => Composite::BatchNorm(BatchNorm { per_row: rng.one_in(3), affine }),
        };
        check(rng, op, &inputs, |input| input != 1, rounding(dtype, 128));
    });
}
