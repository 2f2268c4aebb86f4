//! Matrix products of tensors, in pieces if one of them is past the binding limit.

use super::elementwise::Chain;
use super::pieces;
use super::product::{Factor, Product, declare_epilogue, define_store};
use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::Result;
use crate::ir::{Epilogue, Fused, Matmul};

/// With no more rows or columns than this, most of a tile would be wasted.
const FEW: usize = 8;

/// Multiplies `[stack.., m, k]` by `[stack.., k, n]`, and hands the sums to what `store` defines.
pub(super) fn multiply(
    commands: &mut CommandList,
    [a, b]: [&Located; 2],
    store: &dyn Fn(&mut Shader),
) -> Result<()> {
    let (stack, &[m, k]) = a.shape().split_last_chunk().expect("it has two axes");
    let (rank, count) = (stack.len(), stack.iter().product());
    let n = b.shape()[rank + 1];
    if count * m * n == 0 {
        return Ok(());
    }
    // Each factor is seen as lines of terms.
    let lines = [a.clone(), b.transposed()];
    let sides = lines.each_ref().map(|lines| {
        let along_k = lines.layout.is_unit(rank + 1);
        Factor { along_k, width: lines.load_width(rank + usize::from(along_k)) }
    });
    if m.min(n) <= FEW {
        return few_lines(commands, &lines, [count, m, k, n], sides, store);
    }
    let factors = |shader: &mut Shader, widths: [usize; 2]| {
        shader.define(&[("k", k)]);
        shader.add("fn terms(matrix: u32) -> vec3<u32> { return vec3(p.k, 1u, 1u); }");
        for (side, (name, ty)) in [("left", "Left"), ("right", "Right")].into_iter().enumerate() {
            shader.locate(&format!("{name}s"), &lines[side], &[rank, 1, 1], widths[side]);
            shader.define(&[(
                &format!("{name}_step"),
                lines[side].layout.strides[rank + 1] * usize::from(k > 1),
            )]);
            shader.add(format!(
                "fn {name}_line(matrix: u32, line: u32) -> vec4<u32> {{ return vec4({name}s_at(matrix, line, 0u)); }}
                 fn {name}(line: vec4<u32>, k: vec3<u32>) -> {ty} {{ return {name}s_in(line.x + k.x * p.{name}_step); }}"
            ));
        }
    };
    Product { shape: [count, m, k, n], sides, factors: &factors, store }.add(commands)
}

/// Each line of the factor that has many is read once, by a tree that sums it against all of the other's.
fn few_lines(
    commands: &mut CommandList,
    lines: &[Located; 2],
    [count, m, k, n]: [usize; 4],
    sides: [Factor; 2],
    store: &dyn Fn(&mut Shader),
) -> Result<()> {
    let (few, many, wide) = (m.min(n), m.max(n), usize::from(m <= n));
    let (width, groups) = (few.next_power_of_two(), [lines[0].layout.rank() - 2, 1, 1]);
    let term = |shader: &mut Shader| {
        shader.define(&[("many", many)]);
        shader.read("wide", &lines[wide], &groups);
        shader.read("slim", &lines[1 - wide], &groups);
        let terms: String =
            (0..width).map(|j| format!("slim(row / p.many, {}u, i), ", j.min(few - 1))).collect();
        define_term(shader, &format!("Total({terms}) * wide(row / p.many, row % p.many, i)"));
    };
    let finish = |shader: &mut Shader| {
        store(shader);
        shader.define(&[("many", many)]);
        let sums: String =
            (0..few).map(|j| format!("total{}, ", Total::component(width, j))).collect();
        let place = if m <= n { "j, row % p.many" } else { "row % p.many, j" };
        let stores = format!(
            "var sums = array<f32, {few}>({sums});
             for (var j = 0u; j < {few}u; j++) {{ store(row / p.many, {place}, sums[j]); }}"
        );
        define_finish(shader, &stores);
    };
    Tree { total: Total::Floats(width), rows: count * many, len: k, along: sides[wide].along_k }
        .add(commands, &term, &finish)
}

/// [`multiply`] into a tensor.
pub(super) fn multiply_into(
    commands: &mut CommandList,
    [a, b]: [&Located; 2],
    result: &Located,
) -> Result<()> {
    matmul(commands, Matmul::default(), &[a.clone(), b.clone()], result)
}

