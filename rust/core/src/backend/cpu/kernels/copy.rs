//! Copies: between layouts, into a region, and of several tensors into one.
#![allow(unsafe_code)]

use super::matrix::{CopyMatrix, MatRef, copier};
use super::short_rows;
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::backend::cpu::{Address, Kernel, Operand, Request, Target};
use crate::base::{Layout, Result, with_element};
use crate::ir::{Concat, Update};

/// Copies bytes, on several threads if they are many.
///
/// # Safety
/// `to` must be writable for as many bytes, and be used by nothing else.
pub(crate) unsafe fn copy_bytes(from: &[u8], to: Address) {
    /// Fewer take less time than waking a worker.
    const SHARED_FROM: usize = 1 << 20;
    if from.len() < SHARED_FROM {
        // SAFETY: the caller's contract.
        return unsafe { from.as_ptr().copy_to_nonoverlapping(to.0, from.len()) };
    }
    // Every part is hundreds of kilobytes long.
    Cuts::new(from.len(), 4096, 2 * from.len() / SHARED_FROM).run(|part| {
        // SAFETY: the caller's contract, and no other task has this part.
        unsafe {
            super::matrix::copy_long(from[part.clone()].as_ptr(), to.at(part.start), part.len())
        };
    });
}

/// Layouts of one shape, with their axes put in the memory order of the first, merged wherever all
/// of them allow it, and padded in front to at least two axes.
pub(super) fn coalesce(layouts: &[&Layout]) -> Vec<Layout> {
    let mut merged = vec![Layout::row_major(&[]); layouts.len()];
    let shape = &layouts[0].shape;
    for axis in layouts[0].order().into_iter().filter(|&axis| shape[axis] != 1) {
        let continues = |(new, old): (&Layout, &&Layout)| {
            new.strides.last() == Some(&(old.strides[axis] * shape[axis]))
        };
        let joins = merged.iter().zip(layouts).all(continues);
        for (new, old) in merged.iter_mut().zip(layouts) {
            let outer = if joins { new.strides.pop().and(new.shape.pop()) } else { None };
            new.shape.push(outer.unwrap_or(1) * shape[axis]);
            new.strides.push(old.strides[axis]);
        }
    }
    for layout in &mut merged {
        while layout.rank() < 2 {
            layout.strides.insert(0, usize::from(layout.rank() == 0));
            layout.shape.insert(0, 1);
        }
    }
    merged
}

/// A layout as a stack of matrices.
#[derive(Clone)]
pub(super) struct Stack {
    pub outer: Layout,
    pub strides: [usize; 2],
}

impl Stack {
    /// The matrices have `row_axis` for rows, and the last axis for columns.
    pub fn new(layout: &Layout, row_axis: usize) -> Self {
        let mut outer = layout.clone();
        let mut remove = |axis| {
            outer.shape.remove(axis);
            outer.strides.remove(axis)
        };
        let column = remove(layout.rank() - 1);
        let strides = [remove(row_axis), column];
        Self { outer, strides }
    }

    #[inline]
    pub fn matrix<T>(&self, base: Address, index: usize) -> MatRef<T> {
        MatRef::new(base.at(self.outer.position(index)), self.strides)
    }
}

struct Copier<T> {
    from: Stack,
    to: Stack,
    rows: Cuts,
    columns: Cuts,
    /// Over the blocks of all matrices.
    tasks: Cuts,
    copy: CopyMatrix<T>,
}

pub(super) fn select(target: Target, from: &Operand, to: &Layout) -> Box<dyn Kernel> {
    if to.numel() == 0 {
        return Box::new(super::Nothing);
    }
    let merged = coalesce(&[to, &from.layout]);
    let (shape, last) = (&merged[0].shape, merged[0].rank() - 1);
    let transposes = |&axis: &usize| merged[1].strides[axis] == 1 && merged[1].strides[last] > 1;
    let row_axis = (0..last).find(transposes).unwrap_or(last - 1);
    if row_axis + 2 == last
        && let Some(kernel) = short_rows::select(target, from.dtype, &merged)
    {
        return kernel;
    }
    let [to_stack, from_stack] = [0, 1].map(|side| Stack::new(&merged[side], row_axis));
    let wanted = target.task_count(to.numel() * from.dtype.size() / 12);
    let matrices = to_stack.outer.numel();
    let rows = Cuts::new(shape[row_axis], 16, wanted / matrices.max(1));
    let columns = Cuts::new(shape[last], 16, wanted / matrices.max(1) / rows.count);
    let tasks = Cuts::new(matrices * rows.count * columns.count, 1, wanted);
    with_element!(from.dtype, T => {
        let copy = copier::<T>(target);
        Box::new(Copier { from: from_stack, to: to_stack, rows, columns, tasks, copy })
    })
}

impl<T> Kernel for Copier<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|blocks| {
            for block in blocks {
                let (columns, band) = self.columns.split(block);
                let (rows, index) = self.rows.split(band);
                let [from, to] = [(&self.from, 0), (&self.to, 1)].map(|(stack, operand)| {
                    stack.matrix(operands[operand], index).from(rows.start, columns.start)
                });
                // SAFETY: the block lies within both layouts, and no other task has it.
                unsafe { (self.copy)(from, to, [rows.len(), columns.len()]) };
            }
        });
        Ok(())
    }
}

struct Updater {
    whole: Box<dyn Kernel>,
    part: Box<dyn Kernel>,
    region_bytes: usize,
}

