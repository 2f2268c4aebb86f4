//! What lies between a graph and a plan: calls of kernels, over buffers that have no addresses yet.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::memory::Arena;
use crate::backend::cpu::{Address, Format, Kernel, Packing, Target, copy_kernel};
use crate::backend::profile::Work;
use crate::backend::{Located, Operand, last_uses};
use crate::base::{Layout, Phase};
use crate::ir::Op;
use crate::memory::Array;
use crate::plan::{Action, Delivery, Instruction, Kept, Place, Plan};

/// Where a buffer's memory comes from.
pub(super) enum Home {
    Input(usize),
    Constant(Array),
    Arena,
    Output(usize),
}

pub(super) struct Slot {
    pub home: Home,
    pub bytes: usize,
}

/// A kernel and its operands. It alone writes the buffers of its outputs, and it writes them whole.
pub(super) struct Call {
    pub action: Action,
    /// `None` for a copy, a packing or a pipeline.
    pub op: Option<Op>,
    /// As [`Request::packed`](crate::backend::cpu::Request::packed).
    pub packed: Option<Format>,
    pub inputs: Vec<Located>,
    pub outputs: Vec<Located>,
    pub scratch: Option<usize>,
    pub can_fail: bool,
    pub work: Arc<Work>,
    pub phase: Phase,
}

impl Call {
    pub fn is_product(&self) -> bool {
        self.op.as_ref().is_some_and(Op::is_product)
    }

    /// Whether an output can take over a buffer that this call reads and no later one does.
    pub fn may_reuse(&self, buffer: usize, output: usize) -> bool {
        let result = &self.outputs[output];
        self.inputs.iter().enumerate().filter(|pair| pair.1.buffer == buffer).all(
            |(index, input)| {
                self.action.may_overwrite(index, output)
                    && (input.dtype.size(), input.layout.offset) == (result.dtype.size(), 0)
                    && input.layout.same_strides(&result.layout)
            },
        )
    }
}

/// Calls over numbered buffers. The first buffers are the graph's inputs.
#[derive(Default)]
pub(super) struct Program {
    pub buffers: Vec<Slot>,
    pub calls: Vec<Call>,
    pub outputs: Vec<Located>,
    /// The packed weights that outlast a call. They are inputs after those of the graph.
    pub kept: Vec<Kept>,
    /// The buffer of each weight that has been packed.
    packed: FxHashMap<(usize, Layout, Format), usize>,
}

impl Program {
    pub fn add_buffer(&mut self, home: Home, bytes: usize) -> usize {
        self.buffers.push(Slot { home, bytes });
        self.buffers.len() - 1
    }

    pub fn allocate(&mut self, home: Home, Operand { dtype, layout }: &Operand) -> Located {
        let buffer = self.add_buffer(home, layout.numel() * dtype.size());
        Located { buffer, dtype: *dtype, layout: layout.clone() }
    }

    /// Appends the call of a kernel that was chosen for `op`, or of a copy if there is none.
    pub fn push(
        &mut self,
        op: Option<Op>,
        kernel: Box<dyn Kernel>,
        [inputs, outputs]: [Vec<Located>; 2],
        phase: Phase,
    ) -> &mut Call {
        let [given, results]: [Vec<Operand>; 2] =
            [&inputs, &outputs].map(|values| values.iter().map(Located::operand).collect());
        let work = Arc::new(Work::of(op.as_ref(), &given, &results));
        let bytes = kernel.scratch_bytes();
        let scratch = (bytes > 0).then(|| self.add_buffer(Home::Arena, bytes));
        let can_fail = op.as_ref().is_some_and(|op| op.description().can_fail());
        let action = Action::Kernel(kernel);
        self.calls.push(Call {
            action,
            op,
            packed: None,
            inputs,
            outputs,
            scratch,
            can_fail,
            work,
            phase,
        });
        self.calls.last_mut().expect("it was just added")
    }

    /// Appends a copy of a value into a new temporary.
    pub fn push_copy(
        &mut self,
        from: &Located,
        layout: &Layout,
        target: Target,
        phase: Phase,
    ) -> Located {
        let to = self.allocate(Home::Arena, &Operand { dtype: from.dtype, layout: layout.clone() });
        let kernel = copy_kernel(target, &from.operand(), layout);
        self.push(None, kernel, [vec![from.clone()], vec![to.clone()]], phase);
        to
    }

