//! Running sums, running products and linear recurrences, along the last axis of a stack of lines.

use super::index::declare_sum;
use super::{Overflow, each};
use crate::backend::gpu::shader::scalar;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Dims, Result};
use crate::ir::{Running, Scan};

/// The terms that one thread sums in order.
const BLOCK: usize = 128;

pub(super) fn scan(
    commands: &mut CommandList,
    op: Scan,
    inputs: &[Located],
    output: &Located,
) -> Result<()> {
    let order = axis_last(&inputs[0], op.axis);
    let [terms, links, output] =
        [&inputs[0], &inputs[inputs.len() - 1], output].map(|operand| operand.permute(&order));
    let overflow = Overflow::new(commands, terms.dtype == DType::I64);
    match op.running {
        Running::Sum => cumsum(commands, [&terms, &output], op.reverse, &overflow),
        _ => by_doubling(commands, op, [terms, links], &output, &overflow),
    }
}

/// The axes in the order of memory, but with this one last.
pub(super) fn axis_last(operand: &Located, last: usize) -> Dims {
    operand.layout.order().into_iter().filter(|&axis| axis != last).chain([last]).collect()
}

/// The groups of axes that give a line and a position in it, and the count of each.
pub(super) fn lines(operand: &Located) -> ([usize; 2], [usize; 2]) {
    let (len, stack) = operand.shape().split_last().expect("it has the axis");
    ([stack.len(), 1], [stack.iter().product(), *len])
}

/// A long line is cut into blocks. Their sums get running sums of their own, from which each starts.
fn cumsum(
    commands: &mut CommandList,
    [terms, sums]: [&Located; 2],
    reverse: bool,
    overflow: &Overflow,
) -> Result<()> {
    let ((groups, [count, len]), dtype) = (lines(terms), terms.dtype);
    let (blocks, ty) = (len.div_ceil(BLOCK), scalar(dtype));
    let begin = |commands: &CommandList, [carry, keep, close]: [&str; 3]| {
        let mut shader = commands.shader();
        shader.include(include_str!("wgsl/cumsum.wgsl"));
        shader.define(&[
            ("len", len),
            ("blocks", blocks),
            ("block_len", BLOCK),
            ("reverse", reverse.into()),
        ]);
        shader.read("terms", terms, &groups);
        overflow.declare(&mut shader);
        declare_sum(&mut shader, dtype);
        shader.add(format!(
            "fn carry(line: u32, block: u32) -> {ty} {{ {carry} return {ty}(); }}
             fn keep(line: u32, at: u32, total: {ty}) {{ {keep} }}
             fn close(line: u32, block: u32, total: {ty}) {{ {close} }}"
        ));
        shader
    };
    let keep = "set_sums(line, at, total);";
    let mut shader = if blocks == 1 {
        begin(commands, ["", keep, ""])
    } else {
        let [totals, carries] = [(); 2].map(|()| commands.scratch(dtype, &[count, blocks]));
        let mut first = begin(commands, ["", "", "set_totals(line, block, total);"]);
        first.write("totals", &totals, &[1, 1]);
        each(commands, first, count * blocks)?;
        cumsum(commands, [&totals, &carries], false, overflow)?;
        let mut last =
            begin(commands, ["if block > 0u { return carries(line, block - 1u); }", keep, ""]);
        last.read("carries", &carries, &[1, 1]);
        last
    };
    shader.write("sums", sums, &groups);
    each(commands, shader, count * blocks)
}

/// Products and recurrences, in a round for each bit of the length.
fn by_doubling(
    commands: &mut CommandList,
    op: Scan,
    [mut totals, mut links]: [Located; 2],
    output: &Located,
    overflow: &Overflow,
) -> Result<()> {
    let ((groups, [count, len]), dtype) = (lines(output), output.dtype);
    let rounds = len.next_power_of_two().ilog2().max(1);
    for round in 0..rounds {
        let is_last = round + 1 == rounds;
        let joined = if is_last { output.clone() } else { commands.scratch(dtype, output.shape()) };
        let mut shader = commands.shader();
        shader.include(include_str!("wgsl/doubling.wgsl"));
        shader.define(&[("len", len), ("reach", 1 << round), ("reverse", op.reverse.into())]);
        shader.read("totals", &totals, &groups);
        shader.write("joined", &joined, &groups);
        overflow.declare(&mut shader);
        let join = if op.running == Running::Linked {
            // Going down, the link that leads to a position is at first stored with the next.
            shader.define(&[("ahead", usize::from(op.reverse && round == 0))]);
            shader.read("links", &links, &groups);
            links = commands.scratch(dtype, output.shape());
            shader.write("chained", &links, &groups);
            "let link = links(line, at + p.ahead);
             set_joined(line, at, totals(line, at) + link * totals(line, earlier));
             if select(earlier, p.len - 1u - earlier, p.reverse == 1u) >= p.reach {
                 set_chained(line, at, link * links(line, earlier + p.ahead));
             }"
        } else if dtype == DType::I64 {
            "set_joined(line, at, mul_i32(totals(line, at), totals(line, earlier)));"
        } else {
            "set_joined(line, at, totals(line, at) * totals(line, earlier));"
        };
        shader.add(format!(
            "fn keep(line: u32, at: u32) {{ set_joined(line, at, totals(line, at)); }}
             fn join(line: u32, at: u32, earlier: u32) {{ {join} }}"
        ));
        each(commands, shader, count * len)?;
        totals = joined;
    }
    Ok(())
}
