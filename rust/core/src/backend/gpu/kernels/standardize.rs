//! The core of layer and RMS normalisation, in both directions.

use super::tree::{Spreading, Total, Tree};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::Result;
use crate::ir::{Gradient, Standardize};

/// The tree over the rows of an input, and the groups with which two indices count through those.
fn rows(op: Standardize, input: &Located, total: Total) -> (Tree, [usize; 2]) {
    let (outer, row) = input.shape().split_at(input.layout.rank() - op.axes);
    let [rows, len] = [outer, row].map(|axes| axes.iter().product());
    let along = input.layout.order().into_iter().rfind(|&axis| input.shape()[axis] > 1);
    let along = along.is_none_or(|axis| axis >= outer.len());
    (Tree { total, rows, len, along }, [outer.len(), op.axes])
}

pub(super) fn standardize(
    commands: &mut CommandList,
    op: Standardize,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    let (tree, groups) = rows(op, &inputs[0], Total::Moments);
    let declare = &|shader: &mut Shader| {
        shader.read("given", &inputs[0], &groups);
        // Differences from a row's first element keep the digits that a rounded mean far from zero would lose.
        let origin = if op.centres { " - given(row, 0u)" } else { "" };
        shader.add(format!("fn x(row: u32, i: u32) -> f32 {{ return given(row, i){origin}; }}"));
        shader.read("eps", &inputs[1], &[]);
        shader.write("y", &outputs[0], &groups);
        shader.write("factor", &outputs[1], &outputs[1].flat());
        shader.add(
            "fn inverse(total: Total) -> f32 { return inverseSqrt(total.z / total.x + eps()); }",
        );
    };
    let term = if op.centres {
        "Total(1.0, x(row, i), 0.0)"
    } else {
        "Total(1.0, 0.0, x(row, i) * x(row, i))"
    };
    let finish = "set_factor(row, inverse(total));";
    let spread = "set_y(row, i, (x(row, i) - total.y) * inverse(total));";
    tree.spread(commands, Spreading { declare, term, finish, spread })
}

pub(super) fn standardize_backward(
    commands: &mut CommandList,
    (op, gradient): (Standardize, &Gradient),
    operands: &[Located],
    result: &Located,
) -> Result<()> {
    let [_, outputs, seeds] = gradient.split(operands);
    let (tree, groups) = rows(op, &outputs[0], Total::Floats(2));
    let declare = &|shader: &mut Shader| {
        shader.define(&[("row_len", tree.len)]);
        shader.read("y", &outputs[0], &groups);
        shader.read("factor", &outputs[1], &outputs[1].flat());
        shader.read("g", &seeds[0], &groups);
        shader.write("result", result, &groups);
    };
    let term =
        &format!("Total({}, g(row, i) * y(row, i))", if op.centres { "g(row, i)" } else { "0.0" });
    let spread = "let explained = (total.x + y(row, i) * total.y) / f32(p.row_len);
        set_result(row, i, (g(row, i) - explained) * factor(row));";
    tree.spread(commands, Spreading { declare, term, finish: "", spread })
}
