//! Ops as passes over numbered buffers. An eager op is a command list of one instruction, and a
//! plan one of many. Building one takes no GPU.

use std::ops::Range;
use std::sync::Arc;

use super::shader::{Pass, Shader};
use super::tuning::Tuning;
use super::{Gpu, Limits, kernels};
use crate::backend::Located;
use crate::backend::profile::Work;
use crate::base::{DType, Layout, Phase, Result, Type};
use crate::ir::{Flushed, Fused, Matmul, Op};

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

/// A product that has no passes yet, since a chain of elementwise ops is the first to read it.
struct Deferred {
    op: Matmul,
    factors: Vec<Located>,
    result: Located,
    phase: Phase,
    /// Something else reads it too.
    is_kept: bool,
}

pub(crate) struct CommandList {
    pub(super) tuning: Tuning,
    /// The most words of workgroup memory.
    pub(super) pool: usize,
    /// The threads that can exchange numbers in registers, or 1.
    pub(super) subgroup: usize,
    /// The most words of a binding.
    pub(super) limit: usize,
    /// The most buffers of a dispatch.
    pub(super) buffers: usize,
    pub(super) slots: Vec<Slot>,
    pub(super) passes: Vec<Pass>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) checks: Vec<Check>,
    /// The inputs that lie in [`NUMBERS`], in order.
    pub(super) numbers: Vec<usize>,
    pub(super) outputs: Vec<Located>,
    input_count: usize,
    deferred: Vec<Deferred>,
    /// That of the op in hand, for errors.
    name: &'static str,
}

impl CommandList {
    /// An empty command list for the GPU in use.
    pub fn new() -> Result<Self> {
        Ok(Self::with_limits(Gpu::get()?.info().limits, Tuning::get()?))
    }

    pub(super) fn with_limits(limits: Limits, tuning: Tuning) -> Self {
        let slots = [Home::Numbers, Home::Status].map(|home| Slot { home, words: 0 }).into();
        let (passes, instructions, checks, numbers, outputs, input_count, deferred, name) =
            Default::default();
        Self {
            tuning,
            pool: limits.workgroup_bytes / 4,
            subgroup: if tuning.subgroups == 1 { limits.subgroup_size } else { 1 },
            limit: limits.binding_bytes / 4,
            buffers: limits.storage_buffers,
            slots,
            passes,
            instructions,
            checks,
            numbers,
            outputs,
            input_count,
            deferred,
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
        let is_read =
            |it: &mut Deferred| inputs.iter().any(|input| input.buffer == it.result.buffer);
        let mut products: Vec<Deferred> = self.deferred.extract_if(.., is_read).collect();
        let last = products.pop();
        products.iter().try_for_each(|product| self.add_product(product))?;
        match last {
            Some(product) => self.add_chained(&product, op, [inputs, &outputs], phase)?,
            None => self.instruction(Some(op), [inputs, &outputs], phase)?,
        }
        Ok(outputs)
    }

    /// As [`CommandList::op`], for a product that an elementwise op will be the first to read, through
    /// reshapes at most. The product then does that op on its sums, and stores them only if it `is_kept`.
    pub fn defer(
        &mut self,
        op: Matmul,
        factors: Vec<Located>,
        result: &Type,
        is_kept: bool,
        phase: Phase,
    ) -> Located {
        let result = self.scratch(result.dtype, &result.shape);
        self.deferred.push(Deferred { op, factors, result: result.clone(), phase, is_kept });
        result
    }

    fn add_product(&mut self, product: &Deferred) -> Result<()> {
        let operands = [&product.factors, std::slice::from_ref(&product.result)];
        self.instruction(Some(&Op::Matmul(product.op)), operands, product.phase)
    }

    fn add_chained(
        &mut self,
        product: &Deferred,
        op: &Op,
        [inputs, outputs]: [&[Located]; 2],
        phase: Phase,
    ) -> Result<()> {
        let chain = &match op {
            Op::Fused(fused) => fused.clone(),
            &(Op::Map(map) | Op::Flushed(Flushed(map))) => Fused::single(map, inputs.len()),
            _ => unreachable!("only an elementwise op reads a deferred product"),
        };
        let Deferred { op: matmul, factors, result, is_kept, .. } = product;
        let chained = kernels::Chained {
            op: *matmul,
            factors,
            result,
            is_kept: *is_kept,
            chain,
            inputs,
            outputs,
        };
        if !chained.fits(self) {
            self.add_product(product)?;
            return self.instruction(Some(op), [inputs, outputs], phase);
        }
        let (first, then) = (self.passes.len(), work_of(Some(op), [inputs, outputs]));
        let own = work_of(Some(&Op::Matmul(*matmul)), [factors, std::slice::from_ref(result)]);
        let (title, flops) = (format!("{} then {}", own.title, then.title), own.flops + then.flops);
        let spared = 4 * result.layout.numel() as u64 * (2 - u64::from(*is_kept));
        let work = Work {
            title,
            flops,
            bytes: own.bytes + then.bytes - spared,
            outputs: then.outputs,
            ..own
        };
        self.name = "matmul";
        chained.add(self)?;
        let passes = first..self.passes.len();
        self.instructions.push(Instruction { work: Arc::new(work), phase: product.phase, passes });
        Ok(())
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
        let (work, first) = (Arc::new(work_of(op, operands)), self.passes.len());
        self.name = op.map_or("copy", |op| op.description().name());
        kernels::add(self, op, operands[0], operands[1])?;
        self.instructions.push(Instruction { work, phase, passes: first..self.passes.len() });
        Ok(())
    }
}

fn work_of(op: Option<&Op>, operands: [&[Located]; 2]) -> Work {
    let [inputs, outputs]: [Vec<_>; 2] =
        operands.map(|it| it.iter().map(Located::operand).collect());
    Work::of(op, &inputs, &outputs)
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
            let pass = shader.finish(self.name, groups)?;
            assert!(pass.bindings.len() <= self.buffers && pass.pool <= self.pool);
            self.passes.push(pass);
        }
        Ok(())
    }
}
