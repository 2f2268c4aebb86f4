//! Reading and writing by position: regions, joins, gather and scatter.

use super::elementwise::copy;
use super::{Overflow, WORD, around, each};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Layout, Result, View};
use crate::ir::{Concat, Gather, Scatter, Update};

/// A scatter of fewer lines than this shares out the places of each among threads.
const BUSY: usize = 8192;
/// The most threads that share one line, all of which read all its indices.
const BUCKETS: usize = 64;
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
    let mut regions = parts.iter().zip(op.regions(parts.iter().map(Located::shape)));
    regions.try_for_each(|(part, region)| copy_into(commands, part, result, &region))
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
    let buckets = (BUSY / (outer * inner).max(1)).clamp(1, BUCKETS).min(extent);
    let overflow = Overflow::new(commands, op.add && result.dtype == DType::I64);
    for first in (0..len).step_by(RUN) {
        let mut shader = commands.shader();
        shader.include(include_str!("wgsl/scatter.wgsl"));
        shader.define(&[
            ("outer", outer),
            ("inner", inner),
            ("buckets", buckets),
            ("last", extent - 1),
        ]);
        shader.define(&[("first", first), ("end", len.min(first + RUN))]);
        shader.read("index", index, &groups);
        shader.read("values", &inputs[2], &groups);
        shader.write("result", &reachable(result, index, op.axis), &groups);
        overflow.declare(&mut shader);
        match op.add {
            true => declare_sum(&mut shader, result.dtype),
            false => declare_merge(&mut shader, result.dtype, "b"),
        }
        each(commands, shader, buckets * outer * inner)?;
    }
    Ok(())
}
