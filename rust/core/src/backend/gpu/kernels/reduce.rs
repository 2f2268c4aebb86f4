//! Reductions over any set of axes.

use super::tree::{Total, Tree, define_finish, define_term};
use super::{Overflow, each, elementwise};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Dims, Result, Span, View};
use crate::ir::{Fold, Fused, Map, Reduce};

/// With two inputs, the terms are their products.
pub(super) fn reduce(
    commands: &mut CommandList,
    op: Reduce,
    inputs: &[Located],
    output: &Located,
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
        Fold::NanSum => (Total::Floats(1), "select(x0(row, i), 0.0, is_nan(x0(row, i)))".into()),
        Fold::Product => return product(commands, op, &inputs[0], output),
    };
    let result = match (op.fold, total) {
        (Fold::ArgMax | Fold::ArgMin, _) => "i32(~total.y)".into(),
        (_, Total::Best) => format!("bitcast<{ty}>(total.z)"),
        (_, Total::Wide) => "narrow(total)".into(),
        _ => "total".into(),
    };
    let overflow = Overflow::new(commands, matches!(total, Total::Wide));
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
    Tree { total, rows, len, along }.add(commands, &term, &finish)
}

/// Multiplies one half of the factors by the other, until one is left.
fn product(
    commands: &mut CommandList,
    op: Reduce,
    factors: &Located,
    output: &Located,
) -> Result<()> {
    let Some(&axis) = op.axes(factors.layout.rank()).first() else {
        return elementwise::copy(commands, factors, output);
    };
    if factors.shape()[axis] == 0 {
        let mut shader = commands.shader();
        shader.write("y", output, &output.flat());
        shader.add(format!("fn each(i: u32) {{ set_y(i, {}(1)); }}", scalar(output.dtype)));
        return each(commands, shader, output.layout.numel());
    }
    let part = |whole: &Located, start, len| {
        whole
            .view(&View::along(whole.shape(), axis, Span::run(start, len)))
            .expect("a slice takes no copy")
    };
    let mut factors = factors.clone();
    while let count @ 2.. = factors.shape()[axis] {
        let (half, odd) = (count / 2, count % 2);
        let next = commands.scratch(factors.dtype, part(&factors, 0, half + odd).shape());
        let halves = [part(&factors, 0, half), part(&factors, half, half)];
        elementwise::chain(
            commands,
            &Fused::single(Map::Mul, 2),
            &halves,
            &[part(&next, 0, half)],
        )?;
        if odd == 1 {
            elementwise::copy(commands, &part(&factors, count - 1, 1), &part(&next, half, 1))?;
        }
        factors = next;
    }
    elementwise::copy(commands, &factors, output)
}
