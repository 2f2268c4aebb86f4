//! Convolution in its three directions, as implicit products, and max pooling.

use super::product::{Finish, Product};
use super::tree::{Total, Tree, define_finish};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::Result;
use crate::ir::{Conv, ConvShape, MaxPool, Role};

const PATCHES: &str = include_str!("wgsl/patches.wgsl");

fn declare_windows(shader: &mut Shader, shape: &ConvShape) {
    shader.include(include_str!("wgsl/windows.wgsl"));
    shader.define(&[
        ("inputs", shape.inputs),
        ("outputs", shape.outputs),
        ("channels", shape.groups),
    ]);
    for (axis, suffix) in shape.axes.iter().zip(["y", "x"]) {
        let extents = [("input", axis.input), ("output", axis.output), ("taps", axis.taps)];
        let steps =
            [("stride", axis.stride), ("padding", axis.padding), ("dilation", axis.dilation)];
        for (name, value) in extents.into_iter().chain(steps) {
            shader.define(&[(&format!("{name}_{suffix}"), value)]);
        }
    }
}

/// What the shaders call a tensor.
fn name(role: Role) -> &'static str {
    match role {
        Role::Input => "image",
        Role::Weight => "filters",
        Role::Output => "maps",
    }
}

pub(super) fn conv(
    commands: &mut CommandList,
    op: &Conv,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    let shape @ ConvShape { batch, axes: [y, x], .. } = &*op.shape;
    let [sources, places, taps] =
        [batch * y.input * x.input, batch * y.output * x.output, y.taps * x.taps];
    // For each factor, whether its channels are neighbours, where they are the ones that `k` counts.
    let along = |factor: usize, axis: usize| inputs[factor].layout.is_unit(axis);
    let (code, [m, k, n], along_k, put): (&[&str], _, _, _) = match op.result {
        Role::Output => (
            &[PATCHES, include_str!("wgsl/conv_output.wgsl")],
            [places, taps * shape.inputs, shape.outputs],
            [along(0, 1), along(1, 1)],
            "let at = pixel(row, p.output_y, p.output_x); put(at.x, group * p.outputs + column, at.y, at.z, sum);",
        ),
        Role::Input => (
            &[include_str!("wgsl/conv_input.wgsl")],
            [sources, taps * shape.outputs, shape.inputs],
            [along(0, 1), along(1, 0)],
            "let at = pixel(row, p.input_y, p.input_x); put(at.x, group * p.inputs + column, at.y, at.z, sum);",
        ),
        Role::Weight => (
            &[PATCHES, include_str!("wgsl/conv_weight.wgsl")],
            [taps * shape.inputs, places, shape.outputs],
            [!along(0, 1), !along(1, 1)],
            "let at = tap(row, p.inputs); put(group * p.outputs + column, at.x, at.y, at.z, sum);",
        ),
    };
    let factors = |shader: &mut Shader| {
        declare_windows(shader, shape);
        code.iter().for_each(|code| shader.include(code));
        for (role, factor) in op.result.factors().into_iter().zip(inputs) {
            shader.read(name(role), factor, &[1; 4]);
        }
    };
    let extras: Vec<Located> =
        inputs[2..].iter().map(|extra| extra.expand(result.shape())).collect();
    let store = |shader: &mut Shader| {
        declare_windows(shader, shape);
        Finish { result, continues: false, epilogue: op.epilogue, inputs: &extras }
            .declare(shader, &[1; 4]);
        shader.add(format!("fn store(group: u32, row: u32, column: u32, sum: f32) {{ {put} }}"));
    };
    Product { shape: [shape.groups, m, k, n], along_k, factors: &factors, store: &store }
        .add(commands)
}

pub(super) fn max_pool(
    commands: &mut CommandList,
    op: &MaxPool,
    image: &Located,
    outputs: &[Located],
) -> Result<()> {
    let term = |shader: &mut Shader| {
        declare_windows(shader, &op.shape);
        shader.read("image", image, &[1; 4]);
        shader.include(include_str!("wgsl/max_pool.wgsl"));
    };
    let finish = |shader: &mut Shader| {
        for (name, output) in ["largest", "position"].into_iter().zip(outputs) {
            shader.write(name, &output.permute(&[0, 2, 3, 1]), &[4]);
        }
        // A window can lie wholly in the padding.
        define_finish(
            shader,
            "set_largest(row, from_bits(select(total.z, SIGN | INFINITY, total.x == 0u)));
             set_position(row, i32(select(~total.y, total.y, total.x == 0u || total.x == ~0u)));",
        );
    };
    let (rows, len) = (outputs[0].layout.numel(), op.shape.axes[0].taps * op.shape.axes[1].taps);
    Tree { total: Total::Best, rows, len, along: false }.add(commands, &term, &finish)
}
