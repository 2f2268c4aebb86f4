//! Random numbers, which are those that the CPU draws from the same state.

use super::{INTEGERS, each};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::{Result, bail};
use crate::ir::{Draw, Integers};

/// Defines `draw_f32(i)`, and `draw_i32(i)` for integers `below` a bound.
pub(super) fn declare(shader: &mut Shader, quarters: &Located, below: usize) {
    shader.include(INTEGERS);
    shader.include(include_str!("wgsl/random.wgsl"));
    shader.define(&[("below", below)]);
    shader.read("quarters", quarters, &quarters.flat());
}

pub(super) fn draw(
    commands: &mut CommandList,
    op: &Draw,
    quarters: &Located,
    result: &Located,
) -> Result<()> {
    let below = match op.0.integers {
        Integers::Below(below) => below.get() as usize,
        Integers::Whole if result.dtype.is_float() => 1,
        Integers::Whole | Integers::Shuffled => {
            bail!(Device, "the GPU draws integers only below a bound")
        }
    };
    let mut shader = commands.shader();
    declare(&mut shader, quarters, below);
    shader.write("result", result, &result.flat());
    shader.add(format!("fn each(i: u32) {{ set_result(i, draw_{}(i)); }}", scalar(result.dtype)));
    each(commands, shader, result.layout.numel())
}
