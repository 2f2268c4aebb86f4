//! Softmax and cross-entropy: a tree finds each row's normaliser, and a second pass applies it.

use super::tree::{Total, Tree, define_finish, define_term};
use super::{EXP, around, each};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{CrossEntropy, Softmax, Targets};

/// Logits whose rows run along one axis, and the largest and the sum of each row.
struct Rows {
    logits: Located,
    groups: [usize; 3],
    extents: [usize; 3],
    normalisers: Located,
}

impl Rows {
    fn normalise(commands: &mut CommandList, logits: Located, axis: usize) -> Result<Self> {
        let (groups, extents @ [outer, len, inner]) = around(logits.shape(), axis);
        let normalisers = commands.scratch(DType::F32, &[outer * inner, 2]);
        let this = Self { logits, groups, extents, normalisers };
        let term = |shader: &mut Shader| {
            this.declare_logits(shader);
            define_term(shader, "Total(logit(row, i), 1.0)");
        };
        let finish = |shader: &mut Shader| {
            shader.write("normaliser", &this.normalisers, &[1, 1]);
            // A row whose largest is infinite is all NaN, as its differences from that would make it.
            let sum = "select(from_bits(NAN), total.y, is_finite(total.x))";
            define_finish(
                shader,
                &format!("set_normaliser(row, 0u, total.x); set_normaliser(row, 1u, {sum});"),
            );
        };
        Tree { total: Total::Normaliser, rows: outer * inner, len, along: inner == 1 }
            .add(commands, &term, &finish)?;
        Ok(this)
    }

    fn declare_logits(&self, shader: &mut Shader) {
        shader.define(&[("classes", self.extents[1]), ("inner", self.extents[2])]);
        shader.read("x", &self.logits, &self.groups);
        shader.add(
            "fn logit(row: u32, j: u32) -> f32 { return x(row / p.inner, j, row % p.inner); }",
        );
    }

    /// Defines `probability(row, j)` and `log_probability(row, j)`.
    fn declare(&self, shader: &mut Shader) {
        self.declare_logits(shader);
        shader.read("normaliser", &self.normalisers, &[1, 1]);
        shader.include(EXP);
        shader.add(
            "fn probability(row: u32, j: u32) -> f32 {
                return exp_f32(logit(row, j) - normaliser(row, 0u)) / normaliser(row, 1u);
            }
            fn log_probability(row: u32, j: u32) -> f32 {
                return (logit(row, j) - normaliser(row, 0u)) - log_f32(normaliser(row, 1u));
            }",
        );
    }
}

pub(super) fn softmax(
    commands: &mut CommandList,
    op: Softmax,
    input: &Located,
    output: &Located,
) -> Result<()> {
    let order = output.layout.order();
    let axis = order.iter().position(|&axis| axis == op.axis).expect("an order has every axis");
    let rows = Rows::normalise(commands, input.permute(&order), axis)?;
    let mut shader = commands.shader();
    rows.declare(&mut shader);
    shader.write("y", &output.permute(&order), &output.flat());
    shader.add(format!(
        "fn each(i: u32) {{
            let row = i / p.inner / p.classes * p.inner + i % p.inner;
            set_y(i, {}probability(row, i / p.inner % p.classes));
        }}",
        if op.log { "log_" } else { "" }
    ));
    each(commands, shader, output.layout.numel())
}

pub(super) fn cross_entropy(
    commands: &mut CommandList,
    op: CrossEntropy,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    let (rows, target) = (Rows::normalise(commands, inputs[0].clone(), 1)?, &inputs[1]);
    let [loss, slope, weight] = [0, 1, 2].map(|index| &outputs[index]);
    let write_columns = |shader: &mut Shader| {
        shader.write("loss", loss, &[2]);
        shader.write("weight", weight, &[2]);
    };
    let mut shader = commands.shader();
    rows.declare(&mut shader);
    shader.write("slope", slope, &[1, 1]);
    match op.targets {
        Targets::Labels { ignore } => {
            super::checks::declare_labels(&mut shader, target, ignore);
            write_columns(&mut shader);
            shader.add(
                "fn each(i: u32) {
                    let row = i / p.classes;
                    let j = i % p.classes;
                    let chosen = bitcast<u32>(label(row));
                    let counts = is_counted(row) && chosen < p.classes;
                    set_slope(row, j, select(0.0, probability(row, j) - f32(j == chosen), counts));
                    if j == select(0u, chosen, counts) {
                        set_loss(row, select(0.0, -log_probability(row, j), counts));
                        set_weight(row, f32(counts));
                    }
                }",
            );
        }
        Targets::Probabilities => {
            let term = |shader: &mut Shader| {
                rows.declare(shader);
                shader.read("share", target, &[1, 1]);
                // A class with no share adds nothing, even if its logit is -inf, as with labels.
                let loss = "select(-share(row, i) * log_probability(row, i), 0.0, magnitude(share(row, i)) == 0u)";
                define_term(shader, &format!("Total({loss}, share(row, i))"));
            };
            let finish = |shader: &mut Shader| {
                write_columns(shader);
                define_finish(shader, "set_loss(row, total.x); set_weight(row, total.y);");
            };
            let [rows, len, _] = rows.extents;
            Tree { total: Total::Floats(2), rows, len, along: true }
                .add(commands, &term, &finish)?;
            shader.read("share", target, &[1, 1]);
            shader.read("weight", weight, &[2]);
            shader.add(
                "fn each(i: u32) {
                    let row = i / p.classes;
                    let j = i % p.classes;
                    set_slope(row, j, probability(row, j) * weight(row) - share(row, j));
                }",
            );
        }
    }
    each(commands, shader, slope.layout.numel())
}
