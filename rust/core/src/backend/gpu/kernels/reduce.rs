//! Reductions over any set of axes.

use super::Overflow;
use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{Operand, Program};
use crate::base::{DType, Dims, Result};
use crate::ir::{Fold, Reduce};

/// With two inputs, the terms are their products.
pub(super) fn reduce(
    program: &mut Program,
    op: Reduce,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    let (layout, dtype) = (&inputs[0].layout, inputs[0].dtype);
    let (reduced, kept): (Dims, Dims) =
        layout.order().into_iter().partition(|&axis| op.covers(axis));
    let innermost = layout.order().into_iter().rfind(|&axis| layout.shape[axis] > 1);
    let (order, groups) = ([&kept[..], &reduced].concat(), [kept.len(), reduced.len()]);
    let ty = scalar(dtype);
    let best =
        |key: &str| format!("candidate({key}_{ty}(x0(row, i)), i, bitcast<u32>(x0(row, i)))");
    let (total, term) = match op.fold {
        Fold::Sum if dtype == DType::I64 => (Total::Wide, "widen(x0(row, i))".into()),
        Fold::Sum if inputs.len() == 2 => (Total::Floats(1), "x0(row, i) * x1(row, i)".into()),
        Fold::Sum => (Total::Floats(1), "x0(row, i)".into()),
        Fold::Max | Fold::ArgMax => (Total::Best, best("rising")),
        Fold::Min | Fold::ArgMin => (Total::Best, best("falling")),
        Fold::NanSum | Fold::Product => unreachable!("{op:?} has another form on the GPU"),
    };
    let result = match (op.fold, total) {
        (Fold::ArgMax | Fold::ArgMin, _) => "i32(~total.y)".into(),
        (_, Total::Best) => format!("bitcast<{ty}>(total.z)"),
        (_, Total::Wide) => "narrow(total)".into(),
        _ => "total".into(),
    };
    let overflow = Overflow::new(program, matches!(total, Total::Wide));
    let term = |shader: &mut Shader| {
        for (index, input) in inputs.iter().enumerate() {
            shader.read(&format!("x{index}"), &input.permute(&order), &groups);
        }
        define_term(shader, &term);
    };
    let finish = |shader: &mut Shader| {
        shader.write("y", &output.permute(&order), &output.flat());
        overflow.declare(shader);
        define_finish(shader, &format!("set_y(row, {result}); report();"));
    };
    let [rows, len] =
        [&kept, &reduced].map(|axes| axes.iter().map(|&axis| layout.shape[axis]).product());
    let along = innermost.is_none_or(|axis| op.covers(axis));
    Tree { total, rows, len, along }.add(program, &term, &finish)
}
