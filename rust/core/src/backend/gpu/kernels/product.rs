//! A stack of matrix products whose factors and result are WGSL functions, which is what lets a
//! convolution be one without a column buffer.

use std::fmt::Write;
use std::ops::Range;

use super::each;
use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{Activation, Epilogue};

/// The threads of a workgroup along each side of its tile.
const SIDE: usize = 16;
/// The most terms of a part, which keep a thread within its loop limit.
const MOST_TERMS: usize = 16384;
/// The most terms that one thread sums alone.
const MOST_DIRECT: usize = 256;

/// How a factor lies in memory.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    /// Its memory runs along the terms, and not along its lines.
    pub along_k: bool,
    /// The neighbours in that direction that one load can take: 1 or 4.
    pub width: usize,
}

pub(super) struct Product<'a> {
    /// The count of products, and `m`, `k` and `n`.
    pub shape: [usize; 4],
    pub sides: [Factor; 2],
    /// Defines `terms(matrix)`, the extents of the digits of `terms.wgsl`, which make at most `k`. For the
    /// left factor it defines `left_line(matrix, row) -> vec4<u32>`, which holds all that does not change
    /// along a sum, and `left(line, digits) -> Left`, of the given width. The right has the like.
    pub factors: &'a dyn Fn(&mut Shader, [usize; 2]),
    /// Defines `store(matrix, row, column, sum)`.
    pub store: &'a dyn Fn(&mut Shader),
}

/// The work of one workgroup.
#[derive(Clone, Copy)]
struct Tile {
    /// Those of a thread, down and across.
    sums: [usize; 2],
    depth: usize,
}

impl Tile {
    /// The words between the terms of a side in workgroup memory. The excess spreads them over its banks.
    fn pitch(self, side: usize) -> usize {
        SIDE * self.sums[side] + 4
    }

    /// The words of one step.
    fn words(self) -> usize {
        self.depth * (self.pitch(0) + self.pitch(1))
    }

    fn counts(self, m: usize, n: usize) -> [usize; 2] {
        [m.div_ceil(SIDE * self.sums[0]), n.div_ceil(SIDE * self.sums[1])]
    }

    /// The largest that fits the workgroup memory, and leaves the GPU enough workgroups once the sums are
    /// cut into parts. So 1024 × 64 × 192 takes 32 × 32, and 2048³ takes 128 × 128.
    fn choose(commands: &CommandList, [count, m, k, n]: [usize; 4]) -> Self {
        let tuning = commands.tuning;
        let sums = [m, n].map(|extent| extent.div_ceil(SIDE).next_power_of_two().min(tuning.tile));
        let mut tile = Self { sums, depth: tuning.depth };
        // Parts take a second dispatch, so only many of them are worth a larger tile.
        let parts = (k / tuning.part / 4).max(1);
        let is_few =
            |tile: Self| count * tile.counts(m, n).iter().product::<usize>() * parts < tuning.busy;
        let halve = |tile: &mut Self| tile.sums[usize::from(tile.sums[1] > tile.sums[0])] /= 2;
        while is_few(tile) && tile.sums.iter().any(|&sums| sums > 2) {
            halve(&mut tile);
        }
        while 2 * tile.words() > commands.pool {
            if tile.depth > 8 { tile.depth /= 2 } else { halve(&mut tile) }
        }
        tile
    }

    fn declare(self, shader: &mut Shader, sides: [Factor; 2]) {
        let (depth, half, [down, across]) = (self.depth, self.words(), self.sums);
        shader.reserve(2 * half);
        shader.include(include_str!("wgsl/tiled.wgsl"));
        shader.add(format!("const DEPTH = {depth}u; const HALF = {half}u;"));
        let mut body = String::new();
        for (side, (name, Factor { along_k, width })) in
            ["left", "right"].iter().zip(sides).enumerate()
        {
            let (sums, pitch, start) =
                (self.sums[side], self.pitch(side), side * depth * self.pitch(0));
            let code = format!(
                "const SIDE_SUMS = {sums}u; const SIDE_PITCH = {pitch}u; const SIDE_START = {start}u;
                 const SIDE_WIDTH = {width}u; const SIDE_ALONG_K = {along_k};\n{}",
                include_str!("wgsl/tile_side.wgsl")
            );
            shader.add(code.replace("SIDE", &name.to_uppercase()).replace("side", name));
            for own in 0..sums {
                let slot = own / 4 * 4 * SIDE + own % 4;
                _ = writeln!(body, "let {name}{own} = bitcast<f32>(pool[{name}_slots + {slot}u]);");
            }
        }
        // Written out, so that no compiler has to unroll a loop to keep the sums in registers.
        for (sum, (i, j)) in (0..down).flat_map(|i| (0..across).map(move |j| (i, j))).enumerate() {
            _ = writeln!(body, "sums[{sum}] = fma(left{i}, right{j}, sums[{sum}]);");
        }
        shader.add(format!(
            "var<private> sums: array<f32, {}>;
             fn accumulate(left_slots: u32, right_slots: u32) {{\n{body}}}",
            down * across
        ));
    }
}

