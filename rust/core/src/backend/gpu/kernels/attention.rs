//! Attention, as products that scale, mask and normalise their own sums. The scores are kept only for the
//! length of the op: the backward pass computes them again, from each query's normaliser, and draws
//! the numbers of dropout again.

use super::matmul::{multiply, multiply_into};
use super::product::define_store;
use super::tree::{Spreading, Total, Tree, define_finish, define_term};
use super::{EXP, each, random};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{Attention, AttentionOperands, Gradient};

pub(super) fn supports(op: Attention) -> bool {
    !op.gives_weights && op.dropout.is_none_or(|it| it.in_quarters && it.dtype == DType::F32)
}

/// Defines `dropped(x, line, column)`, which multiplies by what dropout does at that weight.
fn declare_dropout(shader: &mut Shader, op: Attention, inputs: &[Located]) {
    let AttentionOperands { key, random_state, .. } = op.operands(inputs);
    let mut factor = "";
    if let Some((dropout, quarters)) = op.dropout.zip(random_state) {
        let [rate, kept] =
            [f64::from(dropout.p), dropout.factor()].map(|x| (x as f32).to_bits() as usize);
        random::declare(shader, quarters, 1);
        let keys = key.shape()[key.layout.rank() - 2];
        shader.define(&[("keys", keys), ("rate", rate), ("kept", kept)]);
        factor = " * select(0.0, from_bits(p.kept), from_bits(p.rate) <= draw_f32(line * p.keys + column))";
    }
    shader
        .add(format!("fn dropped(x: f32, line: u32, column: u32) -> f32 {{ return x{factor}; }}"));
}

/// The groups of axes with which two indices count through the rows of all matrices, and along a row.
fn by_rows(operand: &Located) -> [usize; 2] {
    [operand.layout.rank() - 1, 1]
}

/// As [`multiply`], for factors that may be past the binding limit, as a slice of a large cache is.
fn multiply_any(
    commands: &mut CommandList,
    [a, b]: [&Located; 2],
    store: &dyn Fn(&mut Shader),
) -> Result<()> {
    if a.layout.end().max(b.layout.end()) <= commands.limit {
        return multiply(commands, [a, b], store);
    }
    let (mut shape, last) = (a.shape().to_vec(), a.layout.rank() - 1);
    shape[last] = b.shape()[last];
    let (sums, mut shader) = (commands.scratch(DType::F32, &shape), commands.shader());
    multiply_into(commands, [a, b], &sums)?;
    store(&mut shader);
    shader.define(&[("m", shape[last - 1]), ("n", shape[last])]);
    shader.read("sums", &sums, &sums.flat());
    shader.add("fn each(i: u32) { store(i / p.n / p.m, i / p.n % p.m, i % p.n, sums(i)); }");
    each(commands, shader, sums.layout.numel())
}

/// Returns a tensor `[.., L, S]` of `value`, an expression of `score` and of `line`, which counts the queries
/// of all matrices. `declare` defines what else it needs.
fn of_scores(
    commands: &mut CommandList,
    op: Attention,
    inputs: &[Located],
    declare: &dyn Fn(&mut Shader),
    value: &str,
) -> Result<Located> {
    let AttentionOperands { query, key, scale, mask, .. } = op.operands(inputs);
    let (mut shape, last) = (query.shape().to_vec(), query.layout.rank() - 1);
    shape[last] = key.shape()[last - 1];
    let result = commands.scratch(DType::F32, &shape);
    multiply_any(commands, [query, &key.transposed()], &|shader| {
        declare(shader);
        shader.define(&[("m", shape[last - 1])]);
        shader.read("scale", scale, &[]);
        shader.write("result", &result, &by_rows(&result));
        let mut score = String::from("sum * scale()");
        if let Some(mask) = mask {
            shader.read("mask", &mask.expand(&shape), &[last - 1, 1, 1]);
            score += " + mask(matrix, row, column)";
        }
        if op.is_causal {
            score = format!("select({score}, from_bits(SIGN | INFINITY), column > row)");
        }
        let statements = format!("let line = matrix * p.m + row; let score = {score};");
        define_store(shader, &format!("{statements} set_result(line, column, {value});"));
    })?;
    Ok(result)
}

fn over_rows(total: Total, operand: &Located) -> Tree {
    let (&len, outer) = operand.shape().split_last().expect("it has matrices");
    Tree { total, rows: outer.iter().product(), len, along: true }
}