pub(super) fn matmul(
    commands: &mut CommandList,
    op: Matmul,
    inputs: &[Located],
    result: &Located,
) -> Result<()> {
    let (stack, [m, n]) =
        result.shape().split_last_chunk().map(|it| (it.0, *it.1)).expect("it has two axes");
    let (rank, depth) = (stack.len(), inputs[0].shape()[inputs[0].layout.rank() - 1]);
    // To be cut alike, each operand is seen as `[stack.., m, k, n]`, and repeats along what it lacks.
    let lacking = |index: usize| rank + [2, 0, 1][index.min(2)];
    let broadcast = |(index, operand): (usize, &Located)| {
        let mut shape = [stack, &[m, depth, n]].concat();
        let extent = shape.remove(lacking(index));
        let mut layout = operand.layout.expand(&shape);
        layout.shape.insert(lacking(index), extent);
        layout.strides.insert(lacking(index), 0);
        operand.with(layout)
    };
    let operands = inputs.iter().chain([result]).enumerate().map(broadcast).collect();
    for mut piece in pieces::cut(operands, commands.limit) {
        for (index, operand) in piece.operands.iter_mut().enumerate() {
            operand.layout.shape.remove(lacking(index));
            operand.layout.strides.remove(lacking(index));
        }
        let [a, b, extras @ .., result] = &piece.operands[..] else { unreachable!("it has three") };
        let (k, groups) = (piece.spans[rank + 1], [rank, 1, 1]);
        let epilogue = if k.start + k.len == depth { op.epilogue } else { Epilogue::default() };
        let sum = if k.start > 0 { "result(matrix, row, column) + sum" } else { "sum" };
        multiply(commands, [a, b], &|shader| {
            shader.write("result", result, &groups);
            declare_epilogue(shader, epilogue, extras, &groups);
            let value = format!("activated(matrix, row, column, {sum})");
            define_store(shader, &format!("set_result(matrix, row, column, {value});"));
        })?;
    }
    Ok(())
}

/// A product whose sums go straight on through a chain of elementwise ops.
pub(crate) struct Chained<'a> {
    pub op: Matmul,
    pub factors: &'a [Located],
    /// Row-major. Those of the chain's inputs that lie in its buffer are reshapes of it.
    pub result: &'a Located,
    /// Something else reads the result too.
    pub is_kept: bool,
    pub chain: &'a Fused,
    pub inputs: &'a [Located],
    pub outputs: &'a [Located],
}

impl Chained<'_> {
    /// Whether one shader can do all of it.
    pub fn fits(&self, commands: &CommandList) -> bool {
        let operands = || self.factors.iter().chain(self.inputs).chain(self.outputs);
        let mut products = self.inputs.iter().filter(|input| input.buffer == self.result.buffer);
        operands().count() <= commands.buffers
            && operands().all(|operand| operand.layout.end() <= commands.limit)
            && products.all(|product| product.shape() == self.outputs[0].shape())
            && !Chain::new(self.chain, self.inputs).may_overflow()
    }

    pub fn add(&self, commands: &mut CommandList) -> Result<()> {
        let (stack, &[m, n]) = self.result.shape().split_last_chunk().expect("it has two axes");
        let [a, b] = [0, 1].map(|index| {
            let shape = self.factors[index].shape();
            self.factors[index].expand(&[stack, &shape[shape.len() - 2..]].concat())
        });
        let extras: Vec<_> =
            self.factors[2..].iter().map(|it| it.expand(self.result.shape())).collect();
        let (chain, groups) = (Chain::new(self.chain, self.inputs), [stack.len(), 1, 1]);
        multiply(commands, [&a, &b], &|shader| {
            declare_epilogue(shader, self.op.epilogue, &extras, &groups);
            shader.define(&[("m", m), ("n", n)]);
            shader.add("var<private> product: f32;");
            for (index, input) in self.inputs.iter().enumerate() {
                let (name, whole) = (format!("x{index}"), input.expand(self.outputs[0].shape()));
                match input.buffer == self.result.buffer {
                    true => shader.add(format!("fn {name}(i: u32) -> f32 {{ return product; }}")),
                    false => shader.read(&name, &whole, &whole.flat()),
                }
            }
            for (index, output) in self.outputs.iter().enumerate() {
                shader.write(&format!("y{index}"), output, &output.flat());
            }
            chain.declare_whole(shader);
            let mut statements = String::from("product = activated(matrix, row, column, sum);");
            if self.is_kept {
                shader.write("result", self.result, &groups);
                statements += "set_result(matrix, row, column, product);";
            }
            define_store(shader, &(statements + "each((matrix * p.m + row) * p.n + column);"));
        })
    }
}