/// The layout for the first input once the input at `part` has been written into it.
pub(super) fn layout_of_changed(request: &Request, part: usize) -> Layout {
    match (request.input(0), &request.preferred) {
        (base, _) if !base.is_broadcast() => base.compact(),
        (_, Some(preferred)) => preferred.clone(),
        (base, None) => Layout::ordered(&base.shape, request.input(part).order().into_iter()),
    }
}

pub(super) fn select_update(op: &Update, request: &mut Request) -> Box<dyn Kernel> {
    let layout = layout_of_changed(request, 1);
    let region = op.region.apply(&layout).expect("a slice of any layout is a layout");
    let updater = Updater {
        whole: select(request.target, &request.inputs[0], &layout),
        part: select(request.target, &request.inputs[1], &region.rebased()),
        region_bytes: region.offset * request.inputs[0].dtype.size(),
    };
    request.outputs[0].layout = layout;
    Box::new(updater)
}

impl Kernel for Updater {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let [whole, part, result] = [0, 1, 2].map(|index| operands[index]);
        // SAFETY: the copies were chosen for these layouts, and the region lies in the result.
        unsafe {
            if whole.0 != result.0 {
                self.whole.run(&[whole, result])?;
            }
            self.part.run(&[part, Address(result.at(self.region_bytes))])
        }
    }

    fn may_overwrite(&self, input: usize, _output: usize) -> bool {
        input == 0
    }
}

/// The bytes of a slab of a join, which stays in the L2 cache while every input adds its part.
const JOINED_BYTES: usize = 64 << 10;
/// Rows of this many bytes share few enough cache lines with the rows of other inputs.
const LONG_ROW_BYTES: usize = 1024;

/// The copy of each input, and where its region starts, in bytes.
struct Joiner(Vec<(Box<dyn Kernel>, usize)>);

impl Joiner {
    fn new(op: Concat, target: Target, inputs: &[Operand], layout: &Layout) -> Self {
        let regions = op.regions(inputs.iter().map(|input| &input.layout.shape[..]));
        let copies = regions.zip(inputs).map(|(region, input)| {
            let region = region.apply(layout).expect("a slice of any layout is a layout");
            (select(target, input, &region.rebased()), region.offset * input.dtype.size())
        });
        Self(copies.collect())
    }
}

pub(super) fn select_concat(op: Concat, request: &mut Request) -> Box<dyn Kernel> {
    let shape = &request.output().shape;
    let follow = || Layout::ordered(shape, request.input(0).order().into_iter());
    request.outputs[0].layout = request.preferred.clone().unwrap_or_else(follow);
    match SlabJoiner::new(op, request) {
        Some(joiner) => Box::new(joiner),
        None => Box::new(Joiner::new(op, request.target, &request.inputs, request.output())),
    }
}

impl Kernel for Joiner {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let result = operands[self.0.len()];
        for ((copy, offset), &input) in self.0.iter().zip(operands) {
            // SAFETY: the copy was chosen for these layouts, and the region lies in the result.
            unsafe { copy.run(&[input, Address(result.at(*offset))])? };
        }
        Ok(())
    }
}

/// A join of short rows, slab by slab. Input by input, each would pass over the whole result.
struct SlabJoiner {
    /// For a slab, and for the last one.
    joiners: [Joiner; 2],
    /// The bytes from one slab to the next, in each input and then in the result.
    steps: Vec<usize>,
    /// Over the slabs.
    tasks: Cuts,
}

impl SlabJoiner {
    fn new(op: Concat, request: &Request) -> Option<Self> {
        let (layout, size) = (request.output(), request.outputs[0].dtype.size());
        let axis = layout.order().into_iter().find(|&axis| layout.shape[axis] > 1)?;
        let row_bytes = layout.shape[op.axis] * layout.strides[op.axis] * size;
        let height = (JOINED_BYTES / (layout.strides[axis] * size)).max(1);
        let count = layout.shape[axis].div_ceil(height);
        if axis == op.axis || count < 8 || row_bytes >= LONG_ROW_BYTES * request.inputs.len().min(4)
        {
            return None;
        }
        let joiners = [height, layout.shape[axis] - (count - 1) * height].map(|height| {
            let (mut inputs, mut layout) = (request.inputs.clone(), layout.clone());
            inputs.iter_mut().for_each(|input| input.layout.shape[axis] = height);
            layout.shape[axis] = height;
            Joiner::new(op, request.target.single_task(), &inputs, &layout)
        });
        let operands = request.inputs.iter().chain(&request.outputs);
        let steps = operands.map(|it| it.layout.strides[axis] * height * size).collect();
        Some(Self {
            joiners,
            steps,
            tasks: request.target.cuts(count, 1, passing_over(layout.numel() * size)),
        })
    }
}

impl Kernel for SlabJoiner {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|slabs| {
            for slab in slabs {
                let start = |index: usize| Address(operands[index].at(slab * self.steps[index]));
                let Joiner(copies) = &self.joiners[usize::from(slab + 1 == self.tasks.extent())];
                for (index, (copy, offset)) in copies.iter().enumerate() {
                    let region = Address(start(copies.len()).at(*offset));
                    // SAFETY: the copy was chosen for such a slab, and no other task has this one.
                    unsafe { copy.run(&[start(index), region]) }.expect("a copy cannot fail");
                }
            }
        });
        Ok(())
    }
}
