//! The passes of each op. A kernel reads and writes any layout, through the functions that
//! [`Shader`] generates, so no input is copied first.
//!
//! No thread may loop more than 65,535 times, nested loops counted together: Mesa's software driver
//! stops there without a word. So each kernel cuts long sums into parts.

mod attention;
mod channel_norms;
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
mod standardize;
mod statistics;
mod tree;

use self::channel_norms::ChannelNorm;
pub(super) use self::matmul::Chained;
use super::shader::Shader;
use super::{CommandList, Located};
use crate::backend::no_kernel;
use crate::base::{DType, Device, Layout, Result, View, ensure};
use crate::ir::{Composite, Flushed, Fused, Op};

/// The dtype of an operand that holds plain words.
pub(super) const WORD: DType = DType::Bool;
/// The threads of every workgroup.
const THREADS: usize = 256;

const DIVIDE: &str = include_str!("wgsl/divide.wgsl");
const EXP: &str = include_str!("wgsl/exp.wgsl");
const INTEGERS: &str = include_str!("wgsl/integers.wgsl");

/// The dense layout of an output that has no other wished on it.
pub(super) fn layout(op: &Op, inputs: &[Located], shape: &[usize]) -> Layout {
    let is_model = |input: &&Located| input.shape() == shape && !input.layout.is_broadcast();
    let like_input = || Some(inputs.iter().find(is_model)?.layout.compact());
    op.description()
        .output_layout(shape)
        .or_else(like_input)
        .unwrap_or_else(|| Layout::row_major(shape))
}

/// Adds the passes of an op whose shape rule gave these outputs, or of a copy if there is none.
pub(super) fn add(
    commands: &mut CommandList,
    op: Option<&Op>,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    if !outputs.is_empty() && outputs.iter().all(|output| output.layout.numel() == 0) {
        return Ok(());
    }
    let Some(op) = op else { return elementwise::copy(commands, &inputs[0], &outputs[0]) };
    match op {
        Op::Composite(composite) => {
            kernel(composite).ok_or_else(|| no_kernel(op, Device::Gpu))?(commands, inputs, outputs)
        }
        Op::View(_) | Op::Transfer(_) => Err(no_kernel(op, Device::Gpu)),
        // Its callers move their matrices to the CPU.
        Op::Linalg(_) => Err(no_kernel(op, Device::Gpu)),
        Op::Map(map) | Op::Flushed(Flushed(map)) => {
            elementwise::chain(commands, &Fused::single(*map, inputs.len()), inputs, outputs)
        }
        Op::Fused(fused) => elementwise::chain(commands, fused, inputs, outputs),
        Op::Update(op) => index::update(commands, op, inputs, &outputs[0]),
        Op::Concat(op) => index::concat(commands, *op, inputs, &outputs[0]),
        Op::Gather(op) => index::gather(commands, *op, inputs, &outputs[0]),
        Op::Scatter(op) => index::scatter(commands, *op, inputs, &outputs[0]),
        Op::Scan(op) => scan::scan(commands, *op, inputs, &outputs[0]),
        Op::Argsort(op) => sort::argsort(commands, *op, &inputs[0], &outputs[0]),
        Op::SearchSorted(op) => sort::search(commands, *op, inputs, &outputs[0]),
        Op::Reduce(op) => reduce::reduce(commands, *op, inputs, &outputs[0]),
        Op::SumOfProducts(op) => reduce::reduce(commands, op.sum(), inputs, &outputs[0]),
        Op::Norm(op) => statistics::norm(commands, *op, &inputs[0], &outputs[0]),
        Op::Variance(op) => statistics::variance(commands, *op, &inputs[0], outputs),
        Op::Distances(op) => statistics::distances(commands, *op, inputs, &outputs[0]),
        Op::DistancesBackward(op) => {
            statistics::distances_backward(commands, *op, inputs, &outputs[0])
        }
        Op::Matmul(op) => matmul::matmul(commands, *op, inputs, &outputs[0]),
        Op::Conv(op) => conv::conv(commands, op, inputs, &outputs[0]),
        Op::MaxPool(op) => conv::max_pool(commands, op, &inputs[0], outputs),
        Op::Softmax(op) => softmax::softmax(commands, *op, &inputs[0], &outputs[0]),
        Op::CrossEntropy(op) => softmax::cross_entropy(commands, *op, inputs, outputs),
        Op::Draw(op) => random::draw(commands, op, &inputs[0], &outputs[0]),
        Op::CountLabels(op) => checks::count_labels(commands, *op, &inputs[0], &outputs[0]),
        Op::CheckFinite(op) => checks::finite(commands, op, inputs),
        Op::CheckIndex(op) => checks::index(commands, op, &inputs[0], &outputs[0]),
        Op::Require(op) => checks::require(commands, op, &inputs[0]),
    }
}

