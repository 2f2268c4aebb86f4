//! Chooses a kernel for each node. Views become layouts and vanish, and a copy appears wherever a
//! kernel or an output needs a layout that a value does not have.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::memory::Arena;
use crate::backend::cpu::{Address, Kernel, Operand, Request, Target, copy_kernel, select};
use crate::error::Result;
use crate::graph::{Graph, Node, Output, ValueId};
use crate::ops::Op;
use crate::profile::{Phase, Work};
use crate::replay::{Delivery, Instruction, Place, Plan};
use crate::tensor::{Array, DType, Layout};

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

/// A value as a layout within a buffer.
#[derive(Clone)]
pub(super) struct Located {
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl Located {
    fn operand(&self) -> Operand {
        Operand { dtype: self.dtype, layout: self.layout.rebased() }
    }
}

/// A kernel and its operands. It alone writes the buffers of its outputs, and it writes them whole.
pub(super) struct Call {
    pub kernel: Box<dyn Kernel>,
    pub inputs: Vec<Located>,
    pub outputs: Vec<Located>,
    pub scratch: Option<usize>,
    pub can_fail: bool,
    work: Work,
    phase: Phase,
}

impl Call {
    /// Whether an output can take over a buffer that this call reads and no later one does.
    pub fn may_reuse(&self, buffer: usize, output: usize) -> bool {
        let result = &self.outputs[output];
        self.inputs.iter().enumerate().filter(|pair| pair.1.buffer == buffer).all(
            |(index, input)| {
                self.kernel.may_overwrite(index, output)
                    && (input.dtype.size(), input.layout.offset) == (result.dtype.size(), 0)
                    && input.layout.same_strides(&result.layout)
            },
        )
    }
}

/// Calls over numbered buffers. The first buffers are the graph's inputs.
pub(super) struct Program {
    pub buffers: Vec<Slot>,
    pub calls: Vec<Call>,
    pub outputs: Vec<Located>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    target: Target,
    program: Program,
    values: Vec<Option<Located>>,
    /// The copies made so far, by buffer, old layout and new layout.
    copies: FxHashMap<(usize, Layout, Layout), Located>,
    /// That of the node in hand.
    phase: Phase,
}

pub(super) fn run(
    graph: &Graph,
    preferences: &[Option<Layout>],
    target: Target,
) -> Result<Program> {
    let program = Program { buffers: Vec::new(), calls: Vec::new(), outputs: Vec::new() };
    let values = vec![None; graph.value_count()];
    let (copies, phase) = Default::default();
    let mut lowering = Lowering { graph, target, program, values, copies, phase };
    for (index, input) in graph.inputs.iter().enumerate() {
        let operand = Operand { dtype: graph.ty(input.value).dtype, layout: input.layout.clone() };
        lowering.values[input.value.index()] =
            Some(lowering.allocate(Home::Input(index), &operand));
    }
    for node in &graph.nodes {
        let preferred = node.outputs.iter().find_map(|output| preferences[output.index()].clone());
        lowering.node(node, preferred)?;
    }
    graph.outputs.iter().for_each(|output| lowering.deliver(output));
    Ok(lowering.program)
}

impl Lowering<'_> {
    fn add_buffer(&mut self, home: Home, bytes: usize) -> usize {
        self.program.buffers.push(Slot { home, bytes });
        self.program.buffers.len() - 1
    }

    fn allocate(&mut self, home: Home, Operand { dtype, layout }: &Operand) -> Located {
        let buffer = self.add_buffer(home, layout.numel() * dtype.size());
        Located { buffer, dtype: *dtype, layout: layout.clone() }
    }

    fn locate(&mut self, value: ValueId) -> Located {
        if let Some(located) = &self.values[value.index()] {
            return located.clone();
        }
        let array = self.graph.constant(value).expect("only constants are located on first use");
        let buffer = self.add_buffer(Home::Constant(array.clone()), array.buffer().len());
        let located = Located { buffer, dtype: array.dtype(), layout: array.layout().clone() };
        self.values[value.index()].insert(located).clone()
    }

