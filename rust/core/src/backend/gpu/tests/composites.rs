//! The shaders of attention, of the norms and of a product with a chain of ops translate for Metal and
//! DirectX. `tests/gpu/test_gpu_kernels.py` checks their results.

use std::sync::Arc;

use super::{CommandList, LIMIT, Located, Tuning, empty_list, translate_passes};
use crate::base::{DType, Layout, Phase, Type};
use crate::ir::{
    Affine, Attention, BatchNorm, Composite, Dropout, Gradient, GroupNorm, Map, Matmul, Op,
    Standardize,
};

fn floats(commands: &mut CommandList, shapes: &[&[usize]]) -> Vec<Located> {
    shapes.iter().map(|shape| commands.input(DType::F32, &Layout::row_major(shape), true)).collect()
}

/// Translates the forward pass, and the backward pass for each list of inputs that need gradients.
fn translate_both_ways(
    mut commands: CommandList,
    op: Composite,
    inputs: &[Located],
    needs: &[&[usize]],
) {
    let outputs = commands.op(&Op::Composite(op.clone()), inputs, None, Phase::Forward).unwrap();
    let seed = floats(&mut commands, &[outputs[0].shape()]);
    for needs in needs {
        let gradient = Gradient {
            of: Arc::new(op.clone()),
            needed: (0..inputs.len()).map(|input| needs.contains(&input)).collect(),
            seeded: (0..outputs.len()).map(|output| output == 0).collect(),
        };
        let (operands, before) = ([inputs, &outputs, &seed].concat(), commands.passes.len());
        commands.op(&gradient.into(), &operands, None, Phase::Backward).unwrap();
        assert!(commands.passes.len() > before);
    }
    translate_passes(&commands);
}

#[test]
fn attention_translates_with_and_without_masks_and_dropout() {
    // Few queries take a tree, and many keys a second pass over each row.
    for (queries, keys, has_all) in [(40, 40, false), (40, 40, true), (2, 20_000, true)] {
        let mut commands = empty_list(LIMIT, Tuning::default());
        let mut inputs =
            floats(&mut commands, &[&[2, queries, 16], &[2, keys, 16], &[2, keys, 16], &[]]);
        if has_all {
            inputs.extend(floats(&mut commands, &[&[queries, keys]]));
            inputs.push(commands.input(DType::I64, &Layout::row_major(&[2, 4]), true));
        }
        let dropout = Dropout { p: 0.1.into(), dtype: DType::F32, in_quarters: true };
        let op = Attention {
            has_mask: has_all,
            is_causal: has_all,
            dropout: has_all.then_some(dropout),
            gives_weights: false,
            precision: Default::default(),
        };
        translate_both_ways(commands, Composite::Attention(op), &inputs, &[&[0, 1, 2], &[2]]);
    }
}

#[test]
fn the_norms_translate() {
    for (len, centres) in [(70, true), (20_000, false)] {
        let mut commands = empty_list(LIMIT, Tuning::default());
        let inputs = floats(&mut commands, &[&[3, len], &[]]);
        let op = Composite::Standardize(Standardize { axes: 1, centres });
        translate_both_ways(commands, op, &inputs, &[&[0]]);
    }
    let affine = Affine { weight: true, bias: true };
    for op in [
        Composite::BatchNorm(BatchNorm { per_row: false, affine }),
        Composite::BatchNorm(BatchNorm { per_row: true, affine }),
        Composite::GroupNorm(GroupNorm { groups: 2, affine }),
    ] {
        let mut commands = empty_list(LIMIT, Tuning::default());
        let inputs = floats(&mut commands, &[&[3, 4, 25], &[], &[4, 1], &[4, 1]]);
        translate_both_ways(commands, op, &inputs, &[&[0, 2, 3]]);
    }
}

#[test]
fn a_product_with_a_chain_translates() {
    let mut commands = empty_list(LIMIT, Tuning::default());
    let factors = floats(&mut commands, &[&[40, 20], &[20, 30]]);
    let ty = Type::new(DType::F32, &[40, 30]).unwrap();
    let product = commands.defer(Matmul::default(), factors, &ty, true, Phase::Forward);
    commands.op(&Op::Map(Map::Tanh), &[product], None, Phase::Forward).unwrap();
    assert_eq!(commands.passes.len(), 1);
    translate_passes(&commands);
}
