//! Random numbers, which are those that the CPU draws from the same state.

use super::{INTEGERS, each};
use crate::backend::gpu::shader::scalar;
use crate::backend::gpu::{Operand, Program};
use crate::base::Result;
use crate::ir::Draw;

pub(super) fn draw(
    program: &mut Program,
    op: &Draw,
    quarters: &Operand,
    result: &Operand,
) -> Result<()> {
    let mut shader = program.shader();
    shader.include(INTEGERS);
    shader.include(include_str!("wgsl/random.wgsl"));
    shader.define(&[("below", op.below)]);
    shader.read("quarters", quarters, &quarters.flat());
    shader.write("result", result, &result.flat());
    shader.add(format!("fn each(i: u32) {{ set_result(i, draw_{}(i)); }}", scalar(result.dtype)));
    each(program, shader, result.layout.numel())
}
