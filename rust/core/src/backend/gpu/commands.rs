//! Ops as passes over numbered buffers. An eager op is a command list of one instruction, and a
//! plan one of many. Building one takes no GPU.

use std::ops::Range;
use std::sync::Arc;

use super::shader::{Pass, Shader};
use super::{Gpu, kernels};
use crate::backend::Located;
use crate::backend::profile::Work;
use crate::base::{DType, Layout, Phase, Result, Type};
use crate::ir::Op;

/// A host input of up to this many elements shares one buffer, and one upload, with the others.
const SMALL: usize = 16;
/// The buffer of those inputs, and the one in which checks leave their status words.
pub(super) const NUMBERS: usize = 0;
pub(super) const STATUS: usize = 1;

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
    /// Its part of the command list's passes.
    pub passes: Range<usize>,
}

type StatusCheck = dyn Fn(&[u32]) -> Result<()> + Send + Sync;

/// Words of the status buffer, and what they mean.
pub(super) struct Check {
    pub words: Range<usize>,
    pub check_status: Box<StatusCheck>,
}

pub(crate) struct CommandList {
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
    pub(super) outputs: Vec<Located>,
    input_count: usize,
    /// That of the op in hand, for errors.
    name: &'static str,
}

impl CommandList {
    /// An empty command list for the GPU in use.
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
    pub fn input(&mut self, dtype: DType, layout: &Layout, is_resident: bool) -> Located {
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

    fn add_slot(&mut self, home: Home, dtype: DType, layout: Layout) -> Located {
        self.slots.push(Slot { home, words: layout.end() });
        Located { buffer: self.slots.len() - 1, dtype, layout }
    }

    fn append(&mut self, buffer: usize, dtype: DType, layout: &Layout) -> Located {
        let offset = self.slots[buffer].words;
        self.slots[buffer].words += layout.rebased().end();
        Located { buffer, dtype, layout: Layout { offset, ..layout.clone() } }
    }

    /// Adds any op but a view. Its outputs take the `preferred` layout if it has their shape.
    pub fn op(
        &mut self,
        op: &Op,
        inputs: &[Located],
        preferred: Option<&Layout>,
        phase: Phase,
    ) -> Result<Vec<Located>> {
        let types = op.description().infer(&inputs.iter().map(Located::ty).collect::<Vec<_>>())?;
        let allocate = |ty: &Type| {
            let layout = preferred.filter(|layout| layout.shape == ty.shape).cloned();
            self.temporary(
                ty.dtype,
                layout.unwrap_or_else(|| kernels::layout(op, inputs, &ty.shape)),
            )
        };
        let outputs: Vec<Located> = types.iter().map(allocate).collect();
        self.instruction(Some(op), [inputs, &outputs], phase)?;
        Ok(outputs)
    }

    /// Adds a copy into a new temporary, in a dense layout.
    pub fn copy(&mut self, from: &Located, layout: &Layout, phase: Phase) -> Result<Located> {
        let to = self.temporary(from.dtype, layout.clone());
        self.instruction(None, [from, &to].map(std::slice::from_ref), phase)?;
        Ok(to)
    }

    /// Whether a value is all of a temporary.
    pub fn fills_temporary(&self, value: &Located) -> bool {
        let slot = &self.slots[value.buffer];
        slot.home == Home::Temporary && slot.words == value.layout.numel()
    }

    /// Makes a value that fills a temporary the next output.
    pub fn deliver(&mut self, value: Located) {
        self.slots[value.buffer].home = Home::Output(self.outputs.len());
        self.outputs.push(value);
    }

    /// Makes a region of a buffer the next output, and copies a value there.
    pub(super) fn deliver_into(
        &mut self,
        value: &Located,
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
        operands: [&[Located]; 2],
        phase: Phase,
    ) -> Result<()> {
        let [inputs, outputs]: [Vec<_>; 2] =
            operands.map(|it| it.iter().map(Located::operand).collect());
        let (work, first) = (Arc::new(Work::of(op, &inputs, &outputs)), self.passes.len());
        self.name = op.map_or("copy", |op| op.description().name());
        kernels::add(self, op, operands[0], operands[1])?;
        self.instructions.push(Instruction { work, phase, passes: first..self.passes.len() });
        Ok(())
    }
}

/// What kernels build with.
impl CommandList {
    pub(super) fn temporary(&mut self, dtype: DType, layout: Layout) -> Located {
        self.add_slot(Home::Temporary, dtype, layout)
    }

    pub(super) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Located {
        self.temporary(dtype, Layout::row_major(shape))
    }

    /// Words that are zero until a pass writes them. After a run, `check_status` reads them.
    pub(super) fn check(
        &mut self,
        words: usize,
        check_status: impl Fn(&[u32]) -> Result<()> + Send + Sync + 'static,
    ) -> Located {
        let status = self.append(STATUS, kernels::WORD, &Layout::row_major(&[words]));
        let words = status.layout.offset..self.slots[STATUS].words;
        self.checks.push(Check { words, check_status: Box::new(check_status) });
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
