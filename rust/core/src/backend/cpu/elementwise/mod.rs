//! Chains of elementwise ops, run block by block so that intermediate values stay in the L1 cache.
//!
//! Each value of the chain has a register: a block of memory on the stack. An input that lies in
//! order is read where it is, and an output is written where it goes.
#![allow(unsafe_code)]

mod loops;

use super::copy::{Stack, coalesce};
use super::matrix::{CopyMatrix, MatRef, copier};
use super::tasks::{Cuts, with_stack};
use super::{Address, Kernel, Request, Target};
use crate::error::Result;
use crate::ops::{Fused, Map};
use crate::tensor::{Layout, Type, with_element};

const REGISTER_BYTES: usize = 2048;
/// From this size on, an input that lies across the output is worth a transposing copy of its own.
const TRANSPOSE_FROM: usize = 4096;

/// [`CopyMatrix`] with the element type erased; strides count elements.
type Gather = CopyMatrix<u8>;

#[allow(clippy::useless_transmute, reason = "it is one only for bool")]
fn gatherer(ty: &Type, target: Target) -> Gather {
    // SAFETY: `MatRef<T>` has one representation for every `T`, so the signatures agree.
    with_element!(ty.dtype, T => unsafe { std::mem::transmute::<CopyMatrix<T>, Gather>(copier(target)) })
}

struct Source {
    stack: Stack,
    size: usize,
    /// `None` if a block of it is one run of memory.
    gather: Option<Gather>,
}

struct Operation {
    run: loops::Loop,
    operands: [usize; 3],
    register: usize,
    /// The output that it computes, if any.
    output: Option<usize>,
    size: usize,
}

struct Chain {
    sources: Vec<Source>,
    operations: Vec<Operation>,
    output_count: usize,
    /// The outputs are dense stacks of `[rows, columns]`, cut into blocks of `block`.
    shape: [usize; 2],
    block: [usize; 2],
    /// Over the blocks of all matrices.
    tasks: Cuts,
}

/// The outputs follow an input of full size: one in the preferred layout, if there is one.
fn output_layout(request: &Request) -> Layout {
    let shape = &request.output().shape;
    let inputs = || request.inputs.iter().map(|input| &input.layout);
    let mut full = inputs().filter(|layout| layout.shape == *shape && !layout.is_broadcast());
    match (&request.preferred, full.clone().next()) {
        (Some(preferred), None) => preferred.clone(),
        (Some(preferred), _) if full.any(|input| input.compact().same_strides(preferred)) => {
            preferred.clone()
        }
        (_, Some(first)) => first.compact(),
        (None, None) => Layout::row_major(shape),
    }
}

/// A rough cost in cycles for 16 elements of 4 bytes.
fn weight(map: Map) -> usize {
    match map {
        Map::Pow => 400,
        Map::Exp | Map::Expm1 | Map::Tanh | Map::Sigmoid | Map::Sin | Map::Cos => 20,
        Map::Log | Map::Log1p | Map::Erf => 30,
        Map::Div | Map::Sqrt => 10,
        _ => 2,
    }
}

pub(super) fn select(op: &Fused, request: &mut Request) -> Result<Box<dyn Kernel>> {
    let output = output_layout(request);
    request.outputs.iter_mut().for_each(|operand| operand.layout = output.clone());
    let inner = output.order().into_iter().rfind(|&axis| output.shape[axis] > 1);
    for index in 0..request.inputs.len() {
        let input = request.input(index);
        if input.shape == output.shape
            && input.numel() >= TRANSPOSE_FROM
            && input.is_dense()
            && inner.is_some_and(|axis| !input.is_unit(axis))
        {
            request.require(index, &output);
        }
    }
    let types =
        op.value_types(&request.inputs.iter().map(|input| input.ty()).collect::<Vec<_>>())?;
    let expanded: Vec<Layout> =
        request.inputs.iter().map(|i| i.layout.expand(&output.shape)).collect();
    let merged = coalesce(&std::iter::once(&output).chain(&expanded).collect::<Vec<_>>());
    let row_axis = merged[0].rank() - 2;
    let shape = [merged[0].shape[row_axis], merged[0].shape[row_axis + 1]];
    let size = types.iter().map(|ty| ty.dtype.size()).fold(4, usize::max);
    let columns = shape[1].min(REGISTER_BYTES / size);
    let block = [shape[0].min(REGISTER_BYTES / size / columns), columns];

    let source = |(layout, ty): (&Layout, &Type)| {
        let stack = Stack::new(layout, row_axis);
        let is_run = stack.strides[1] == 1 && (block[0] == 1 || stack.strides[0] == columns);
        Source {
            stack,
            size: ty.dtype.size(),
            gather: (!is_run).then(|| gatherer(ty, request.target)),
        }
    };
    let sources: Vec<Source> = merged[1..].iter().zip(&types).map(source).collect();
    let operations = operations(op, &types, request.target);
    let operands = sources.iter().zip(&expanded).filter(|pair| !pair.1.is_broadcast()).count();
    let each = op.steps.iter().map(|step| weight(step.map)).sum::<usize>()
        + 3 * (operands + op.outputs.len());
    let blocks = output.numel() / (shape[0] * shape[1])
        * shape[0].div_ceil(block[0])
        * shape[1].div_ceil(block[1]);
    let tasks = Cuts::for_work(blocks, 1, output.numel() * each * size / 64);
    Ok(Box::new(Chain { sources, operations, output_count: op.outputs.len(), shape, block, tasks }))
}