    /// A weight as packed, in a buffer that all its users share. With `kept_after`, the count of the
    /// graph's inputs, the weight must be one of those, and is packed outside the plan.
    pub fn pack(
        &mut self,
        weight: &Located,
        packing: Packing,
        kept_after: Option<usize>,
        phase: Phase,
    ) -> Located {
        let (key, dtype) = ((weight.buffer, weight.layout.clone(), packing.format), weight.dtype);
        let buffer = self.packed.get(&key).copied().unwrap_or_else(|| {
            let home =
                kept_after.map_or(Home::Arena, |inputs| Home::Input(inputs + self.kept.len()));
            let packed = Located::whole(self.add_buffer(home, packing.bytes), dtype, packing.bytes);
            let work = Work::of(None, &[weight.operand()], &[packed.operand()]);
            let work = Arc::new(Work { kind: Work::PACK, title: Work::PACK.into(), ..work });
            if kept_after.is_some() {
                assert!(weight.layout.end() * dtype.size() <= self.buffers[weight.buffer].bytes);
                self.kept.push(Kept { weight: weight.clone(), packing, work, phase });
            } else {
                let operands = [vec![weight.clone()], vec![packed.clone()]];
                self.push(None, packing.kernel, operands, phase).work = work;
            }
            packed.buffer
        });
        self.packed.insert(key, buffer);
        Located { buffer, dtype, layout: Layout::row_major(weight.shape()) }
    }

    /// Drops the buffers and calls that were added since there were so many.
    pub fn truncate(&mut self, [buffers, calls]: [usize; 2]) {
        self.buffers.truncate(buffers);
        self.calls.truncate(calls);
        self.packed.retain(|_, buffer| *buffer < buffers);
    }

    /// For each buffer, the last call that touches it.
    pub fn last_uses(&self) -> Vec<usize> {
        let touched = self.calls.iter().map(|call| {
            call.inputs
                .iter()
                .chain(&call.outputs)
                .map(|operand| operand.buffer)
                .chain(call.scratch)
        });
        last_uses(self.buffers.len(), touched)
    }

    pub fn into_plan(self, arena: &Arena) -> Plan {
        let Self { buffers, calls, outputs, kept, .. } = self;
        let place = |buffer: usize, offset: usize| match &buffers[buffer].home {
            &Home::Input(index) => Place::Input { index, offset },
            &Home::Output(index) => Place::Output { index, offset },
            Home::Arena => Place::Arena(arena.offsets[buffer] + offset),
            Home::Constant(array) => {
                Place::Constant(Address(array.buffer().start().wrapping_add(offset)))
            }
        };
        let checked = |Located { buffer, dtype, layout }: &Located| {
            // The one bounds check of a plan: kernels stay within their operands' layouts.
            assert!(
                layout.end() * dtype.size() <= buffers[*buffer].bytes,
                "an operand leaves its buffer"
            );
            place(*buffer, layout.offset * dtype.size())
        };
        let instruction = |call: Call| {
            let operands = call.inputs.iter().chain(&call.outputs).map(checked);
            let scratch =
                call.scratch.map_or(Place::Constant(Address::NULL), |buffer| place(buffer, 0));
            Instruction {
                places: operands.chain([scratch]).collect(),
                action: call.action,
                can_fail: call.can_fail,
                work: call.work,
                phase: call.phase,
            }
        };
        let delivery = |output: Located| Delivery {
            in_place: matches!(buffers[output.buffer].home, Home::Input(_)),
            bytes: buffers[output.buffer].bytes,
            dtype: output.dtype,
            layout: output.layout,
        };
        let constant = |slot: &Slot| {
            if let Home::Constant(array) = &slot.home { Some(array.clone()) } else { None }
        };
        let (mut local_bytes, mut local_threads) = (0, 0);
        for call in &calls {
            if let Action::Pipeline(pipeline) = &call.action {
                local_bytes = pipeline.local_bytes.max(local_bytes);
                local_threads = pipeline.tasks.max(local_threads);
            }
        }
        Plan {
            local_bytes,
            local_threads,
            kept,
            waves: Vec::new(),
            instructions: calls.into_iter().map(instruction).collect(),
            outputs: outputs.into_iter().map(delivery).collect(),
            constants: buffers.iter().filter_map(constant).collect(),
            arena: arena.usage,
        }
    }
}
