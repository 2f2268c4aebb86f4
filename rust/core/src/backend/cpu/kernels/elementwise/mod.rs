//! Chains of elementwise ops, run block by block so that intermediate values stay in the L1 cache.
//!
//! Each value of the chain has a register: a block of memory on the stack. An input that lies in
//! order is read where it is, and an output is written where it goes.
#![allow(unsafe_code)]

mod arithmetic;
mod converting;
mod loops;
mod masks;

use std::ops::Range;

use self::converting::Converting;
use super::Converter;
use super::copy::{Stack, coalesce};
use super::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::tasks::{Cuts, with_stack};
use crate::backend::cpu::{Address, Kernel, Request, Target};
use crate::base::{DType, Layout, Result, Type, with_element};
use crate::ir::{Fused, Map};

/// Whole tiles of [`arithmetic::VECTORS`], for every width of vector.
const REGISTER_BYTES: usize = 3072;
/// From this size on, an input that lies across the output is worth a transposing copy of its own.
const TRANSPOSE_FROM: usize = 4096;

/// From this many bytes of a value on, a chain takes its operands to lie outside the L2 cache.
const PREFETCH_FROM: usize = 2 << 20;
/// A chain of more streams than this waits for memory anyway. Prefetching slowed `lerp` by a tenth.
const PREFETCHED: usize = 2;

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

/// Where the present block of each value is.
type Values = [*mut u8; Fused::MAX_VALUES];

enum ChainStage {
    /// One step, with the numbers of its operands and of its result.
    Loop(loops::Loop, [usize; 3], usize),
    Arithmetic(arithmetic::Bytecode),
}

struct Chain {
    sources: Vec<Source>,
    stages: Vec<ChainStage>,
    /// The register of each value.
    registers: Vec<usize>,
    /// The value and the element size of each output.
    outputs: Vec<(usize, usize)>,
    /// Set if the one output cannot be written where it goes, and is copied there from its register.
    sink: Option<(Stack, Gather)>,
    /// For each input, the first value that may take its memory.
    free_from: Vec<usize>,
    /// The outputs are dense stacks of `[rows, columns]`, cut into blocks of `block`.
    shape: [usize; 2],
    block: [usize; 2],
    /// Over the blocks of all matrices.
    tasks: Cuts,
    /// The elements of an output.
    len: usize,
    converting: Option<Box<Converting>>,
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
        Map::Pow => 200,
        Map::Exp | Map::Exp2 | Map::Expm1 | Map::Tanh | Map::Sigmoid | Map::Sin | Map::Cos => 20,
        Map::Log | Map::Log2 | Map::Log10 | Map::Log1p | Map::Erf | Map::Atan2 => 30,
        Map::Div | Map::Sqrt | Map::Remainder | Map::FloorDiv => 10,
        _ => 1,
    }
}

/// The rows of a block: as many as fit a register, or somewhat fewer if that fills whole tiles.
fn block_height(rows: usize, row_bytes: usize) -> usize {
    let most = REGISTER_BYTES / row_bytes;
    let fills = |height: &usize| (height * row_bytes).is_multiple_of(arithmetic::VECTORS * 32);
    if rows <= most { rows } else { (most / 2 + 1..=most).rfind(fills).unwrap_or(most) }
}

pub(super) fn select(op: &Fused, request: &mut Request) -> Result<Box<dyn Kernel>> {
    select_for(op, request, output_layout(request), &[])
}

