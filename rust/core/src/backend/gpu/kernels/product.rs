//! A stack of matrix products whose factors and result are WGSL functions, which is what lets a
//! convolution be one without a column buffer.

use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Result};
use crate::ir::{Activation, Epilogue};

/// With no more rows or columns than this, most of a tile would be wasted.
const FEW: usize = 8;
/// The terms of one step, as in `tiled.wgsl`.
const DEPTH: usize = 16;
/// With fewer tiles than this, the terms are cut into parts, to give a GPU's cores work. The
/// gradient of a filter is one tile of very many terms.
const BUSY: usize = 128;
/// The fewest terms that are worth a part, and the most that keep a thread within its loop limit.
const PART_LEN: [usize; 2] = [256, 16384];

pub(super) struct Product<'a> {
    /// The count of products, and `m`, `k` and `n`.
    pub shape: [usize; 4],
    /// For each factor, whether its memory runs along `k`.
    pub along_k: [bool; 2],
    /// Defines `left(matrix, row, k)` and `right(matrix, k, column)`.
    pub factors: &'a dyn Fn(&mut Shader),
    /// Defines `store(matrix, row, column, sum)`.
    pub store: &'a dyn Fn(&mut Shader),
}

impl Product<'_> {
    pub fn add(&self, commands: &mut CommandList) -> Result<()> {
        let [_, m, _, n] = self.shape;
        if m.min(n) <= FEW { self.few_rows(commands) } else { self.tiled(commands) }
    }

    fn define_shape(&self, shader: &mut Shader) {
        let [_, m, k, n] = self.shape;
        shader.define(&[("m", m), ("k", k), ("n", n)]);
    }

    /// Each column of the wide factor is read once, by a tree that sums it against all the rows.
    /// With few columns instead, the two factors change places.
    fn few_rows(&self, commands: &mut CommandList) -> Result<()> {
        let [count, m, k, n] = self.shape;
        let (few, many, along, wide) = match m <= n {
            true => (m, n, self.along_k[1], "p.n"),
            false => (n, m, self.along_k[0], "p.m"),
        };
        let (width, [matrix, line]) =
            (few.next_power_of_two(), ["/", "%"].map(|it| format!("row {it} {wide}")));
        let [shared, narrow] = [("right", "left"), ("left", "right")][usize::from(m > n)].into();
        let read = |factor: &str, line: &str| match factor {
            "left" => format!("left({matrix}, {line}, i)"),
            _ => format!("right({matrix}, i, {line})"),
        };
        let term = |shader: &mut Shader| {
            (self.factors)(shader);
            self.define_shape(shader);
            let lines: Vec<String> =
                (0..width).map(|j| read(narrow, &format!("{}u", j.min(few - 1)))).collect();
            define_term(shader, &format!("Total({}) * {}", lines.join(", "), read(shared, &line)));
        };
        let store = |j: usize| {
            let place = if m <= n { format!("{j}u, {line}") } else { format!("{line}, {j}u") };
            format!("store({matrix}, {place}, total{});", Total::component(width, j))
        };
        let finish = |shader: &mut Shader| {
            (self.store)(shader);
            self.define_shape(shader);
            define_finish(shader, &(0..few).map(store).collect::<String>());
        };
        Tree { total: Total::Floats(width), rows: count * many, len: k, along }
            .add(commands, &term, &finish)
    }

    fn tiled(&self, commands: &mut CommandList) -> Result<()> {
        let [count, m, k, n] = self.shape;
        let [down, across] =
            [m, n].map(|extent| extent.div_ceil(4).next_power_of_two().clamp(4, 16));
        let [tiles_down, tiles_across] = [m.div_ceil(4 * down), n.div_ceil(4 * across)];
        let tiles = count * tiles_down * tiles_across;
        let wanted = (BUSY / tiles).min(k / PART_LEN[0]).max(k.div_ceil(PART_LEN[1])).max(1);
        let part_len = k.div_ceil(wanted).next_multiple_of(DEPTH).max(DEPTH);
        let parts = k.div_ceil(part_len).max(1);

        let mut shader = commands.shader();
        shader.include(include_str!("wgsl/tiled.wgsl"));
        let [left, right] = self.along_k;
        shader.add(format!(
            "const DOWN = {down}u; const ACROSS = {across}u;
             const LEFT_ALONG_K = {left}; const RIGHT_ALONG_K = {right};"
        ));
        self.define_shape(&mut shader);
        shader.define(&[("tiles_down", tiles_down), ("tiles_across", tiles_across)]);
        shader.define(&[("parts", parts), ("part_len", part_len)]);
        (self.factors)(&mut shader);
        let conclude = "fn conclude(part: u32, matrix: u32, row: u32, column: u32, sum: f32)";
        if parts == 1 {
            (self.store)(&mut shader);
            shader.add(format!("{conclude} {{ store(matrix, row, column, sum); }}"));
            return commands.push(shader, tiles);
        }
        let partial = commands.scratch(DType::F32, &[parts, count, m, n]);
        shader.write("partial", &partial, &[1; 4]);
        shader.add(format!("{conclude} {{ set_partial(part, matrix, row, column, sum); }}"));
        commands.push(shader, tiles * parts)?;
        let term = |shader: &mut Shader| {
            shader.read("partial", &partial, &[1, 3]);
            define_term(shader, "partial(i, row)");
        };
        let finish = |shader: &mut Shader| {
            (self.store)(shader);
            self.define_shape(shader);
            define_finish(shader, "store(row / p.n / p.m, row / p.n % p.m, row % p.n, total);");
        };
        Tree { total: Total::Floats(1), rows: count * m * n, len: parts, along: false }
            .add(commands, &term, &finish)
    }
}

/// The result of a product, and what is done to a sum before it is stored there.
pub(super) struct Finish<'a> {
    pub result: &'a Located,
    /// The sum is added to what the result holds.
    pub continues: bool,
    pub epilogue: Epilogue,
    /// The epilogue's inputs, in the shape of the result.
    pub inputs: &'a [Located],
}

impl Finish<'_> {
    /// Defines `put(i0, i1, ..., sum)`, with indices that count through `groups` of axes.
    pub fn declare(&self, shader: &mut Shader, groups: &[usize]) {
        let indices = || (0..groups.len()).map(|index| format!("i{index}"));
        let at = indices().collect::<Vec<_>>().join(", ");
        shader.write("result", self.result, groups);
        let mut value = if self.continues { format!("result({at}) + sum") } else { "sum".into() };
        let addends = usize::from(self.epilogue.bias) + usize::from(self.epilogue.addend);
        for (index, input) in self.inputs.iter().enumerate().take(self.epilogue.input_count()) {
            shader.read(&format!("extra{index}"), input, groups);
            if index < addends {
                value += &format!(" + extra{index}({at})");
            }
        }
        let activated = match self.epilogue.activation {
            Activation::None => "value".into(),
            Activation::Relu => "relu_backward(value, value)".into(),
            Activation::ReluBackward => format!("relu_backward(value, extra{addends}({at}))"),
        };
        let arguments: String = indices().map(|index| index + ": u32, ").collect();
        shader.add(format!(
            "fn put({arguments}sum: f32) {{ let value = {value}; set_result({at}, {activated}); }}"
        ));
    }
}
