//! The passes of each op. A kernel reads and writes any layout, through the functions that
//! [`Shader`] generates, so no input is copied first.
//!
//! No thread may loop more than 65,535 times, nested loops counted together: Mesa's software driver
//! stops there without a word. So each kernel cuts long sums into parts.

mod checks;
mod conv;
mod elementwise;
mod index;
mod matmul;
mod pieces;
mod product;
mod random;
mod reduce;
mod scan;
mod softmax;
mod sort;
mod statistics;
mod tree;

use super::shader::Shader;
use super::{Operand, Program};
use crate::base::{DType, Layout, Result, ensure};
use crate::ir::{Flushed, Fused, Op, Role};

/// The dtype of an operand that holds plain words.
pub(super) const WORD: DType = DType::Bool;
/// The threads of a workgroup, in `each.wgsl` and `reduce.wgsl`.
const THREADS: usize = 256;

const DIVIDE: &str = include_str!("wgsl/divide.wgsl");
const EXP: &str = include_str!("wgsl/exp.wgsl");
const INTEGERS: &str = include_str!("wgsl/integers.wgsl");

/// The dense layout of an output that has no other wished on it.
pub(super) fn layout(op: &Op, inputs: &[Operand], shape: &[usize]) -> Layout {
    let is_model = |input: &&Operand| input.shape() == shape && !input.layout.is_broadcast();
    match (op, inputs.iter().find(is_model)) {
        (Op::Conv(conv), _) => conv.shape.layout(conv.result),
        (Op::MaxPool(pool), _) => pool.shape.layout(Role::Output),
        (Op::Matmul(_), _) | (_, None) => Layout::row_major(shape),
        (_, Some(model)) => model.layout.compact(),
    }
}

/// Adds the passes of an op whose shape rule gave these outputs, or of a copy if there is none.
pub(super) fn add(
    program: &mut Program,
    op: Option<&Op>,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    if !outputs.is_empty() && outputs.iter().all(|output| output.layout.numel() == 0) {
        return Ok(());
    }
    let Some(op) = op else { return elementwise::copy(program, &inputs[0], &outputs[0]) };
    match op {
        Op::View(_) | Op::Transfer(_) => unreachable!("{op:?} runs nothing"),
        Op::Adam(_) | Op::Random(_) | Op::Flip(_) | Op::Resample(_) | Op::Windows(_) => {
            unreachable!("{op:?} has another form on the GPU")
        }
        Op::Map(map) | Op::Flushed(Flushed(map)) => {
            elementwise::chain(program, &Fused::single(*map, inputs.len()), inputs, outputs)
        }
        Op::Fused(fused) => elementwise::chain(program, fused, inputs, outputs),
        Op::Update(op) => index::update(program, op, inputs, &outputs[0]),
        Op::Concat(op) => index::concat(program, *op, inputs, &outputs[0]),
        Op::Gather(op) => index::gather(program, *op, inputs, &outputs[0]),
        Op::Scatter(op) => index::scatter(program, *op, inputs, &outputs[0]),
        Op::Scan(op) => scan::scan(program, *op, inputs, &outputs[0]),
        Op::Argsort(op) => sort::argsort(program, *op, &inputs[0], &outputs[0]),
        Op::SearchSorted(op) => sort::search(program, *op, inputs, &outputs[0]),
        Op::Reduce(op) => reduce::reduce(program, *op, inputs, &outputs[0]),
        Op::SumOfProducts(op) => reduce::reduce(program, op.sum(), inputs, &outputs[0]),
        Op::Norm(op) => statistics::norm(program, *op, &inputs[0], &outputs[0]),
        Op::Variance(op) => statistics::variance(program, *op, &inputs[0], outputs),
        Op::Distances(op) => statistics::distances(program, *op, inputs, &outputs[0]),
        Op::DistancesBackward(op) => {
            statistics::distances_backward(program, *op, inputs, &outputs[0])
        }
        Op::Matmul(op) => matmul::matmul(program, *op, inputs, &outputs[0]),
        Op::Conv(op) => conv::conv(program, op, inputs, &outputs[0]),
        Op::MaxPool(op) => conv::max_pool(program, op, &inputs[0], outputs),
        Op::Softmax(op) => softmax::softmax(program, *op, &inputs[0], &outputs[0]),
        Op::CrossEntropy(op) => softmax::cross_entropy(program, *op, inputs, outputs),
        Op::Draw(op) => random::draw(program, op, &inputs[0], &outputs[0]),
        Op::CountLabels(op) => checks::count_labels(program, *op, &inputs[0], &outputs[0]),
        Op::CheckFinite(op) => checks::finite(program, op, inputs),
        Op::CheckIndex(op) => checks::index(program, op, &inputs[0], &outputs[0]),
        Op::Require(op) => checks::require(program, op, &inputs[0]),
    }
}

/// Adds a pass that calls the shader's `each(i)` for every `i` below `count`.
fn each(program: &mut Program, mut shader: Shader, count: usize) -> Result<()> {
    shader.define(&[("count", count)]);
    shader.include(include_str!("wgsl/each.wgsl"));
    program.push(shader, count.div_ceil(THREADS))
}

/// The word that tells of an integer result past 32 bits, if the op in hand `may` have one.
struct Overflow(Option<Operand>);

impl Overflow {
    fn new(program: &mut Program, may: bool) -> Self {
        let name = program.name();
        let verdict = move |words: &[u32]| {
            ensure!(
                words[0] == 0,
                Device,
                "{name}: an integer result does not fit the GPU, which holds int64 in 32 bits; \
                 compute it in floats, or on the CPU"
            );
            Ok(())
        };
        Self(may.then(|| program.check(1, verdict)))
    }

    /// Defines `report()`, which a thread calls after its arithmetic.
    fn declare(&self, shader: &mut Shader) {
        let Some(flag) = &self.0 else { return shader.add("fn report() {}") };
        shader.include(INTEGERS);
        shader.write("flag", flag, &[1]);
        shader.add("fn report() { if overflowed { set_flag(0u, 1u); } }");
    }
}

/// The groups of axes before, at and after one axis, and the elements that each has.
fn around(shape: &[usize], axis: usize) -> ([usize; 3], [usize; 3]) {
    let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|axes| axes.iter().product());
    ([axis, 1, shape.len() - axis - 1], [outer, shape[axis], inner])
}

impl Operand {
    fn permute(&self, axes: &[usize]) -> Self {
        self.with(self.layout.permute(axes))
    }

    fn expand(&self, shape: &[usize]) -> Self {
        self.with(self.layout.expand(shape))
    }

    /// The groups with which one index counts through all the axes.
    fn flat(&self) -> [usize; 1] {
        [self.layout.rank()]
    }
}
