//! Reading and writing by position: regions, joins, gather and scatter.

use super::elementwise::copy;
use super::{Overflow, WORD, around, each, sort};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Layout, Result, View};
use crate::ir::{Argsort, Concat, Gather, Scatter, Update};

/// With this many lines, a thread for each keeps a GPU busy.
const BUSY: usize = 8192;
/// A line of up to so many indices takes one thread less time than the dispatches of a sort.
const SHORT: usize = 64;
/// The most indices of a line in one pass.
const RUN: usize = 32768;

fn copy_into(
    commands: &mut CommandList,
    part: &Located,
    whole: &Located,
    region: &View,
) -> Result<()> {
    copy(commands, part, &whole.view(region).expect("a slice takes no copy"))
}

pub(super) fn update(
    commands: &mut CommandList,
    op: &Update,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    copy(commands, &inputs[0], result)?;
    copy_into(commands, &inputs[1], result, &op.region)
}

pub(super) fn concat(
    commands: &mut CommandList,
    op: Concat,
    parts: &[Located],
    result: &Located,
) -> Result<()> {
    let first = commands.passes.len();
    for (part, region) in parts.iter().zip(op.regions(parts.iter().map(Located::shape))) {
        copy_into(commands, part, result, &region)?;
    }
    commands.passes[first..].iter_mut().for_each(|pass| pass.writes_apart = true);
    Ok(())
}

/// The part of `data` that an index can reach: all of `axis`, and the index's extent of the others.
fn reachable(data: &Located, index: &Located, axis: usize) -> Located {
    let mut shape = index.layout.shape.clone();
    shape[axis] = data.shape()[axis];
    data.with(Layout { shape, ..data.layout.clone() })
}

pub(super) fn gather(
    commands: &mut CommandList,
    op: Gather,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    let (data, index) = (reachable(&inputs[0], &inputs[1], op.axis), &inputs[1]);
    let (mut shader, (groups, [_, len, inner])) =
        (commands.shader(), around(index.shape(), op.axis));
    shader.define(&[("len", len), ("inner", inner), ("last", data.shape()[op.axis] - 1)]);
    shader.read("data", &Located { dtype: WORD, ..data }, &groups);
    shader.read("index", index, &index.flat());
    shader.write("result", &Located { dtype: WORD, ..result.clone() }, &result.flat());
    shader.add(
        "fn each(i: u32) {
            set_result(i, data(i / p.inner / p.len, u32(clamp(index(i), 0, i32(p.last))), i % p.inner));
        }",
    );
    each(commands, shader, result.layout.numel())
}

/// Defines `merge(a, b)`, the sum of two elements.
pub(super) fn declare_sum(shader: &mut Shader, dtype: DType) {
    let sum = match dtype {
        DType::Bool => "a | b",
        DType::I64 => "add_i32(a, b)",
        _ => "a + b",
    };
    declare_merge(shader, dtype, sum);
}

fn declare_merge(shader: &mut Shader, dtype: DType, expression: &str) {
    let ty = scalar(dtype);
    shader.add(format!("fn merge(a: {ty}, b: {ty}) -> {ty} {{ return {expression}; }}"));
}

pub(super) fn scatter(
    commands: &mut CommandList,
    op: Scatter,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    let (index, extent) = (&inputs[1], result.shape()[op.axis]);
    copy(commands, &inputs[0], result)?;
    let (groups, [outer, len, inner]) = around(index.shape(), op.axis);
    if index.layout.numel() == 0 {
        return Ok(());
    }
    let declare = |shader: &mut Shader| {
        shader.define(&[("last", extent - 1)]);
        shader.add("fn clamped(place: i32) -> u32 { return u32(clamp(place, 0, i32(p.last))); }");
    };
    let is_sorted = len > SHORT && outer * inner < BUSY;
    let order = is_sorted.then(|| sorted(commands, index, op.axis, &declare)).transpose()?;
    let overflow = Overflow::new(commands, op.add && result.dtype == DType::I64);
    for first in (0..len).step_by(RUN) {
        let (mut shader, end) = (commands.shader(), len.min(first + RUN));
        declare(&mut shader);
        shader.define(&[("inner", inner), ("first", first), ("end", end)]);
        shader.read("index", index, &groups);
        shader.read("values", &inputs[2], &groups);
        shader.write("result", &reachable(result, index, op.axis), &groups);
        overflow.declare(&mut shader);
        match op.add {
            true => declare_sum(&mut shader, result.dtype),
            false => declare_merge(&mut shader, result.dtype, "b"),
        }
        let threads = if let Some(order) = &order {
            shader.read("order", order, &groups);
            shader.include(include_str!("wgsl/scatter_sorted.wgsl"));
            end - first
        } else {
            shader.include(include_str!("wgsl/scatter.wgsl"));
            1
        };
        each(commands, shader, threads * outer * inner)?;
    }
    Ok(())
}

/// The positions that sort each line of an index. Lines that repeat, as those of an embedding's gradient
/// do, are sorted once. In a plan the rounds need only the index, so they join earlier dispatches.
fn sorted(
    commands: &mut CommandList,
    index: &Located,
    axis: usize,
    declare: &dyn Fn(&mut Shader),
) -> Result<Located> {
    let mut distinct = index.clone();
    for other in (0..index.layout.rank()).filter(|&it| it != axis && index.layout.strides[it] == 0)
    {
        distinct.layout.shape[other] = 1;
    }
    let order = commands.scratch(DType::I64, distinct.shape());
    let op = Argsort { axis, descending: false, first: 0, count: index.shape()[axis] };
    sort::by_key(commands, op, [&distinct, &order], declare, "clamped")?;
    Ok(order.expand(index.shape()))
}
