//! Ops as passes over numbered buffers. An eager op is a program of one instruction, and a plan one
//! of many. Building one takes no GPU.

use std::ops::Range;
use std::sync::Arc;

use super::shader::{Pass, Shader};
use super::{Gpu, kernels};
use crate::backend;
use crate::backend::profile::Work;
use crate::base::{DType, Layout, Phase, Result, Type, View};
use crate::ir::Op;

/// A host input of up to this many elements shares one buffer, and one upload, with the others.
const SMALL: usize = 16;
/// The buffer of those inputs, and the one in which checks leave their findings.
pub(super) const NUMBERS: usize = 0;
pub(super) const STATUS: usize = 1;

/// A value as a layout within a buffer.
#[derive(Clone)]
pub(crate) struct Operand {
    pub(super) buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl Operand {
    /// The operand through a view; `None` if a reshape takes a copy.
    pub fn view(&self, view: &View) -> Option<Self> {
        Some(self.with(view.apply(&self.layout)?))
    }

    pub(super) fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    fn ty(&self) -> Type {
        Type { dtype: self.dtype, shape: self.layout.shape.clone() }
    }
}

/// Where a buffer's memory comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    Numbers,
    Status,
    /// An input that is on the GPU.
    Resident(usize),
    /// An input that each run uploads.
    Uploaded(usize),
    Temporary,
    Output(usize),
}

pub(super) struct Slot {
    pub home: Home,
    pub words: usize,
}

pub(super) struct Instruction {
    pub work: Arc<Work>,
    pub phase: Phase,
    /// Its part of the program's passes.
    pub passes: Range<usize>,
}

type Verdict = dyn Fn(&[u32]) -> Result<()> + Send + Sync;

/// Words of the status buffer, and what they mean.
pub(super) struct Check {
    pub words: Range<usize>,
    pub verdict: Box<Verdict>,
}

pub(crate) struct Program {
    /// The most words of a binding.
    pub(super) limit: usize,
    /// The most buffers of a pass.
    pub(super) buffers: usize,
    pub(super) slots: Vec<Slot>,
    pub(super) passes: Vec<Pass>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) checks: Vec<Check>,
    /// The inputs that lie in [`NUMBERS`], in order.
    pub(super) numbers: Vec<usize>,
    pub(super) outputs: Vec<Operand>,
    input_count: usize,
    /// That of the op in hand, for errors.
    name: &'static str,
}

impl Program {
    /// An empty program for the GPU in use.
    pub fn new() -> Result<Self> {
        let limits = Gpu::get()?.info().limits;
        Ok(Self::with_limits(limits.binding_bytes / 4, limits.storage_buffers))
    }

    pub(super) fn with_limits(limit: usize, buffers: usize) -> Self {
        let slots = [Home::Numbers, Home::Status].map(|home| Slot { home, words: 0 }).into();
        let (passes, instructions, checks, numbers, outputs, input_count, name) =
            Default::default();
        Self {
            limit,
            buffers,
            slots,
            passes,
            instructions,
            checks,
            numbers,
            outputs,
            input_count,
            name,
        }
    }

    /// Whether a host input in this layout goes up together with the others of its kind.
    pub fn is_small(layout: &Layout) -> bool {
        layout.rebased().end() <= SMALL
    }

    /// Adds the next input. Of one on the host, all from its first element to its last goes up.
    pub fn input(&mut self, dtype: DType, layout: &Layout, is_resident: bool) -> Operand {
        let index = self.input_count;
        self.input_count += 1;
        if is_resident {
            return self.add_slot(Home::Resident(index), dtype, layout.clone());
        }
        if !Self::is_small(layout) {
            return self.add_slot(Home::Uploaded(index), dtype, layout.rebased());
        }
        self.numbers.push(index);
        self.append(NUMBERS, dtype, layout)
    }

    fn add_slot(&mut self, home: Home, dtype: DType, layout: Layout) -> Operand {
        self.slots.push(Slot { home, words: layout.end() });
        Operand { buffer: self.slots.len() - 1, dtype, layout }
    }

    fn append(&mut self, buffer: usize, dtype: DType, layout: &Layout) -> Operand {
        let offset = self.slots[buffer].words;
        self.slots[buffer].words += layout.rebased().end();
        Operand { buffer, dtype, layout: Layout { offset, ..layout.clone() } }
    }