type Kernel<'a> = Box<dyn Fn(&mut CommandList, &[Located], &[Located]) -> Result<()> + 'a>;

/// What adds the passes of a composite, if the GPU runs it as it is.
fn kernel(composite: &Composite) -> Option<Kernel<'_>> {
    Some(match composite {
        &Composite::Attention(op) if attention::supports(op) => {
            Box::new(move |commands, inputs, outputs| {
                attention::attention(commands, op, inputs, outputs)
            })
        }
        &Composite::Standardize(op) => Box::new(move |commands, inputs, outputs| {
            standardize::standardize(commands, op, inputs, outputs)
        }),
        // These take only the gradient of the first output, and give none to a setting or a mask.
        Composite::Gradient(it)
            if has_kernel(&it.of) && it.seeded[0] && !it.seeded[1..].contains(&true) =>
        {
            match *it.of {
                Composite::Attention(op) if !it.needed[3..].contains(&true) => {
                    Box::new(move |commands, operands, results| {
                        attention::attention_backward(commands, (op, it), operands, results)
                    })
                }
                Composite::Standardize(op) if !it.needed[1] => {
                    Box::new(move |commands, operands, results| {
                        standardize::standardize_backward(commands, (op, it), operands, &results[0])
                    })
                }
                ref other => {
                    let op = ChannelNorm::of(other).filter(|_| !it.needed[1])?;
                    Box::new(move |commands, operands, results| {
                        op.backward(commands, it, operands, results)
                    })
                }
            }
        }
        other => {
            let op = ChannelNorm::of(other)?;
            Box::new(move |commands, inputs, outputs| op.forward(commands, inputs, outputs))
        }
    })
}

pub(crate) fn has_kernel(composite: &Composite) -> bool {
    kernel(composite).is_some()
}

/// Adds a pass that calls the shader's `each(i)` for every `i` below `count`.
fn each(commands: &mut CommandList, mut shader: Shader, count: usize) -> Result<()> {
    shader.define(&[("count", count)]);
    shader.include(include_str!("wgsl/each.wgsl"));
    commands.push(shader, count.div_ceil(THREADS))
}

/// The word that tells of an integer result past 32 bits, if the op in hand `may` have one.
struct Overflow(Option<Located>);

impl Overflow {
    fn new(commands: &mut CommandList, may: bool) -> Self {
        let name = commands.name();
        let check_status = move |words: &[u32]| {
            ensure!(
                words[0] == 0,
                Device,
                "{name}: an integer result does not fit the GPU, which holds int64 in 32 bits; \
                 compute it in floats, or on the CPU"
            );
            Ok(())
        };
        Self(may.then(|| commands.check(1, check_status)))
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

impl Located {
    /// The operand through a view; `None` if a reshape takes a copy.
    fn view(&self, view: &View) -> Option<Self> {
        Some(self.with(view.apply(&self.layout)?))
    }

    fn permute(&self, axes: &[usize]) -> Self {
        self.with(self.layout.permute(axes))
    }

    /// With its last two axes exchanged.
    fn transposed(&self) -> Self {
        let rank = self.layout.rank();
        self.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    /// The neighbours along an axis that one load can take: 4 if all such runs are whole and aligned.
    fn load_width(&self, axis: usize) -> usize {
        let Layout { shape, strides, offset } = &self.layout;
        let mut others = (0..shape.len()).filter(|&other| other != axis && shape[other] > 1);
        let is_aligned =
            others.all(|other| strides[other].is_multiple_of(4)) && offset.is_multiple_of(4);
        let is_whole =
            strides[axis] == 1 && shape[axis].is_multiple_of(4) && self.layout.numel() > 0;
        if is_aligned && is_whole { 4 } else { 1 }
    }

    fn expand(&self, shape: &[usize]) -> Self {
        self.with(self.layout.expand(shape))
    }

    /// The groups with which one index counts through all the axes.
    fn flat(&self) -> [usize; 1] {
        [self.layout.rank()]
    }
}
