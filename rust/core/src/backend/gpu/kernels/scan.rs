//! Running sums and sorting, along the last axis of a stack of lines.

use super::index::declare_sum;
use super::{Overflow, each};
use crate::backend::gpu::shader::scalar;
use crate::backend::gpu::{Operand, Program};
use crate::error::Result;
use crate::ops::Scan;
use crate::tensor::{DType, Dims};

/// The terms that one thread sums in order.
const BLOCK: usize = 128;

pub(super) fn scan(
    program: &mut Program,
    op: Scan,
    input: &Operand,
    output: &Operand,
) -> Result<()> {
    let others = input.layout.order().into_iter().filter(|&axis| axis != op.axis);
    let order: Dims = others.chain([op.axis]).collect();
    let [input, output] = [input, output].map(|operand| operand.permute(&order));
    if op.sorts {
        return argsort(program, &input, &output, op.reverse);
    }
    let overflow = Overflow::new(program, input.dtype == DType::I64);
    cumsum(program, [&input, &output], op.reverse, &overflow)
}

/// The groups of axes that give a line and a position in it, and the count of each.
fn lines(operand: &Operand) -> ([usize; 2], [usize; 2]) {
    let (len, stack) = operand.shape().split_last().expect("it has the axis");
    ([stack.len(), 1], [stack.iter().product(), *len])
}

/// A long line is cut into blocks. Their sums get running sums of their own, from which each starts.
fn cumsum(
    program: &mut Program,
    [terms, sums]: [&Operand; 2],
    reverse: bool,
    overflow: &Overflow,
) -> Result<()> {
    let ((groups, [count, len]), dtype) = (lines(terms), terms.dtype);
    let (blocks, ty) = (len.div_ceil(BLOCK), scalar(dtype));
    let begin = |program: &Program, [carry, keep, close]: [&str; 3]| {
        let mut shader = program.shader();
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
        begin(program, ["", keep, ""])
    } else {
        let [totals, carries] = [(); 2].map(|()| program.scratch(dtype, &[count, blocks]));
        let mut first = begin(program, ["", "", "set_totals(line, block, total);"]);
        first.write("totals", &totals, &[1, 1]);
        each(program, first, count * blocks)?;
        cumsum(program, [&totals, &carries], false, overflow)?;
        let mut last =
            begin(program, ["if block > 0u { return carries(line, block - 1u); }", keep, ""]);
        last.read("carries", &carries, &[1, 1]);
        last
    };
    shader.write("sums", sums, &groups);
    each(program, shader, count * blocks)
}

fn argsort(
    program: &mut Program,
    keys: &Operand,
    output: &Operand,
    descending: bool,
) -> Result<()> {
    let (groups, [count, len]) = lines(keys);
    let (rounds, mut order) = (len.next_power_of_two().ilog2().max(1), None::<Operand>);
    for round in 0..rounds {
        let is_last = round + 1 == rounds;
        let merged =
            if is_last { output.clone() } else { program.scratch(DType::I64, keys.shape()) };
        let mut shader = program.shader();
        shader.include(include_str!("wgsl/merge.wgsl"));
        shader.define(&[("len", len), ("run", 1 << round)]);
        shader.read("keys", keys, &groups);
        shader.write("merged", &merged, &groups);
        match &order {
            Some(order) => shader.read("order", order, &groups),
            None => shader.add("fn order(line: u32, at: u32) -> i32 { return i32(at); }"),
        }
        shader.add(format!(
            "fn key(line: u32, at: i32) -> u32 {{ return {}rising_{}(keys(line, u32(at))); }}",
            if descending { "~" } else { "" },
            scalar(keys.dtype)
        ));
        each(program, shader, count * len)?;
        order = Some(merged);
    }
    Ok(())
}
