//! The kernels that can refuse their data. Each leaves a status word in the status buffer, and the CPU
//! reads that once the whole run is done, before anything is committed.

use super::tree::{Total, Tree, define_finish, define_term};
use super::{each, pieces};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Error, Result};
use crate::ir::{CheckFinite, CheckIndex, CountLabels, Require};

fn over_all(total: Total, input: &Located) -> Tree {
    Tree { total, rows: 1, len: input.layout.numel(), along: true }
}

/// Looks for the first `i` for which `is_wrong(i)`, and gives `refusal` that `i` and `culprit(i)`.
/// `declare` defines both functions.
fn find(
    commands: &mut CommandList,
    input: &Located,
    declare: impl Fn(&mut Shader),
    refusal: impl Fn(usize, i64) -> Error + Send + Sync + 'static,
) -> Result<()> {
    let status = commands.check(3, move |words| match words[0] {
        0 => Ok(()),
        _ => Err(refusal(!words[1] as usize, words[2].cast_signed().into())),
    });
    let term = |shader: &mut Shader| {
        declare(shader);
        define_term(shader, "candidate(u32(is_wrong(i)), i, bitcast<u32>(culprit(i)))");
    };
    let finish = |shader: &mut Shader| {
        shader.write("status", &status, &[1]);
        define_finish(
            shader,
            "set_status(0u, total.x); set_status(1u, total.y); set_status(2u, total.z);",
        );
    };
    over_all(Total::Best, input).add(commands, &term, &finish)
}

pub(super) fn require(commands: &mut CommandList, op: &Require, truths: &Located) -> Result<()> {
    let declare = |shader: &mut Shader| {
        shader.read("culprit", truths, &truths.flat());
        shader.add("fn is_wrong(i: u32) -> bool { return culprit(i) == 0u; }");
    };
    let op = op.clone();
    find(commands, truths, declare, move |_, _| op.refusal())
}

pub(super) fn index(
    commands: &mut CommandList,
    op: &CheckIndex,
    given: &Located,
    checked: &Located,
) -> Result<()> {
    let declare = |shader: &mut Shader| {
        // No index on the GPU reaches past this extent.
        shader.define(&[("extent", op.extent.min(1 << 31)), ("wraps", op.wraps.into())]);
        shader.read("culprit", given, &given.flat());
        shader.add(
            "fn wrapped(i: u32) -> u32 {
                return bitcast<u32>(culprit(i)) + select(0u, p.wraps * p.extent, culprit(i) < 0);
            }
            fn is_wrong(i: u32) -> bool { return wrapped(i) >= p.extent; }",
        );
    };
    let refused = op.clone();
    find(commands, given, declare, move |_, index| refused.refusal(index))?;
    let mut shader = commands.shader();
    declare(&mut shader);
    shader.write("checked", checked, &checked.flat());
    shader.add("fn each(i: u32) { set_checked(i, bitcast<i32>(wrapped(i))); }");
    each(commands, shader, checked.layout.numel())
}

/// Defines `label(row)`, and `is_counted(row)` for a label other than `ignore`.
pub(super) fn declare_labels(shader: &mut Shader, labels: &Located, ignore: i64) {
    shader.read("label", labels, &[1]);
    let test = i32::try_from(ignore)
        .map(|it| format!("bitcast<u32>(label(row)) != {}u", it.cast_unsigned()));
    shader.add(format!(
        "fn is_counted(row: u32) -> bool {{ return {}; }}",
        test.as_deref().unwrap_or("true")
    ));
}

pub(super) fn count_labels(
    commands: &mut CommandList,
    op: CountLabels,
    labels: &Located,
    count: &Located,
) -> Result<()> {
    let declare = |shader: &mut Shader| {
        declare_labels(shader, labels, op.ignore);
        shader.define(&[("classes", op.classes)]);
        shader.add(
            "fn culprit(i: u32) -> i32 { return label(i); }
            fn is_wrong(i: u32) -> bool { return is_counted(i) && bitcast<u32>(label(i)) >= p.classes; }",
        );
    };
    find(commands, labels, declare, move |row, label| op.refusal(row, label))?;
    let term = |shader: &mut Shader| {
        declare_labels(shader, labels, op.ignore);
        define_term(shader, "f32(is_counted(i))");
    };
    let finish = |shader: &mut Shader| {
        shader.write("count", count, &[0]);
        define_finish(shader, "set_count(0u, total);");
    };
    over_all(Total::Floats(1), labels).add(commands, &term, &finish)
}

/// For each piece of each input it finds the sum of squares, and the count of what is not finite.
pub(super) fn finite(
    commands: &mut CommandList,
    op: &CheckFinite,
    inputs: &[Located],
) -> Result<()> {
    let cut = |(index, input): (usize, &Located)| {
        let pieces = pieces::cut(vec![input.permute(&input.layout.order())], commands.limit);
        pieces.into_iter().map(move |mut piece| (index, piece.operands.swap_remove(0)))
    };
    let (owners, pieces): (Vec<usize>, Vec<Located>) =
        inputs.iter().enumerate().flat_map(cut).unzip();
    let op = op.clone();
    let status = commands.check(2 * pieces.len(), move |words| {
        let mut norm = 0.0;
        for (found, &input) in words.chunks(2).zip(&owners) {
            if f32::from_bits(found[1]) != 0.0 {
                return Err(op.refusal(input));
            }
            norm += f64::from(f32::from_bits(found[0]));
        }
        op.check_norm(norm, f32::MAX.into())
    });
    let status = Located { dtype: DType::F32, ..status };
    for (index, piece) in pieces.iter().enumerate() {
        let term = |shader: &mut Shader| {
            shader.read("x", piece, &piece.flat());
            define_term(shader, "Total(x(i) * x(i), f32(!is_finite(x(i))))");
        };
        let finish = |shader: &mut Shader| {
            shader.define(&[("slot", 2 * index)]);
            shader.write("status", &status, &[1]);
            define_finish(shader, "set_status(p.slot, total.x); set_status(p.slot + 1u, total.y);");
        };
        over_all(Total::Floats(2), piece).add(commands, &term, &finish)?;
    }
    Ok(())
}