impl Product<'_> {
    fn declare_factors(&self, shader: &mut Shader, widths: [usize; 2]) {
        let [left, right] = widths.map(|width| if width == 1 { "f32" } else { "vec4<f32>" });
        shader.add(format!("alias Left = {left}; alias Right = {right};"));
        shader.include(include_str!("wgsl/terms.wgsl"));
        (self.factors)(shader, widths);
    }

    /// Adds products of one column whose matrices lie side by side in memory, as the channels of a
    /// depthwise convolution do.
    pub fn add_depthwise(&self, commands: &mut CommandList) -> Result<()> {
        let [count, m, k, _] = self.shape;
        let declare = |shader: &mut Shader| {
            shader.define(&[("matrices", count)]);
            self.declare_factors(shader, [1; 2]);
        };
        if k <= MOST_DIRECT {
            let mut shader = commands.shader();
            shader.include(include_str!("wgsl/direct.wgsl"));
            declare(&mut shader);
            (self.store)(&mut shader);
            return each(commands, shader, count * m);
        }
        let term = |shader: &mut Shader| {
            declare(shader);
            shader.add(
                "fn term(row: u32, i: u32) -> Total {
                    let matrix = row % p.matrices;
                    let extents = terms(matrix);
                    if i >= extents.x * extents.y * extents.z {
                        return 0.0;
                    }
                    let at = digits(i, extents);
                    return left(left_line(matrix, row / p.matrices), at) * right(right_line(matrix, 0u), at);
                }",
            );
        };
        let finish = |shader: &mut Shader| {
            shader.define(&[("matrices", count)]);
            (self.store)(shader);
            define_finish(shader, "store(row % p.matrices, row / p.matrices, 0u, total);");
        };
        Tree { total: Total::Floats(1), rows: count * m, len: k, along: false }
            .add(commands, &term, &finish)
    }

    pub fn add(&self, commands: &mut CommandList) -> Result<()> {
        let ([count, m, k, n], tuning) = (self.shape, commands.tuning);
        let tile = Tile::choose(commands, self.shape);
        let [tiles_down, tiles_across] = tile.counts(m, n);
        let tiles = count * tiles_down * tiles_across;
        let wanted = (tuning.busy / tiles).min(k / tuning.part).max(k.div_ceil(MOST_TERMS)).max(1);
        let part_len = k.div_ceil(wanted).next_multiple_of(tile.depth).max(tile.depth);
        let parts = k.div_ceil(part_len).max(1);

        // The shader for some of the parts, but for `conclude`.
        let begin = |commands: &CommandList, parts: Range<usize>| {
            let mut shader = commands.shader();
            tile.declare(&mut shader, self.sides);
            shader.define(&[("m", m), ("n", n), ("part_len", part_len)]);
            shader.define(&[("first_part", parts.start), ("parts", parts.len())]);
            shader.define(&[("tiles_down", tiles_down), ("tiles_across", tiles_across)]);
            self.declare_factors(&mut shader, self.sides.map(|side| side.width));
            shader
        };
        let conclude = "fn conclude(part: u32, matrix: u32, row: u32, column: u32, sum: f32)";
        if parts == 1 {
            let mut shader = begin(commands, 0..1);
            (self.store)(&mut shader);
            shader.add(format!("{conclude} {{ store(matrix, row, column, sum); }}"));
            return commands.push(shader, tiles);
        }
        // If one binding cannot show the sums of all parts, later parts add to those of earlier ones.
        let at_once = (commands.limit / (count * m * n)).clamp(1, parts);
        let partial = commands.scratch(DType::F32, &[at_once, count, m, n]);
        for first in (0..parts).step_by(at_once) {
            let some = first..parts.min(first + at_once);
            let (groups, mut shader) = (tiles * some.len(), begin(commands, some));
            let earlier = if first > 0 { "partial(part, matrix, row, column) + " } else { "" };
            shader.write("partial", &partial, &[1; 4]);
            shader.add(format!(
                "{conclude} {{ set_partial(part, matrix, row, column, {earlier}sum); }}"
            ));
            commands.push(shader, groups)?;
        }
        let term = |shader: &mut Shader| {
            shader.read("partial", &partial, &[1, 3]);
            define_term(shader, "partial(i, row)");
        };
        let finish = |shader: &mut Shader| {
            (self.store)(shader);
            shader.define(&[("m", m), ("n", n)]);
            define_finish(shader, "store(row / p.n / p.m, row / p.n % p.m, row % p.n, total);");
        };
        Tree { total: Total::Floats(1), rows: count * m * n, len: at_once, along: false }
            .add(commands, &term, &finish)
    }
}

/// Defines `activated(i0, i1, ..., sum)`, which applies an epilogue. Its `inputs` have the shape of the
/// result, and the indices count through `groups` of their axes.
pub(super) fn declare_epilogue(
    shader: &mut Shader,
    epilogue: Epilogue,
    inputs: &[Located],
    groups: &[usize],
) {
    let indices = || (0..groups.len()).map(|index| format!("i{index}"));
    let (at, mut value) = (indices().collect::<Vec<_>>().join(", "), String::from("sum"));
    let addends = usize::from(epilogue.bias) + usize::from(epilogue.addend);
    for (index, input) in inputs.iter().enumerate().take(epilogue.input_count()) {
        shader.read(&format!("extra{index}"), input, groups);
        if index < addends {
            value += &format!(" + extra{index}({at})");
        }
    }
    let activated = match epilogue.activation {
        Activation::None => "value".into(),
        Activation::Relu => "relu_backward(value, value)".into(),
        Activation::ReluBackward => format!("relu_backward(value, extra{addends}({at}))"),
    };
    let arguments: String = indices().map(|index| index + ": u32, ").collect();
    shader.add(format!(
        "fn activated({arguments}sum: f32) -> f32 {{ let value = {value}; return {activated}; }}"
    ));
}

/// Defines `store(matrix, row, column, sum)` as some statements.
pub(super) fn define_store(shader: &mut Shader, statements: &str) {
    shader
        .add(format!("fn store(matrix: u32, row: u32, column: u32, sum: f32) {{ {statements} }}"));
}