/// The kernel for outputs in this layout. With one output, that may have gaps, and be the very
/// memory of the inputs that `is_output` names.
pub(super) fn select_for(
    op: &Fused,
    request: &mut Request,
    output: Layout,
    is_output: &[bool],
) -> Result<Box<dyn Kernel>> {
    request.outputs.iter_mut().for_each(|operand| operand.layout = output.clone());
    let inner = output.order().into_iter().rfind(|&axis| output.shape[axis] > 1);
    for index in 0..request.inputs.len() {
        let input = request.input(index);
        if input.shape == output.shape
            && input.numel() >= TRANSPOSE_FROM
            && input.is_dense()
            && is_output.get(index) != Some(&true)
            && inner.is_some_and(|axis| !input.is_unit(axis))
        {
            request.require(index, &output.compact());
        }
    }
    let mut types =
        op.value_types(&request.inputs.iter().map(|input| input.ty()).collect::<Vec<_>>())?;
    masks::widen(op, &mut types);
    let expanded: Vec<Layout> =
        request.inputs.iter().map(|i| i.layout.expand(&output.shape)).collect();
    let merged = coalesce(&std::iter::once(&output).chain(&expanded).collect::<Vec<_>>());
    let row_axis = merged[0].rank() - 2;
    let shape = [merged[0].shape[row_axis], merged[0].shape[row_axis + 1]];
    let size = types.iter().map(|ty| ty.dtype.size()).fold(4, usize::max);
    let columns = shape[1].min(REGISTER_BYTES / size);
    let block = [block_height(shape[0], columns * size), columns];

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
    let operands = sources.iter().zip(&expanded).filter(|pair| !pair.1.is_broadcast()).count();
    let each = op.steps.iter().map(|step| weight(step.map)).sum::<usize>()
        + 3 * (operands + op.outputs.len());
    let blocks = output.numel() / (shape[0] * shape[1])
        * shape[0].div_ceil(block[0])
        * shape[1].div_ceil(block[1]);
    let tasks = request.target.cuts(blocks, 1, output.numel() * each * size / 64);
    let inputs = sources.len();
    let free_from = |input: usize| {
        let last = op.steps.iter().rposition(|step| step.inputs.contains(&input));
        // A loop's result may not be its own operand.
        last.map_or(0, |last| {
            inputs + last + usize::from(machine_dtype(op, last, &types).is_none())
        })
    };
    let clashes = |input: usize| is_output[input] && op.outputs[0] < free_from(input);
    let sink = (!output.is_dense() || (0..is_output.len()).any(clashes)).then(|| {
        (Stack::new(&merged[0], row_axis), gatherer(&types[op.outputs[0]], request.target))
    });
    let mut stages = stages(op, &types, request.target);
    let machine = stages.iter_mut().find_map(|stage| match stage {
        ChainStage::Arithmetic(program) => Some(program),
        ChainStage::Loop(..) => None,
    });
    let is_large = output.numel() * size >= PREFETCH_FROM;
    if let Some(program) = machine.filter(|_| is_large || !request.far.is_empty()) {
        let is_read_too = sink.is_some() || is_output.contains(&true);
        let stream = |operand: usize| match operand.checked_sub(inputs) {
            None => (sources[operand].gather.is_none() && !expanded[operand].is_broadcast())
                .then_some(operand),
            Some(output) => (!is_read_too).then(|| op.outputs[output]),
        };
        let far = (0..inputs + op.outputs.len()).filter(|it| is_large || request.far.contains(it));
        let streams: Vec<usize> = far.filter_map(stream).collect();
        if streams.len() <= PREFETCHED || !is_large {
            program
                .prefetch(streams.into_iter().filter(|&value| types[value].dtype.size() == size));
        }
    }
    Ok(Box::new(Chain {
        sink,
        stages,
        registers: registers(op, inputs),
        outputs: op.outputs.iter().map(|&value| (value, types[value].dtype.size())).collect(),
        free_from: (0..inputs).map(free_from).collect(),
        sources,
        shape,
        block,
        tasks,
        len: output.numel(),
        converting: None,
    }))
}

/// The dtype in which the arithmetic machine runs a step, if it does.
fn machine_dtype(op: &Fused, index: usize, types: &[Type]) -> Option<DType> {
    let (step, dtype) = (&op.steps[index], types[types.len() - op.steps.len() + index].dtype);
    let is_uniform = step.inputs.iter().all(|&input| types[input].dtype == dtype);
    (is_uniform && dtype.is_float() && arithmetic::covers(step.map)).then_some(dtype)
}

fn stages(op: &Fused, types: &[Type], target: Target) -> Vec<ChainStage> {
    let dtypes: Vec<_> = (0..op.steps.len()).map(|index| machine_dtype(op, index, types)).collect();
    let (inputs, mut done) = (types.len() - op.steps.len(), 0);
    let stage = |run: &[Option<DType>]| {
        let (steps, first) = (&op.steps[done..][..run.len()], inputs + done);
        done += steps.len();
        if let Some(dtype) = run[0] {
            let leaves = |value| op.is_needed(value, done);
            return ChainStage::Arithmetic(arithmetic::Bytecode::new(
                steps,
                [inputs, first],
                leaves,
                dtype,
                target,
            ));
        }
        let step = &steps[0];
        let operands = [0, 1, 2].map(|i| step.inputs[i.min(step.inputs.len() - 1)]);
        ChainStage::Loop(loops::select(step.map, types[operands[2]].dtype, target), operands, first)
    };
    dtypes.chunk_by(|a, b| a.is_some() && a == b).map(stage).collect()
}

/// Gives each value a register. Inputs keep theirs, and steps hand theirs on.
fn registers(op: &Fused, inputs: usize) -> Vec<usize> {
    let mut registers: Vec<usize> = (0..inputs).collect();
    let mut free: Vec<usize> = (inputs..Fused::MAX_VALUES).rev().collect();
    for (index, step) in op.steps.iter().enumerate() {
        registers.push(free.pop().expect("there is a register for every value"));
        for &value in step.inputs.iter().filter(|&&value| value >= inputs) {
            if !op.is_needed(value, index + 1) && !free.contains(&registers[value]) {
                free.push(registers[value]);
            }
        }
    }
    registers
}

impl Chain {
    /// Where a block starts in each output. The block after the last starts at its end.
    fn position(&self, block: usize) -> usize {
        let ([rows, columns], [height, width]) = (self.shape, self.block);
        let (across, down) = (columns.div_ceil(width), rows.div_ceil(height));
        let band = block / across;
        (band / down * rows + band % down * height) * columns + block % across * width
    }

