//! Matrix products of tensors, in pieces if one of them is past the binding limit.

use super::pieces;
use super::product::{Finish, Product};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::Result;
use crate::ir::{Epilogue, Matmul};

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
        let [m, k, n] = [0, 1, 2].map(|axis| piece.spans[rank + axis]);
        let (groups, is_last) = ([rank, 1, 1], k.start + k.len == depth);
        let epilogue = if is_last { op.epilogue } else { Epilogue::default() };
        let factors = |shader: &mut Shader| {
            shader.read("left", a, &groups);
            shader.read("right", b, &groups);
        };
        let store = |shader: &mut Shader| {
            Finish { result, continues: k.start > 0, epilogue, inputs: extras }
                .declare(shader, &groups);
            shader.add("fn store(matrix: u32, row: u32, column: u32, sum: f32) { put(matrix, row, column, sum); }");
        };
        let shape = [a.shape()[..rank].iter().product(), m.len, k.len, n.len];
        let along_k = [a.layout.is_unit(rank + 1), b.layout.is_unit(rank)];
        Product { shape, along_k, factors: &factors, store: &store }.add(commands)?;
    }
    Ok(())
}