pub(super) fn attention(
    commands: &mut CommandList,
    op: Attention,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    let weights = of_scores(commands, op, inputs, &|_| {}, "score")?;
    let declare = &|shader: &mut Shader| {
        declare_dropout(shader, op, inputs);
        shader.write("weight", &weights, &by_rows(&weights));
        shader.write("normaliser", &outputs[1], &by_rows(&outputs[1]));
        shader.add(
            "// The shift and the factor of a row. One that sees no key gets zeros.
            fn settled(total: Total) -> vec2<f32> {
                let factor = select(from_bits(NAN), 1.0 / total.y, is_finite(total.x));
                return select(vec2(total.x, factor), vec2(0.0), bitcast<u32>(total.x) == (SIGN | INFINITY));
            }",
        );
    };
    let softmax = Spreading {
        declare,
        term: "Total(weight(row, i), 1.0)",
        finish: "set_normaliser(row, 0u, settled(total).x); set_normaliser(row, 1u, settled(total).y);",
        spread: "set_weight(row, i, dropped(exp_f32(weight(row, i) - settled(total).x) * settled(total).y, row, i));",
    };
    over_rows(Total::Normaliser, &weights).spread(commands, softmax)?;
    multiply_into(commands, [&weights, op.operands(inputs).value], &outputs[0])
}

pub(super) fn attention_backward(
    commands: &mut CommandList,
    (op, gradient): (Attention, &Gradient),
    operands: &[Located],
    results: &[Located],
) -> Result<()> {
    let [inputs, outputs, seeds] = gradient.split(operands);
    let (AttentionOperands { query, key, .. }, seed) = (op.operands(inputs), &seeds[0]);
    let result = |input: usize| gradient.grad_at(input).map(|at| &results[at]);
    // The slopes need the weights as they are before dropout, and then leave them as they are after it.
    let needs_slopes = result(0).or(result(1)).is_some();
    let declare = |shader: &mut Shader| {
        shader.include(EXP);
        shader.read("normaliser", &outputs[1], &by_rows(&outputs[1]));
        if !needs_slopes {
            declare_dropout(shader, op, inputs);
        }
    };
    let weight = "exp_f32(score - normaliser(line, 0u)) * normaliser(line, 1u)";
    let weight = if needs_slopes { weight } else { &format!("dropped({weight}, line, column)") };
    let weights = of_scores(commands, op, inputs, &declare, weight)?;
    if needs_slopes {
        let slopes = slopes(commands, op, inputs, [&outputs[0], seed], &weights)?;
        for (input, factors) in
            [[&slopes, key], [&slopes.transposed(), query]].into_iter().enumerate()
        {
            result(input).map_or(Ok(()), |result| multiply_into(commands, factors, result))?;
        }
    }
    result(2).map_or(Ok(()), |it| multiply_into(commands, [&weights.transposed(), seed], it))
}

/// Returns the gradient of the unscaled scores, and applies dropout to `weights` in place.
fn slopes(
    commands: &mut CommandList,
    op: Attention,
    inputs: &[Located],
    [output, seed]: [&Located; 2],
    weights: &Located,
) -> Result<Located> {
    let AttentionOperands { query, value, scale, .. } = op.operands(inputs);
    // What the softmax takes from the gradient of each weight of a query.
    let tree = over_rows(Total::Floats(1), seed);
    let means = commands.scratch(DType::F32, &[tree.rows]);
    let term = |shader: &mut Shader| {
        shader.read("g", seed, &by_rows(seed));
        shader.read("y", output, &by_rows(seed));
        define_term(shader, "g(row, i) * y(row, i)");
    };
    let finish = |shader: &mut Shader| {
        shader.write("mean", &means, &[1]);
        define_finish(shader, "set_mean(row, total);");
    };
    tree.add(commands, &term, &finish)?;
    let slopes = commands.scratch(DType::F32, weights.shape());
    multiply_any(commands, [seed, &value.transposed()], &|shader| {
        shader.define(&[("m", query.shape()[query.layout.rank() - 2])]);
        shader.read("scale", scale, &[]);
        shader.read("mean", &means, &[1]);
        shader.write("slope", &slopes, &by_rows(&slopes));
        declare_dropout(shader, op, inputs);
        let mut statements = String::from(
            "let line = matrix * p.m + row; let whole = weight(line, column);
            let factor = dropped(1.0, line, column);
            set_slope(line, column, whole * (sum * factor - mean(line)) * scale());",
        );
        if op.dropout.is_some() {
            shader.write("weight", weights, &by_rows(weights));
            statements += "set_weight(line, column, whole * factor);";
        } else {
            shader.read("weight", weights, &by_rows(weights));
        }
        define_store(shader, &statements);
    })?;
    Ok(slopes)
}