    fn copy(&mut self, from: &Located, layout: &Layout) -> Located {
        let to = self.allocate(Home::Arena, &Operand { dtype: from.dtype, layout: layout.clone() });
        self.program.calls.push(Call {
            kernel: copy_kernel(self.target, &from.operand(), layout),
            inputs: vec![from.clone()],
            outputs: vec![to.clone()],
            scratch: None,
            can_fail: false,
            work: Work::of(None, &[from.operand()], &[to.operand()]),
            phase: self.phase,
        });
        to
    }

    fn arranged(&mut self, from: &Located, layout: &Layout) -> Located {
        let key = (from.buffer, from.layout.clone(), layout.clone());
        if let Some(known) = self.copies.get(&key) {
            return known.clone();
        }
        let copy = self.copy(from, layout);
        self.copies.entry(key).or_insert(copy).clone()
    }

    fn node(&mut self, node: &Node, preferred: Option<Layout>) -> Result<()> {
        self.phase = node.phase;
        let mut inputs: Vec<Located> =
            node.inputs.iter().map(|&input| self.locate(input)).collect();
        if let Op::View(view) = &node.op {
            let mut input = inputs.swap_remove(0);
            if view.apply(&input.layout).is_none() {
                input = self.arranged(&input, &Layout::row_major(&input.layout.shape));
            }
            input.layout = view.apply(&input.layout).expect("any view applies to row-major data");
            self.values[node.outputs[0].index()] = Some(input);
            return Ok(());
        }
        let operands = inputs.iter().map(Located::operand).collect();
        let mut request = Request::new(self.target, operands, &self.graph.types(&node.outputs));
        request.preferred =
            preferred.filter(|layout| layout.shape == request.outputs[0].layout.shape);
        let kernel = select(&node.op, &mut request)?;
        for (input, settled) in inputs.iter_mut().zip(&request.inputs) {
            if input.operand() != *settled {
                *input = self.arranged(input, &settled.layout);
            }
        }
        let outputs: Vec<Located> =
            request.outputs.iter().map(|output| self.allocate(Home::Arena, output)).collect();
        for (value, output) in node.outputs.iter().zip(&outputs) {
            self.values[value.index()] = Some(output.clone());
        }
        let bytes = kernel.scratch_bytes();
        let scratch = (bytes > 0).then(|| self.add_buffer(Home::Arena, bytes));
        let work = Work::of(Some(&node.op), &request.inputs, &request.outputs);
        let (can_fail, phase) = (node.op.primitive().can_fail(), node.phase);
        self.program.calls.push(Call { kernel, inputs, outputs, scratch, can_fail, work, phase });
        Ok(())
    }

    /// Moves an output out of the arena: its producer writes it there directly, or a copy does.
    fn deliver(&mut self, output: &Output) {
        let mut value = self.locate(output.value);
        let layout = output.layout.clone().unwrap_or_else(|| value.layout.compact());
        let slot = &self.program.buffers[value.buffer];
        let fills = slot.bytes == layout.numel() * value.dtype.size() && value.layout.offset == 0;
        if !(matches!(slot.home, Home::Arena) && fills && value.layout.same_strides(&layout)) {
            value = self.copy(&value, &layout);
        }
        self.program.buffers[value.buffer].home = Home::Output(self.program.outputs.len());
        self.program.outputs.push(Located { layout, ..value });
    }
}

impl Program {
    /// For each buffer, the last call that touches it.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last = vec![0; self.buffers.len()];
        for (index, call) in self.calls.iter().enumerate() {
            let operands = call.inputs.iter().chain(&call.outputs).map(|operand| operand.buffer);
            operands.chain(call.scratch).for_each(|buffer| last[buffer] = index);
        }
        last
    }

    pub fn into_plan(self, arena: &Arena) -> Plan {
        let Self { buffers, calls, outputs } = self;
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
                kernel: call.kernel,
                can_fail: call.can_fail,
                work: Arc::new(call.work),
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
        Plan {
            instructions: calls.into_iter().map(instruction).collect(),
            outputs: outputs.into_iter().map(delivery).collect(),
            constants: buffers.iter().filter_map(constant).collect(),
            arena: arena.usage,
        }
    }
}
