//! Sorting and searching, along the last axis of a stack of lines.

use super::each;
use super::scan::{axis_last, lines};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{Argsort, SearchSorted};

pub(super) fn argsort(
    commands: &mut CommandList,
    op: Argsort,
    input: &Located,
    output: &Located,
) -> Result<()> {
    let key = format!("{}rising_{}", if op.descending { "~" } else { "" }, scalar(input.dtype));
    by_key(commands, op, [input, output], &|_| {}, &key)
}

/// A merge sort of whole lines, whose last round writes only the wanted ranks. `key` names a function from
/// an element to a `u32`, which `declare` may define.
pub(super) fn by_key(
    commands: &mut CommandList,
    op: Argsort,
    [input, output]: [&Located; 2],
    declare: &dyn Fn(&mut Shader),
    key: &str,
) -> Result<()> {
    let order = axis_last(input, op.axis);
    let [keys, output] = [input, output].map(|operand| operand.permute(&order));
    let (groups, [count, len]) = lines(&keys);
    let (rounds, mut order) = (len.next_power_of_two().ilog2().max(1), None::<Located>);
    for round in 0..rounds {
        let (merged, first, kept) = match round + 1 == rounds {
            true => (output.clone(), op.first, op.count),
            false => (commands.scratch(DType::I64, keys.shape()), 0, len),
        };
        let mut shader = commands.shader();
        shader.include(include_str!("wgsl/merge.wgsl"));
        shader.define(&[("len", len), ("run", 1 << round), ("first", first), ("kept", kept)]);
        shader.read("keys", &keys, &groups);
        shader.write("merged", &merged, &groups);
        match &order {
            Some(order) => shader.read("order", order, &groups),
            None => shader.add("fn order(line: u32, at: u32) -> i32 { return i32(at); }"),
        }
        declare(&mut shader);
        shader.add(format!(
            "fn key(line: u32, at: i32) -> u32 {{ return {key}(keys(line, u32(at))); }}"
        ));
        each(commands, shader, count * len)?;
        order = Some(merged);
    }
    Ok(())
}

pub(super) fn search(
    commands: &mut CommandList,
    op: SearchSorted,
    inputs: &[Located],
    output: &Located,
) -> Result<()> {
    let ((groups, [count, len]), (_, [_, sought])) = (lines(&inputs[0]), lines(output));
    let mut shader = commands.shader();
    shader.include(include_str!("wgsl/search.wgsl"));
    let highest_bit = len.checked_ilog2().map_or(0, |bit| 1 << bit);
    shader.define(&[("len", len), ("sought", sought), ("highest_bit", highest_bit)]);
    shader.read("rows", &inputs[0], &groups);
    shader.read("values", &inputs[1], &groups);
    shader.write("places", output, &groups);
    let (ty, operator) = (scalar(inputs[0].dtype), if op.right { ">" } else { ">=" });
    let ordered = if inputs[0].dtype.is_float() { "!is_nan(a) && !is_nan(b) && " } else { "" };
    shader.add(format!("fn stops(a: {ty}, b: {ty}) -> bool {{ return {ordered}a {operator} b; }}"));
    each(commands, shader, count * sought)
}
