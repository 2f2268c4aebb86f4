//! Tree reductions, of any total that can be combined in any grouping. Sums, maxima, softmax, the
//! checks and the few-row product are all built on this.

use super::{EXP, INTEGERS, THREADS, WORD, each};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::Result;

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
    /// The count of some floats, their mean, and the sum of their squared deviations from that.
    Moments,
}

/// The components of a total in WGSL.
struct Parts {
    scalar: &'static str,
    /// The way to each.
    ways: Vec<String>,
}

impl Parts {
    /// A total of the words that `word` gives for each component.
    fn load(&self, word: impl Fn(usize, &str) -> String) -> String {
        let part = |(index, way): (usize, &String)| {
            format!("bitcast<{}>({}), ", self.scalar, word(index, way))
        };
        format!("Total({})", self.ways.iter().enumerate().map(part).collect::<String>())
    }

    /// The statements that `store` makes of each component's number, and its word in `total`.
    fn store(&self, store: impl Fn(usize, String) -> String) -> String {
        let part = |(index, way)| store(index, format!("bitcast<u32>(total{way})"));
        self.ways.iter().enumerate().map(part).collect()
    }
}

impl Total {
    /// Defines the type.
    fn declare(self, shader: &mut Shader) -> Parts {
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
            // Chan's formula, in which equal numbers have no deviation at all.
            Self::Moments => {
                let combine = "if a.x == 0.0 || b.x == 0.0 { return select(a, b, a.x == 0.0); }
                    let gap = b.y - a.y;
                    let shift = gap * (b.x / (a.x + b.x));
                    return Total(a.x + b.x, a.y + shift, a.z + b.z + gap * shift * a.x);";
                ("f32", 3, combine)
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
        Parts { scalar, ways: (0..count).map(|index| Self::component(count, index)).collect() }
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

/// A reduction whose total each element of its row then needs, as in a softmax.
pub(super) struct Spreading<'a> {
    /// Defines all that the others call.
    pub declare: &'a dyn Fn(&mut Shader),
    /// An expression of `row` and `i`.
    pub term: &'a str,
    /// Statements of `row` and `total`.
    pub finish: &'a str,
    /// Statements of `row`, `i` and `total`.
    pub spread: &'a str,
}

impl Tree {
    /// The threads that share a chunk of a row.
    fn lanes(self, commands: &CommandList) -> usize {
        let side_by_side =
            if self.along { 1 } else { self.rows.next_power_of_two().min(SIDE_BY_SIDE) };
        (self.len / commands.tuning.terms).next_power_of_two().min(THREADS / side_by_side)
    }

    /// The shader of its first pass, but for `term`, `conclude` and `spread`, and its workgroups.
    fn begin(self, commands: &CommandList, spreads: bool) -> (Shader, Parts, usize) {
        let (Self { total, rows, len, along }, lanes) = (self, self.lanes(commands));
        let (height, chunk_len, chunks) =
            (THREADS / lanes, lanes * MOST_TERMS, self.chunks(commands));
        let [lane_step, row_step] = if along { [1, lanes] } else { [height, 1] };
        let mut shader = commands.shader();
        let parts = total.declare(&mut shader);
        shader.include(include_str!("wgsl/reduce.wgsl"));
        shader.define(&[
            ("rows", rows),
            ("len", len),
            ("chunks", chunks),
            ("chunk_len", chunk_len),
        ]);
        shader.define(&[("lanes", lanes), ("lane_step", lane_step), ("row_step", row_step)]);
        shader.reserve(THREADS * parts.ways.len());
        let slot = |index: usize| format!("pool[{}u + slot]", THREADS * index);
        let shuffled = match commands.subgroup {
            1 => "total".into(),
            _ => parts.load(|_, way| format!("subgroupShuffleDown(bitcast<u32>(total{way}), gap)")),
        };
        shader.add(format!(
            "const SUBGROUP = {}u; const SPREADS = {spreads};
             fn publish(slot: u32, total: Total) {{ {} }}
             fn published(slot: u32) -> Total {{ return {}; }}
             fn shuffled(total: Total, gap: u32) -> Total {{ return {shuffled}; }}",
            commands.subgroup,
            parts.store(|index, word| format!("{} = {word};", slot(index))),
            parts.load(|index, _| slot(index)),
        ));
        if !spreads {
            define_spread(&mut shader, "");
        }
        (shader, parts, rows.div_ceil(height).saturating_mul(chunks))
    }

    fn chunks(self, commands: &CommandList) -> usize {
        self.len.div_ceil(self.lanes(commands) * MOST_TERMS).max(1)
    }

    /// Adds a reduction and its spreading, which are one pass unless the rows are long.
    pub fn spread(self, commands: &mut CommandList, spreading: Spreading<'_>) -> Result<()> {
        let Spreading { declare, term, finish, spread } = spreading;
        if self.chunks(commands) == 1 {
            let (mut shader, _, groups) = self.begin(commands, true);
            declare(&mut shader);
            define_term(&mut shader, term);
            define_spread(&mut shader, spread);
            shader.add(format!("fn conclude(row: u32, chunk: u32, total: Total) {{ {finish} }}"));
            return commands.push(shader, groups);
        }
        let mut shader = commands.shader();
        let parts = self.total.declare(&mut shader);
        let totals = commands.scratch(WORD, &[self.rows, 1, parts.ways.len()]);
        let term = |shader: &mut Shader| {
            declare(shader);
            define_term(shader, term);
        };
        let keep = |shader: &mut Shader| {
            let stores = keeping(shader, &totals, &parts, "0u");
            define_finish(shader, &stores);
        };
        self.add(commands, &term, &keep)?;
        declare(&mut shader);
        shader.read("earlier", &totals, &[1; 3]);
        let total = parts.load(|index, _| format!("earlier(row, 0u, {index}u)"));
        self.over_elements(
            commands,
            shader,
            &format!("let total = {total}; if i == 0u {{ {finish} }} {spread}"),
        )
    }

    /// Adds a pass that runs some statements for each `row` and `i`, in the order of memory.
    pub fn over_elements(
        self,
        commands: &mut CommandList,
        mut shader: Shader,
        statements: &str,
    ) -> Result<()> {
        shader.define(&[("rows", self.rows), ("len", self.len)]);
        let [row, i] = if self.along { ["/ p.len", "% p.len"] } else { ["% p.rows", "/ p.rows"] };
        shader.add(format!(
            "fn each(at: u32) {{ let row = at {row}; let i = at {i}; {statements} }}"
        ));
        each(commands, shader, self.rows * self.len)
    }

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
        let ((mut shader, parts, groups), chunks) =
            (self.begin(commands, false), self.chunks(commands));
        declare(&mut shader);
        term(&mut shader);
        if chunks == 1 {
            finish(&mut shader);
            shader.add("fn conclude(row: u32, chunk: u32, total: Total) { finish(row, total); }");
            return commands.push(shader, groups);
        }
        let totals = commands.scratch(WORD, &[self.rows, chunks, parts.ways.len()]);
        let stores = keeping(&mut shader, &totals, &parts, "chunk");
        shader.add(format!("fn conclude(row: u32, chunk: u32, total: Total) {{ {stores} }}"));
        commands.push(shader, groups)?;
        let term = |shader: &mut Shader| {
            shader.read("earlier", &totals, &[1; 3]);
            define_term(shader, &parts.load(|index, _| format!("earlier(row, i, {index}u)")));
        };
        Self { len: chunks, along: true, ..self }.add_with(commands, declare, &term, finish)
    }
}

/// The statements that store `total` in `totals`, `[rows, chunks, components]`.
fn keeping(shader: &mut Shader, totals: &Located, parts: &Parts, chunk: &str) -> String {
    shader.write("totals", totals, &[1; 3]);
    parts.store(|index, word| format!("set_totals(row, {chunk}, {index}u, {word});"))
}

fn define_spread(shader: &mut Shader, statements: &str) {
    shader.add(format!("fn spread(row: u32, i: u32, total: Total) {{ {statements} }}"));
}

/// Defines `term(row, i)` as an expression.
pub(super) fn define_term(shader: &mut Shader, expression: &str) {
    shader.add(format!("fn term(row: u32, i: u32) -> Total {{ return {expression}; }}"));
}

/// Defines `finish(row, total)` as some statements.
pub(super) fn define_finish(shader: &mut Shader, statements: &str) {
    shader.add(format!("fn finish(row: u32, total: Total) {{ {statements} }}"));
}