/// Gives each step a loop and a register. Inputs keep theirs, and steps hand theirs on.
fn operations(op: &Fused, types: &[Type], target: Target) -> Vec<Operation> {
    let inputs = types.len() - op.steps.len();
    let mut operations: Vec<Operation> = Vec::new();
    let mut free: Vec<usize> = (inputs..Fused::MAX_VALUES).rev().collect();
    for (index, step) in op.steps.iter().enumerate() {
        let last = step.inputs[step.inputs.len() - 1];
        operations.push(Operation {
            run: loops::select(step.map, types[last].dtype, target),
            operands: [0, 1, 2].map(|i| step.inputs.get(i).copied().unwrap_or(last)),
            register: free.pop().expect("there is a register for every value"),
            output: op.outputs.iter().position(|&value| value == inputs + index),
            size: types[inputs + index].dtype.size(),
        });
        for &value in step.inputs.iter().filter(|&&value| value >= inputs) {
            let done = &operations[value - inputs];
            let is_read_later =
                op.steps[index + 1..].iter().any(|step| step.inputs.contains(&value));
            if !is_read_later && done.output.is_none() && !free.contains(&done.register) {
                free.push(done.register);
            }
        }
    }
    operations
}

impl Chain {
    /// # Safety
    /// As for [`Kernel::run`], with a register for each value at `registers`.
    unsafe fn run_blocks(
        &self,
        operands: &[Address],
        blocks: std::ops::Range<usize>,
        registers: *mut u8,
    ) {
        let (inputs, outputs) = operands.split_at(self.sources.len());
        let register = |index: usize| registers.wrapping_add(index * REGISTER_BYTES);
        // An output in the memory of an input waits in its register until the block is done.
        let overlaps = |output: usize| inputs.iter().any(|input| input.0 == outputs[output].0);
        let staged = (0..self.output_count).fold(0u64, |set, i| set | u64::from(overlaps(i)) << i);
        let mut values = [std::ptr::null::<u8>(); Fused::MAX_VALUES];
        // What each input's register holds, so that a broadcast one is gathered once.
        let mut gathered = [(std::ptr::null_mut(), 0); Fused::MAX_VALUES];
        let ([rows, columns], [height, width]) = (self.shape, self.block);
        let (across, down) = (columns.div_ceil(width), rows.div_ceil(height));
        let (mut column, band) = (blocks.start % across * width, blocks.start / across);
        let (mut row, mut matrix) = (band % down * height, band / down);
        for _ in blocks {
            let shape = [height.min(rows - row), width.min(columns - column)];
            let (position, len) = ((matrix * rows + row) * columns + column, shape[0] * shape[1]);
            // SAFETY: the block lies within every operand and fits a register, and no other task
            // has it. A result never has the register or the memory of its operands.
            unsafe {
                for (index, Source { stack, size, gather }) in self.sources.iter().enumerate() {
                    let within = row * stack.strides[0] + column * stack.strides[1];
                    let start =
                        inputs[index].at::<u8>((stack.outer.position(matrix) + within) * size);
                    values[index] = if gather.is_some() { register(index) } else { start };
                    if let Some(gather) = gather
                        && (gathered[index].0 != start || gathered[index].1 < len)
                    {
                        let to = MatRef::new(register(index), [shape[1], 1]);
                        gather(MatRef::new(start, stack.strides), to, shape);
                        gathered[index] = (start, len);
                    }
                }
                let home =
                    |op: &Operation, output: usize| outputs[output].at::<u8>(position * op.size);
                for (index, op) in self.operations.iter().enumerate() {
                    let direct = op.output.filter(|output| staged >> output & 1 == 0);
                    let result = direct.map_or(register(op.register), |output| home(op, output));
                    (op.run)(result, op.operands.map(|value| values[value]), len);
                    values[inputs.len() + index] = result;
                }
                for op in self.operations.iter().filter(|_| staged != 0) {
                    if let Some(output) = op.output.filter(|output| staged >> output & 1 == 1) {
                        register(op.register)
                            .copy_to_nonoverlapping(home(op, output), len * op.size);
                    }
                }
            }
            column += width;
            if column >= columns {
                (column, row) = (0, row + height);
                if row >= rows {
                    (row, matrix) = (0, matrix + 1);
                }
            }
        }
    }
}

impl Kernel for Chain {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|blocks| {
            // SAFETY: the caller's contract, and the stack has every register.
            let run = |registers| unsafe { self.run_blocks(operands, blocks, registers) };
            // A large frame costs a touch of each of its pages.
            match self.sources.len() + self.operations.len() {
                ..=8 => with_stack::<{ 8 * REGISTER_BYTES }>(run),
                _ => with_stack::<{ Fused::MAX_VALUES * REGISTER_BYTES }>(run),
            }
        });
        Ok(())
    }

    fn may_overwrite(&self, _input: usize, _output: usize) -> bool {
        true
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
