//! Convolution in its three directions, as implicit products, and max pooling.

use super::product::{Factor, Product, declare_epilogue, define_store};
use super::tree::{Total, Tree, define_finish};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{Result, ensure};
use crate::ir::{Conv, ConvAxis, ConvShape, MaxPool, Role};

fn declare_windows(shader: &mut Shader, shape: &ConvShape) {
    shader.include(include_str!("wgsl/windows.wgsl"));
    shader.define(&[
        ("batch", shape.batch),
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

/// The phases of an input along one axis, as `phases.wgsl` has them.
#[derive(Clone, Copy)]
struct StridePhases {
    count: usize,
    /// The most places of one.
    len: usize,
    /// The distance between the taps that read one.
    period: usize,
    /// The distance between the outputs whose taps those are.
    spacing: usize,
    /// That of `spacing`, modulo the period.
    inverse: usize,
}

impl StridePhases {
    fn of(axis: &ConvAxis) -> Result<Self> {
        let ConvAxis { input, stride, dilation, .. } = *axis;
        let is_multiple = |&taps: &usize| (taps * dilation).is_multiple_of(stride);
        let period = (1..=stride).find(is_multiple).expect("the stride itself is");
        let spacing = period * dilation / stride;
        let inverse = (0..period).find(|factor| factor * spacing % period == 1).unwrap_or(0);
        ensure!(
            period * inverse <= 1 << 31,
            Device,
            "conv2d: the GPU cannot take a stride of {stride} with a dilation; use the CPU"
        );
        Ok(Self { count: stride.min(input), len: input.div_ceil(stride), period, spacing, inverse })
    }

    fn declare([y, x]: [Self; 2], shader: &mut Shader) {
        shader.include(include_str!("wgsl/phases.wgsl"));
        shader.define(&[("phase_height", y.len), ("phase_width", x.len)]);
        for (Self { count, period, spacing, inverse, .. }, suffix) in [(y, "y"), (x, "x")] {
            for (name, value) in
                [("phases", count), ("period", period), ("spacing", spacing), ("inverse", inverse)]
            {
                shader.define(&[(&format!("{name}_{suffix}"), value)]);
            }
        }
    }
}

pub(super) fn conv(
    commands: &mut CommandList,
    op: &Conv,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    let shape @ &ConvShape { batch, groups, axes: [y, x], .. } = &*op.shape;
    let (places, taps) = (batch * y.output * x.output, y.taps * x.taps);
    let phases = (op.result == Role::Input)
        .then(|| Result::Ok([StridePhases::of(&y)?, StridePhases::of(&x)?]));
    let phases = phases.transpose()?;
    // Only channels can be loaded together, since the edge of an image may part its pixels.
    let channels = |factor: usize, axis: usize, count: usize, along_k: bool| {
        let width = if count.is_multiple_of(4) { inputs[factor].load_width(axis) } else { 1 };
        Factor { along_k: along_k == inputs[factor].layout.is_unit(axis), width }
    };
    // The channels of a filter that the terms count lie along this axis.
    let filters = |axis: usize| {
        let (counts, along_k) = ([shape.outputs, shape.inputs], inputs[1].layout.is_unit(axis));
        let along = if along_k { axis } else { 1 - axis };
        Factor { along_k, ..channels(1, along, counts[along], true) }
    };
    let (code, extents, sides, at) = match (op.result, phases) {
        (_, Some([down, along])) => (
            include_str!("wgsl/conv_input.wgsl"),
            [
                groups * down.count * along.count,
                batch * down.len * along.len,
                shape.outputs * y.taps.div_ceil(down.period) * x.taps.div_ceil(along.period),
                shape.inputs,
            ],
            [channels(0, 1, shape.outputs, true), filters(0)],
            "let own = pixel(row, p.phase_height, p.phase_width);
             let place = own.yz * stride() + phase(matrix);
             if !is_inside(place) { return; }
             let at = vec4(own.x, matrix % p.channels * p.inputs + column, place);",
        ),
        (Role::Weight, _) => (
            include_str!("wgsl/conv_weight.wgsl"),
            [groups, taps * shape.inputs, places, shape.outputs],
            [channels(0, 1, shape.inputs, false), channels(1, 1, shape.outputs, false)],
            "let at = vec4(matrix * p.outputs + column, tap(row, p.inputs));",
        ),
        _ => (
            include_str!("wgsl/conv_output.wgsl"),
            [groups, places, taps * shape.inputs, shape.outputs],
            [channels(0, 1, shape.inputs, true), filters(1)],
            "let own = pixel(row, p.output_y, p.output_x);
             let at = vec4(own.x, matrix * p.outputs + column, own.yz);",
        ),
    };
    let declare = |shader: &mut Shader| {
        declare_windows(shader, shape);
        phases.into_iter().for_each(|phases| StridePhases::declare(phases, shader));
    };
    let factors = |shader: &mut Shader, widths: [usize; 2]| {
        declare(shader);
        shader.include(code);
        for (index, role) in op.result.factors().into_iter().enumerate() {
            shader.read_wide(name(role), &inputs[index], &[1; 4], widths[index]);
        }
    };
    let extras: Vec<Located> =
        inputs[2..].iter().map(|extra| extra.expand(result.shape())).collect();
    let store = |shader: &mut Shader| {
        declare(shader);
        shader.write("result", result, &[1; 4]);
        declare_epilogue(shader, op.epilogue, &extras, &[1; 4]);
        let place = "at.x, at.y, at.z, at.w";
        define_store(shader, &format!("{at} set_result({place}, activated({place}, sum));"));
    };
    let product = Product { shape: extents, sides, factors: &factors, store: &store };
    match (shape.inputs, shape.outputs) {
        (1, 1) => product.add_depthwise(commands),
        _ => product.add(commands),
    }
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