    /// Adds any op but a view. Its outputs take the `preferred` layout if it has their shape.
    pub fn op(
        &mut self,
        op: &Op,
        inputs: &[Operand],
        preferred: Option<&Layout>,
        phase: Phase,
    ) -> Result<Vec<Operand>> {
        let types = op.primitive().infer(&inputs.iter().map(Operand::ty).collect::<Vec<_>>())?;
        let allocate = |ty: &Type| {
            let layout = preferred.filter(|layout| layout.shape == ty.shape).cloned();
            self.temporary(
                ty.dtype,
                layout.unwrap_or_else(|| kernels::layout(op, inputs, &ty.shape)),
            )
        };
        let outputs: Vec<Operand> = types.iter().map(allocate).collect();
        self.instruction(Some(op), [inputs, &outputs], phase)?;
        Ok(outputs)
    }

    /// Adds a copy into a new temporary, in a dense layout.
    pub fn copy(&mut self, from: &Operand, layout: &Layout, phase: Phase) -> Result<Operand> {
        let to = self.temporary(from.dtype, layout.clone());
        self.instruction(None, [from, &to].map(std::slice::from_ref), phase)?;
        Ok(to)
    }

    /// Makes a value the next output, in a dense layout. Its producer writes it there, or a copy does.
    pub fn deliver(
        &mut self,
        value: &Operand,
        layout: Option<&Layout>,
        phase: Phase,
    ) -> Result<()> {
        let layout = layout.cloned().unwrap_or_else(|| value.layout.compact());
        let slot = &self.slots[value.buffer];
        let fills = slot.words == layout.numel() && value.layout.same_strides(&layout);
        let buffer = match slot.home {
            Home::Temporary if fills => value.buffer,
            _ => self.copy(value, &layout, phase)?.buffer,
        };
        self.slots[buffer].home = Home::Output(self.outputs.len());
        self.outputs.push(Operand { buffer, dtype: value.dtype, layout });
        Ok(())
    }

    /// Makes a region of a buffer the next output, and copies a value there.
    pub(super) fn deliver_into(
        &mut self,
        value: &Operand,
        region: &Layout,
        phase: Phase,
    ) -> Result<()> {
        let to = self.add_slot(Home::Output(self.outputs.len()), value.dtype, region.clone());
        self.instruction(None, [value, &to].map(std::slice::from_ref), phase)?;
        self.outputs.push(to);
        Ok(())
    }

    fn instruction(
        &mut self,
        op: Option<&Op>,
        operands: [&[Operand]; 2],
        phase: Phase,
    ) -> Result<()> {
        let [inputs, outputs] = operands.map(|operands| {
            let plain =
                |it: &Operand| backend::Operand { dtype: it.dtype, layout: it.layout.rebased() };
            operands.iter().map(plain).collect::<Vec<_>>()
        });
        let (work, first) = (Arc::new(Work::of(op, &inputs, &outputs)), self.passes.len());
        self.name = op.map_or("copy", |op| op.primitive().name());
        kernels::add(self, op, operands[0], operands[1])?;
        self.instructions.push(Instruction { work, phase, passes: first..self.passes.len() });
        Ok(())
    }
}

/// What kernels build with.
impl Program {
    pub(super) fn temporary(&mut self, dtype: DType, layout: Layout) -> Operand {
        self.add_slot(Home::Temporary, dtype, layout)
    }

    pub(super) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Operand {
        self.temporary(dtype, Layout::row_major(shape))
    }

    /// Words that are zero until a pass writes them. After a run, `verdict` judges them.
    pub(super) fn check(
        &mut self,
        words: usize,
        verdict: impl Fn(&[u32]) -> Result<()> + Send + Sync + 'static,
    ) -> Operand {
        let status = self.append(STATUS, kernels::WORD, &Layout::row_major(&[words]));
        let words = status.layout.offset..self.slots[STATUS].words;
        self.checks.push(Check { words, verdict: Box::new(verdict) });
        status
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn shader(&self) -> Shader {
        Shader::new(self.limit)
    }

    /// Adds a pass, unless it has no workgroups.
    pub(super) fn push(&mut self, shader: Shader, groups: usize) -> Result<()> {
        if groups > 0 {
            self.passes.push(shader.finish(self.name, groups)?);
        }
        Ok(())
    }
}
