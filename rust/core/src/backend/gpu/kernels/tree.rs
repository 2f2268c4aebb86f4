//! Tree reductions, of any total that can be combined in any grouping. Sums, maxima, softmax, the
//! checks and the few-row product are all built on this.

use super::{EXP, INTEGERS, THREADS, WORD};
use crate::backend::gpu::CommandList;
use crate::backend::gpu::shader::Shader;
use crate::base::Result;

/// A thread takes about this many terms before a row gets more threads.
const TERMS: usize = 8;
/// The most terms of one thread. A longer row is cut into chunks, which a further pass combines, so
/// rounding grows with the logarithm of its length.
const MOST_TERMS: usize = 64;
/// The neighbouring rows that a workgroup takes if rows lie side by side: 128 bytes of each term.
const SIDE_BY_SIDE: usize = 32;

/// What a reduction carries. In WGSL it is `Total`, with `start()` and `combine(a, b)`.
#[derive(Clone, Copy)]
pub(super) enum Total {
    /// The sums of 1, 2, 4 or 8 floats.
    Floats(usize),
    /// The sum of integers, in 64 bits.
    Wide,
    /// The first `candidate(key, position, bits)` of the highest key, as the key, the complement of
    /// the position, and the bits. With no candidate, all are 0.
    Best,
    /// The largest of some logits, and the sum of their exponentials once that is subtracted.
    Normaliser,
    /// The size of the highest `rank(size)`, and the sum of each size's `share(size, that)`. With
    /// no sizes, both are 0.
    Scaled,
}

impl Total {
    /// Defines the type. Returns the type of its components, and the way to each.
    fn declare(self, shader: &mut Shader) -> (&'static str, Vec<String>) {
        let (scalar, count, combine) = match self {
            Self::Floats(count) => ("f32", count, "return a + b;"),
            Self::Wide => {
                shader.include(INTEGERS);
                ("u32", 2, "return add_wide(a, b);")
            }
            Self::Best => {
                shader.add("fn candidate(key: u32, at: u32, bits: u32) -> Total { return Total(key, ~at, bits); }");
                ("u32", 3, "return select(a, b, b.x > a.x || (b.x == a.x && b.y > a.y));")
            }
            Self::Normaliser => {
                shader.include(EXP);
                let combine = "let is_second = rising_f32(b.x) > rising_f32(a.x);
                    let high = select(a, b, is_second);
                    let low = select(b, a, is_second);
                    let scale = select(exp_f32(low.x - high.x), 0.0, !is_finite(high.x));
                    return Total(high.x, fma(low.y, scale, high.y));";
                ("f32", 2, combine)
            }
            Self::Scaled => {
                let combine = "let is_second = a.y == 0.0 || (b.y != 0.0 && rank(b.x) > rank(a.x));
                    let high = select(a, b, is_second);
                    let low = select(b, a, is_second);
                    return Total(high.x, fma(low.y, share(low.x, high.x), high.y));";
                ("f32", 2, combine)
            }
        };
        let ty = match count {
            1 => scalar.into(),
            8 => "mat2x4<f32>".into(),
            _ => format!("vec{count}<{scalar}>"),
        };
        let start =
            if matches!(self, Self::Normaliser) { "from_bits(SIGN | INFINITY), 0.0" } else { "" };
        shader.add(format!(
            "alias Total = {ty};
             fn start() -> Total {{ return Total({start}); }}
             fn combine(a: Total, b: Total) -> Total {{ {combine} }}"
        ));
        (scalar, (0..count).map(|index| Self::component(count, index)).collect())
    }

    /// The way to one component of a total that has `count`.
    pub fn component(count: usize, index: usize) -> String {
        match count {
            1 => String::new(),
            8 => format!("[{}][{}]", index / 4, index % 4),
            _ => format!("[{index}]"),
        }
    }
}

/// `rows` reductions of `len` terms each.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub total: Total,
    pub rows: usize,
    pub len: usize,
    /// The terms of a row are neighbours in memory, and not the rows.
    pub along: bool,
}

impl Tree {
    /// `term` defines `term(row, i) -> Total`, and `finish` defines `finish(row, total)`. They may
    /// or may not be given the same shader.
    pub fn add(
        self,
        commands: &mut CommandList,
        term: &dyn Fn(&mut Shader),
        finish: &dyn Fn(&mut Shader),
    ) -> Result<()> {
        self.add_with(commands, &|_| {}, term, finish)
    }

    /// As [`Tree::add`], where `declare` gives every pass the functions that its total calls.
    pub fn add_with(
        self,
        commands: &mut CommandList,
        declare: &dyn Fn(&mut Shader),
        term: &dyn Fn(&mut Shader),
        finish: &dyn Fn(&mut Shader),
    ) -> Result<()> {
        let Self { total, rows, len, along } = self;
        let room =
            if along { THREADS } else { THREADS / rows.next_power_of_two().min(SIDE_BY_SIDE) };
        let lanes = (len / TERMS).next_power_of_two().min(room);
        let (height, chunk_len) = (THREADS / lanes, lanes * MOST_TERMS);
        let chunks = len.div_ceil(chunk_len).max(1);
        let [lane_step, row_step] = if along { [1, lanes] } else { [height, 1] };

        let mut shader = commands.shader();
        let (scalar, components) = total.declare(&mut shader);
        shader.include(include_str!("wgsl/reduce.wgsl"));
        shader.define(&[
            ("rows", rows),
            ("len", len),
            ("chunks", chunks),
            ("chunk_len", chunk_len),
        ]);
        shader.define(&[("lanes", lanes), ("lane_step", lane_step), ("row_step", row_step)]);
        declare(&mut shader);
        term(&mut shader);
        let groups = rows.div_ceil(height).saturating_mul(chunks);
        if chunks == 1 {
            finish(&mut shader);
            shader.add("fn conclude(row: u32, chunk: u32, total: Total) { finish(row, total); }");
            return commands.push(shader, groups);
        }
        let totals = commands.scratch(WORD, &[rows, chunks, components.len()]);
        let numbered = || components.iter().enumerate();
        let stores = numbered()
            .map(|(i, way)| format!("set_totals(row, chunk, {i}u, bitcast<u32>(total{way}));"));
        shader.write("totals", &totals, &[1; 3]);
        shader.add(format!(
            "fn conclude(row: u32, chunk: u32, total: Total) {{ {} }}",
            stores.collect::<String>()
        ));
        commands.push(shader, groups)?;
        let loads: String = numbered()
            .map(|(i, _)| format!("bitcast<{scalar}>(earlier(row, i, {i}u)), "))
            .collect();
        let term = |shader: &mut Shader| {
            shader.read("earlier", &totals, &[1; 3]);
            define_term(shader, &format!("Total({loads})"));
        };
        Self { len: chunks, along: true, ..self }.add_with(commands, declare, &term, finish)
    }
}

/// Defines `term(row, i)` as an expression.
pub(super) fn define_term(shader: &mut Shader, expression: &str) {
    shader.add(format!("fn term(row: u32, i: u32) -> Total {{ return {expression}; }}"));
}

/// Defines `finish(row, total)` as some statements.
pub(super) fn define_finish(shader: &mut Shader, statements: &str) {
    shader.add(format!("fn finish(row: u32, total: Total) {{ {statements} }}"));
}
