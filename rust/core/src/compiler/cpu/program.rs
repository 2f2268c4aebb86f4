//! What lies between a graph and a plan: calls of kernels, over buffers that have no addresses yet.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::conversions::Conversions;
use super::memory::Arena;
use crate::backend::cpu::{Address, Conversion, Format, Kernel, Packing, Target, copy_kernel};
use crate::backend::profile::Work;
use crate::backend::{Located, Operand, last_uses};
use crate::base::{Layout, Phase};
use crate::ir::Op;
use crate::memory::Array;
use crate::plan::{Action, Delivery, Instruction, Kept, Place, Plan};

/// The most bytes of packed weights that a plan keeps, beside the weights themselves.
const KEPT_BYTES: usize = 256 << 20;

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

/// What stands for a weight that has been packed into a buffer. Its layout gives only its shape.
pub(super) fn as_packed(weight: &Located, buffer: usize) -> Located {
    Located { buffer, dtype: weight.dtype, layout: Layout::row_major(weight.shape()) }
}

/// A kernel and its operands. It alone writes the buffers of its outputs, and it writes them whole.
pub(super) struct Call {
    pub action: Action,
    /// `None` for a copy, a packing or a pipeline.
    pub op: Option<Op>,
    /// It packs a weight, which it can only do whole.
    pub is_packing: bool,
    /// As [`Request::packed`](crate::backend::cpu::Request::packed).
    pub packed: Option<Format>,
    /// Those that its kernel has asked for, and that have not yet taken the places of their inputs.
    pub conversions: [Option<Conversion>; 2],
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
    /// For each input of the graph, whether it is a weight that the plan only reads.
    pub steady: Vec<bool>,
    pub conversions: Conversions,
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
            is_packing: false,
            packed: None,
            conversions: Default::default(),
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

    pub fn is_steady(&self, weight: &Located) -> bool {
        self.steady.get(weight.buffer) == Some(&true)
    }

    /// The input that holds a steady weight as packed outside the plan, unless that would keep too much.
    pub fn keep(&mut self, weight: &Located, packing: Packing, phase: Phase) -> Option<usize> {
        let key = (weight.buffer, weight.layout.clone(), packing.format);
        if let Some(&buffer) = self.packed.get(&key) {
            return Some(buffer);
        }
        if self.kept.iter().map(|it| it.packing.bytes).sum::<usize>() + packing.bytes > KEPT_BYTES {
            return None;
        }
        assert!(weight.layout.end() * weight.dtype.size() <= self.buffers[weight.buffer].bytes);
        let buffer =
            self.add_buffer(Home::Input(self.steady.len() + self.kept.len()), packing.bytes);
        let work = Work::of_packing(weight, &[Located::whole(buffer, weight.dtype, packing.bytes)]);
        self.kept.push(Kept { weight: weight.clone(), packing, work: Arc::new(work), phase });
        self.packed.insert(key, buffer);
        Some(buffer)
    }

    /// The temporary that holds a weight as packed, which all its users share.
    pub fn pack(&mut self, weight: &Located, packing: Packing, phase: Phase) -> usize {
        let key = (weight.buffer, weight.layout.clone(), packing.format);
        if let Some(&buffer) = self.packed.get(&key) {
            return buffer;
        }
        let buffer = self.add_buffer(Home::Arena, packing.bytes);
        self.push_packing(
            packing.kernel,
            weight,
            vec![Located::whole(buffer, weight.dtype, packing.bytes)],
            phase,
        );
        self.packed.insert(key, buffer);
        buffer
    }

    pub fn push_packing(
        &mut self,
        kernel: Box<dyn Kernel>,
        from: &Located,
        to: Vec<Located>,
        phase: Phase,
    ) {
        let work = Arc::new(Work::of_packing(from, &to));
        let call = self.push(None, kernel, [vec![from.clone()], to], phase);
        (call.work, call.is_packing) = (work, true);
    }

    /// How many buffers, calls and kept weights it has.
    pub fn counts(&self) -> [usize; 3] {
        [self.buffers.len(), self.calls.len(), self.kept.len()]
    }

    /// Drops all that was added since it had these [`Program::counts`].
    pub fn truncate(&mut self, [buffers, calls, kept]: [usize; 3]) {
        self.buffers.truncate(buffers);
        self.calls.truncate(calls);
        self.kept.truncate(kept);
        self.packed.retain(|_, buffer| *buffer < buffers);
        self.conversions.truncate(buffers);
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
        let instruction = |mut call: Call| {
            assert!(
                call.conversions == [None, None],
                "a kernel would take floats for their conversion"
            );
            if call.packed.is_some() {
                // Its layout gave only its shape.
                let Located { buffer, dtype, .. } = call.inputs[1];
                call.inputs[1] = Located::whole(buffer, dtype, buffers[buffer].bytes);
            }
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