    /// # Safety
    /// As for [`Kernel::run`], and no other task may have this span of the outputs' elements.
    #[inline]
    unsafe fn run_task(&self, operands: &[Address], span: Range<usize>) {
        // SAFETY: the caller's contract, and the stack has every register.
        let run = |registers| unsafe { self.run_blocks(operands, span, registers) };
        // A large frame costs a touch of each of its pages.
        match self.registers.iter().max() {
            None | Some(..4) => with_stack::<{ 4 * REGISTER_BYTES }>(run),
            Some(..12) => with_stack::<{ 12 * REGISTER_BYTES }>(run),
            _ => with_stack::<{ Fused::MAX_VALUES * REGISTER_BYTES }>(run),
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], with a register for each value at `registers`.
    unsafe fn run_blocks(&self, operands: &[Address], span: Range<usize>, registers: *mut u8) {
        let (inputs, outputs) = operands.split_at(self.sources.len());
        let mut values: Values = [std::ptr::null_mut(); Fused::MAX_VALUES];
        for (value, register) in values.iter_mut().zip(&self.registers) {
            *value = registers.wrapping_add(register * REGISTER_BYTES);
        }
        // What each input's register holds, so that a broadcast one is gathered once.
        let mut gathered = [(std::ptr::null_mut(), 0); Fused::MAX_VALUES];
        let ([rows, columns], [height, width]) = (self.shape, self.block);
        let (mut matrix, mut row, mut column) = (0, 0, 0);
        if span.start > 0 {
            let line = span.start / columns;
            (matrix, row, column) = (line / rows, line % rows, span.start % columns);
        }
        // Where the present matrix starts in each input.
        let (mut corners, mut located) = ([0; Fused::MAX_VALUES], 0);
        let mut position = span.start;
        while position < span.end {
            if located != matrix {
                for (corner, source) in corners.iter_mut().zip(&self.sources) {
                    *corner = source.stack.outer.position(matrix);
                }
                located = matrix;
            }
            // A span may start and end within a block.
            let left = span.end - position;
            let mut shape = [height.min(rows - row), width];
            if column > 0 || left < columns {
                shape = [1, width.min(columns - column).min(left)];
            } else if left < shape[0] * width {
                shape[0] = left / width;
            }
            let len = shape[0] * shape[1];
            for (&(value, size), output) in self.outputs.iter().zip(outputs) {
                if self.sink.is_none() {
                    values[value] = output.at(position * size);
                }
            }
            // SAFETY: the block lies within every operand and fits a register, and no other task
            // has it. `may_overwrite` and the registers keep each result off what is still needed.
            unsafe {
                for (index, Source { stack, size, gather }) in self.sources.iter().enumerate() {
                    let within = row * stack.strides[0] + column * stack.strides[1];
                    let start = inputs[index].at::<u8>((corners[index] + within) * size);
                    match gather {
                        None => values[index] = start,
                        Some(gather) if gathered[index].0 != start || gathered[index].1 < len => {
                            let to = MatRef::new(values[index], [shape[1], 1]);
                            gather(MatRef::new(start, stack.strides), to, shape);
                            gathered[index] = (start, len);
                        }
                        Some(_) => {}
                    }
                }
                for stage in &self.stages {
                    match *stage {
                        ChainStage::Arithmetic(ref program) => program.run(&values, len),
                        ChainStage::Loop(run, [a, b, c], result) => {
                            run(values[result], [values[a], values[b], values[c]], len);
                        }
                    }
                }
                if let Some((stack, scatter)) = &self.sink {
                    let (value, size) = self.outputs[0];
                    let within = row * stack.strides[0] + column * stack.strides[1];
                    let start = outputs[0].at((stack.outer.position(matrix) + within) * size);
                    let from = MatRef::new(values[value], [shape[1], 1]);
                    scatter(from, MatRef::new(start, stack.strides), shape);
                }
            }
            (position, column) = (position + len, column + shape[1]);
            if column >= columns {
                (column, row) = (0, row + shape[0]);
                if row >= rows {
                    (row, matrix) = (0, matrix + 1);
                }
            }
        }
    }
}

impl Kernel for Chain {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        match &self.converting {
            // SAFETY: the caller's contract.
            Some(converting) => unsafe { converting.run(self, operands) },
            // SAFETY: the caller's contract.
            None if self.tasks.count == 1 => unsafe { self.run_task(operands, 0..self.len) },
            // SAFETY: the caller's contract, and each task has its own blocks.
            None => self.tasks.run(|blocks| unsafe {
                self.run_task(operands, self.position(blocks.start)..self.position(blocks.end))
            }),
        }
        Ok(())
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        self.outputs.get(output).is_some_and(|output| output.0 >= self.free_from[input])
            && !self.converting.as_ref().is_some_and(|it| it.drops(output))
    }

    fn adopt(&mut self, output: usize, converter: &Converter, is_read: bool) -> bool {
        Converting::adopt(self, output, converter, is_read)
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.converting.as_ref().map_or(self.tasks.count, |it| it.tasks()))
    }

    fn method(&self) -> String {
        match &self.converting {
            Some(converting) => converting.method(),
            None => format!("{} tasks", self.tasks.count),
        }
    }
}
