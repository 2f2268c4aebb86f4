//! Softmax and cross-entropy: a tree finds each row's normaliser, and its threads then apply that.

use super::tree::{Spreading, Total, Tree, define_finish, define_term};
use super::{EXP, around};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{CrossEntropy, Softmax, Targets};

const TERM: &str = "Total(x(row, i), 1.0)";

/// The tree over the rows of `logits` that run along an axis.
fn normalisers(logits: &Located, axis: usize) -> Tree {
    let (_, [outer, len, inner]) = around(logits.shape(), axis);
    Tree { total: Total::Normaliser, rows: outer * inner, len, along: inner == 1 }
}

/// The operand with an axis last, and the groups with which two indices count its rows and that axis.
fn by_rows(operand: &Located, axis: usize) -> (Located, [usize; 2]) {
    let rank = operand.layout.rank();
    let order: Vec<usize> = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
    (operand.permute(&order), [rank - 1, 1])
}

/// Defines `x(row, i)`, and `probability(row, i, normaliser)` and its logarithm.
fn declare_logits(shader: &mut Shader, logits: &Located, axis: usize) {
    let (rows, groups) = by_rows(logits, axis);
    shader.read("x", &rows, &groups);
    shader.include(EXP);
    // A row whose largest is infinite is all NaN, as its differences from that would make it.
    shader.add(
        "fn divisor(normaliser: vec2<f32>) -> f32 {
            return select(from_bits(NAN), normaliser.y, is_finite(normaliser.x));
        }
        fn probability(row: u32, i: u32, normaliser: vec2<f32>) -> f32 {
            return exp_f32(x(row, i) - normaliser.x) / divisor(normaliser);
        }
        fn log_probability(row: u32, i: u32, normaliser: vec2<f32>) -> f32 {
            return (x(row, i) - normaliser.x) - log_f32(divisor(normaliser));
        }",
    );
}

pub(super) fn softmax(
    commands: &mut CommandList,
    op: Softmax,
    input: &Located,
    output: &Located,
) -> Result<()> {
    let order = output.layout.order();
    let axis = order.iter().position(|&axis| axis == op.axis).expect("an order has every axis");
    let (logits, (rows, groups)) = (input.permute(&order), by_rows(&output.permute(&order), axis));
    let declare = |shader: &mut Shader| {
        declare_logits(shader, &logits, axis);
        shader.write("y", &rows, &groups);
    };
    let spread =
        &format!("set_y(row, i, {}probability(row, i, total));", if op.log { "log_" } else { "" });
    normalisers(&logits, axis)
        .spread(commands, Spreading { declare: &declare, term: TERM, finish: "", spread })
}

pub(super) fn cross_entropy(
    commands: &mut CommandList,
    op: CrossEntropy,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    let ([logits, target], tree) = ([&inputs[0], &inputs[1]], normalisers(&inputs[0], 1));
    let declare_operands = |shader: &mut Shader| {
        declare_logits(shader, logits, 1);
        shader.write("loss", &outputs[0], &[2]);
        shader.write("slope", &outputs[1], &[1, 1]);
        shader.write("weight", &outputs[2], &[2]);
    };
    if let Targets::Labels { ignore } = op.targets {
        let declare = &|shader: &mut Shader| {
            declare_operands(shader);
            super::checks::declare_labels(shader, target, ignore);
            shader.define(&[("classes", tree.len)]);
            shader.add(
                "fn chosen(row: u32) -> u32 { return bitcast<u32>(label(row)); }
                fn counts(row: u32) -> bool { return is_counted(row) && chosen(row) < p.classes; }",
            );
        };
        let finish = "let own = log_probability(row, min(chosen(row), p.classes - 1u), total);
            set_loss(row, select(0.0, -own, counts(row)));
            set_weight(row, f32(counts(row)));";
        let spread = "let own = probability(row, i, total) - f32(i == chosen(row));
            set_slope(row, i, select(0.0, own, counts(row)));";
        return tree.spread(commands, Spreading { declare, term: TERM, finish, spread });
    }
    let found = commands.scratch(DType::F32, &[tree.rows, 2]);
    let term = |shader: &mut Shader| {
        declare_logits(shader, logits, 1);
        define_term(shader, TERM);
    };
    let finish = |shader: &mut Shader| {
        shader.write("found", &found, &[1, 1]);
        define_finish(shader, "set_found(row, 0u, total.x); set_found(row, 1u, total.y);");
    };
    tree.add(commands, &term, &finish)?;
    let declare = &|shader: &mut Shader| {
        declare_operands(shader);
        shader.read("share", target, &[1, 1]);
        shader.read("found", &found, &[1, 1]);
        shader.add(
            "fn of_row(row: u32) -> vec2<f32> { return vec2(found(row, 0u), found(row, 1u)); }",
        );
    };
    let shares = Spreading {
        declare,
        // A class with no share adds nothing, even if its logit is -inf, as with labels.
        term: "Total(select(-share(row, i) * log_probability(row, i, of_row(row)), 0.0,
            magnitude(share(row, i)) == 0u), share(row, i))",
        finish: "set_loss(row, total.x); set_weight(row, total.y);",
        spread: "set_slope(row, i, probability(row, i, of_row(row)) * total.y - share(row, i));",
    };
    Tree { total: Total::Floats(2), ..tree }.spread(commands, shares)
}
