//! Turns the members of a pipeline into a small program for one slab, with its own arena.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Member;
use super::cost::Division;
use super::cut::partitions;
use crate::backend::Located;
use crate::backend::cpu::{Format, Packing, Request, Reuse, Target, copy_kernel, select};
use crate::backend::profile::Work;
use crate::base::{DType, Layout, Phase, Precision, Result};
use crate::compiler::cpu::program::{Call, Home, Program, as_packed};
use crate::compiler::cpu::{conversions, memory};
use crate::ir::{Fused, Map, Op};
use crate::memory::ALIGNMENT;
use crate::plan::{Action, Advance, Instruction, Pipeline};

/// A value of this size does not stay in the L2 cache from one pipeline to the next.
const FAR_BYTES: usize = 512 << 10;

/// The most partial sums that one chain adds up.
const CHAIN_TERMS: usize = 16;

/// A buffer of the outer program that the pipeline reads or writes.
struct Port {
    buffer: usize,
    dtype: DType,
    /// The bytes from one unit of the batch to the next, or from one task's sum to the next.
    advance: Advance,
}

struct Builder<'a> {
    outer: &'a mut Program,
    members: &'a [Member],
    division: Division,
    target: Target,
    /// The inputs of each member.
    inputs: Vec<Vec<Located>>,
    /// For each member, as [`Request::packed`].
    formats: Vec<Option<Format>>,
    ports: Vec<Port>,
    /// The port of each buffer whose rows leave the pipeline, and of each whose sum does.
    exits: FxHashMap<usize, usize>,
    /// The port of each buffer from outside, by how far it advances.
    entries: FxHashMap<(usize, usize), usize>,
}

/// Appends the pipeline and the calls that go with it. It appends nothing, and returns false, if a
/// kernel for a slab would want other layouts than the one for the batch.
pub(super) fn run(
    outer: &mut Program,
    members: &[Member],
    division: Division,
    reads: &[usize],
    target: Target,
) -> Result<bool> {
    let before = outer.counts();
    let (inputs, formats, ports, exits, entries) = Default::default();
    let mut builder =
        Builder { outer, members, division, target, inputs, formats, ports, exits, entries };
    builder.pack_weights();
    let entry_count = builder.find_ports(reads);
    let Division { units, height, .. } = division;
    let heights = [height].into_iter().chain(Some(units % height).filter(|&rest| rest > 0));
    let bodies = heights.map(|height| builder.body(height));
    let Some(bodies) = bodies.collect::<Result<Option<Vec<_>>>>()? else {
        outer.truncate(before);
        return Ok(false);
    };
    builder.push_pipeline(bodies, entry_count);
    builder.push_sums()?;
    Ok(true)
}

/// Appends a call of `op`, or a copy, unless its kernel wants other layouts. `far` and `packed` are
/// those of its [`Request`].
fn push<'a>(
    program: &'a mut Program,
    op: Option<Op>,
    [inputs, outputs]: [Vec<Located>; 2],
    (far, packed): (&[usize], Option<Format>),
    target: Target,
    phase: Phase,
) -> Result<Option<&'a mut Call>> {
    let Some(op) = op else {
        let kernel = copy_kernel(target, &inputs[0].operand(), &outputs[0].layout);
        return Ok(Some(program.push(None, kernel, [inputs, outputs], phase)));
    };
    let types: Vec<_> = inputs.iter().map(|input| input.operand().ty()).collect();
    let operands = inputs.iter().map(Located::operand).collect();
    let mut request = Request::new(target, operands, &op.description().infer(&types)?);
    request.preferred = Some(outputs[0].layout.compact().rebased());
    (request.far, request.packed) = (far.into(), packed);
    let kernel = select(&op, &mut request)?;
    let mut pairs = inputs.iter().zip(&request.inputs).chain(outputs.iter().zip(&request.outputs));
    let agrees = pairs.all(|(given, settled)| given.layout.same_strides(&settled.layout));
    Ok(agrees.then(|| {
        let call = program.push(Some(op), kernel, [inputs, outputs], phase);
        (call.packed, call.conversions) = (packed, request.conversions);
        call
    }))
}

impl Builder<'_> {
    /// The bytes from one unit of the batch to the next.
    fn step(&self, value: &Located, axis: Option<usize>) -> usize {
        let span = |axis: usize| value.layout.shape[axis] * value.layout.strides[axis];
        axis.map_or(0, span) / self.division.units * value.dtype.size()
    }

    /// Packs or converts, once for all slabs, each matrix that they read whole. For low slabs, it is
    /// at most transposed.
    fn pack_weights(&mut self) {
        let mut copies = FxHashMap::default();
        for Member { call, cut } in self.members {
            let (mut inputs, mut format) = (call.inputs.clone(), call.packed);
            for ((input, conversion), axis) in
                inputs.iter_mut().zip(&call.conversions).zip(&cut.inputs)
            {
                if let (Some(conversion), None) = (conversion, axis) {
                    *input =
                        self.outer.converted(input, conversion.clone(), self.target, call.phase);
                }
            }
            if let (Some(op @ Op::Matmul(_)), None, Some(axis)) = (&call.op, format, cut.output)
                && op.precision() == Precision::Highest
                && cut.inputs[1].is_none()
            {
                let mut slab = call.outputs[0].operand();
                slab.layout.shape[axis] = cut.extent / self.division.units * self.division.height;
                let mut request =
                    Request::new(self.target, inputs.iter().map(Located::operand).collect(), &[]);
                request.outputs.push(slab);
                let weight = &mut inputs[1];
                if let Some(packing) = Packing::of(op, &request, Reuse::Slabs) {
                    format = Some(packing.format);
                    *weight = as_packed(weight, self.outer.pack(weight, packing, call.phase));
                } else if matches!(weight.shape(), [_, 8..=usize::MAX]) && !weight.layout.is_unit(1)
                {
                    let layout = Layout::row_major(&weight.layout.shape);
                    let copy = || self.outer.push_copy(weight, &layout, self.target, call.phase);
                    let key = (weight.buffer, weight.layout.clone());
                    *weight = copies.entry(key).or_insert_with(copy).clone();
                }
            }
            self.inputs.push(inputs);
            self.formats.push(format);
        }
    }

    /// Lists the buffers that come in and then those that go out. Returns the count of the first.
    fn find_ports(&mut self, reads: &[usize]) -> usize {
        let outputs = self.members.iter().flat_map(|member| &member.call.outputs);
        let mut unread: FxHashMap<usize, usize> =
            outputs.map(|output| (output.buffer, reads[output.buffer])).collect();
        for (inputs, member) in self.inputs.iter().zip(self.members) {
            for (input, &axis) in inputs.iter().zip(&member.cut.inputs) {
                let (buffer, step) = (input.buffer, self.step(input, axis));
                if let Some(left) = unread.get_mut(&buffer) {
                    *left -= 1;
                } else if *self.entries.entry((buffer, step)).or_insert(self.ports.len())
                    == self.ports.len()
                {
                    self.ports.push(Port {
                        buffer,
                        dtype: input.dtype,
                        advance: Advance::PerSlab(step),
                    });
                }
            }
        }
        let entry_count = self.ports.len();
        for Member { call, cut } in self.members {
            for output in &call.outputs {
                let (slot, dtype) = (&self.outer.buffers[output.buffer], output.dtype);
                if unread[&output.buffer] == 0 && matches!(slot.home, Home::Arena) {
                    continue;
                }
                let (buffer, advance) = if cut.output.is_some() {
                    (output.buffer, Advance::PerSlab(slot.bytes / self.division.units))
                } else {
                    let bytes = slot.bytes.next_multiple_of(ALIGNMENT);
                    let sums = self.outer.add_buffer(Home::Arena, self.division.tasks * bytes);
                    (sums, Advance::PerTask(bytes))
                };
                self.exits.insert(output.buffer, self.ports.len());
                self.ports.push(Port { buffer, dtype, advance });
            }
        }
        entry_count
    }

    /// The program for a slab of `height` units. Its first buffers are the ports.
    fn body(&self, height: usize) -> Result<Option<Program>> {
        let Division { units, slabs, tasks, .. } = self.division;
        let (mut inner, target) = (Program::default(), self.target.single_task());
        for (index, Port { buffer, advance, .. }) in self.ports.iter().enumerate() {
            // What is left of the buffer from the last slab on, which bounds every slab.
            let bytes = match *advance {
                Advance::PerSlab(step) => {
                    self.outer.buffers[*buffer].bytes - (units - height) * step
                }
                Advance::PerTask(bytes) => bytes,
            };
            inner.add_buffer(Home::Input(index), bytes);
        }
        let mut touched = FxHashSet::default();
        let mut written: FxHashMap<usize, usize> = FxHashMap::default();
        for ((Member { call, cut }, inputs), &format) in
            self.members.iter().zip(&self.inputs).zip(&self.formats)
        {
            let extent = cut.extent / units * height;
            let slab = |value: &Located, axis: Option<usize>, buffer: usize| {
                let mut layout = value.layout.clone();
                axis.into_iter().for_each(|axis| layout.shape[axis] = extent);
                Located { buffer, dtype: value.dtype, layout }
            };
            let input = |(input, &axis): (&Located, &Option<usize>)| {
                let entry = || self.entries[&(input.buffer, self.step(input, axis))];
                slab(input, axis, written.get(&input.buffer).copied().unwrap_or_else(entry))
            };
            let mut inputs: Vec<Located> = inputs.iter().zip(&cut.inputs).map(input).collect();
            // The kernel is chosen for the floats, and is then given what was converted outside.
            let is_converted =
                |&index: &usize| call.conversions[index].is_some() && cut.inputs[index].is_none();
            let converted: Vec<(usize, Located)> = (0..2)
                .filter(is_converted)
                .map(|index| {
                    (index, std::mem::replace(&mut inputs[index], call.inputs[index].clone()))
                })
                .collect();
            let accumulates = cut.output.is_none() && tasks < slabs;
            let mut outputs = Vec::new();
            for output in &call.outputs {
                let whole = self.outer.buffers[output.buffer].bytes;
                let bytes = if cut.output.is_some() { whole / units * height } else { whole };
                let exit = self.exits.get(&output.buffer).filter(|_| !accumulates).copied();
                let buffer = exit.unwrap_or_else(|| inner.add_buffer(Home::Arena, bytes));
                written.insert(output.buffer, buffer);
                outputs.push(slab(output, cut.output, buffer));
            }
            let is_far = |port: &Port| matches!(port.advance, Advance::PerSlab(step) if step * units >= FAR_BYTES);
            let operands = inputs.iter().chain(&outputs).enumerate();
            let far = operands.filter(|(index, it)| {
                converted.iter().all(|own| own.0 != *index)
                    && self.ports.get(it.buffer).is_some_and(is_far)
                    && touched.insert(it.buffer)
            });
            let far: Vec<usize> = far.map(|pair| pair.0).collect();
            let (op, first) =
                (call.op.as_ref().map(|op| cut.op_for(op, extent)), outputs[0].clone());
            let Some(new) =
                push(&mut inner, op, [inputs, outputs], (&far, format), target, call.phase)?
            else {
                return Ok(None);
            };
            new.work = call.work.clone();
            for (index, port) in converted {
                if new.conversions[index].take() != call.conversions[index] {
                    return Ok(None);
                }
                new.inputs[index] = port;
            }
            if accumulates && let Some(&port) = self.exits.get(&call.outputs[0].buffer) {
                let bytes = inner.buffers[first.buffer].bytes;
                let [sum, partial] =
                    [port, first.buffer].map(|buffer| Located::whole(buffer, first.dtype, bytes));
                let operands = [vec![sum.clone(), partial], vec![sum]];
                let add = push(
                    &mut inner,
                    Some(Op::Map(Map::Add)),
                    operands,
                    (&[], None),
                    target,
                    call.phase,
                )?;
                let work = &mut add.expect("flat operands suit an addition").work;
                *work = Arc::new(work.repeated(slabs));
            }
        }
        conversions::run(&mut inner, target);
        Ok(Some(inner))
    }

    /// For each port that goes out, those that come in and whose memory it may take: they have
    /// their slabs in the same places, and a slab of them is done with before it is overwritten.
    fn reusable_inputs(&self, body: &Program, entry_count: usize) -> Vec<Vec<usize>> {
        let mut last_reads = vec![Some(0); entry_count];
        for (inputs, Member { cut, .. }) in self.inputs.iter().zip(self.members) {
            for (input, &axis) in inputs.iter().zip(&cut.inputs) {
                let bytes = self.outer.buffers[input.buffer].bytes;
                if let Some(&port) = self.entries.get(&(input.buffer, self.step(input, axis)))
                    && !axis.is_some_and(|axis| partitions(input, axis, bytes))
                {
                    last_reads[port] = None;
                }
            }
        }
        let last_uses = body.last_uses();
        last_reads.iter_mut().zip(last_uses).for_each(|(read, last)| *read = read.and(Some(last)));
        let mut reusable_inputs = vec![Vec::new(); self.ports.len() - entry_count];
        for (index, call) in body.calls.iter().enumerate() {
            for (position, output) in call.outputs.iter().enumerate() {
                let Some(exit) = self.ports.get(output.buffer) else { continue };
                let is_free = |&port: &usize| {
                    self.ports[port].advance == exit.advance
                        && last_reads[port].is_some_and(|last| last <= index)
                        && call.may_reuse(port, position)
                };
                reusable_inputs[output.buffer - entry_count] =
                    (0..entry_count).filter(is_free).collect();
            }
        }
        reusable_inputs
    }

    fn push_pipeline(&mut self, bodies: Vec<Program>, entry_count: usize) {
        let Division { height, slabs, tasks, .. } = self.division;
        let mut reusable_inputs = self.reusable_inputs(&bodies[0], entry_count);
        for other in bodies[1..].iter().map(|body| self.reusable_inputs(body, entry_count)) {
            reusable_inputs
                .iter_mut()
                .zip(other)
                .for_each(|(own, other)| own.retain(|x| other.contains(x)));
        }
        let mut local_bytes = 0;
        let finish = |body: Program| -> Vec<Instruction> {
            let arena = memory::plan(&body);
            local_bytes = local_bytes.max(arena.usage.bytes);
            body.into_plan(&arena).instructions
        };
        let bodies = bodies.into_iter().map(finish).collect();
        let advance = |port: &Port| match port.advance {
            Advance::PerSlab(step) => Advance::PerSlab(step * height),
            per_task => per_task,
        };
        let advances = self.ports.iter().map(advance).collect();
        let whole = |port: &Port| {
            Located::whole(port.buffer, port.dtype, self.outer.buffers[port.buffer].bytes)
        };
        let mut inputs: Vec<Located> = self.ports.iter().map(whole).collect();
        let pipeline = Pipeline {
            bodies,
            advances,
            reusable_inputs,
            slabs,
            tasks,
            local_bytes,
            conversions: Vec::new(),
        };
        let call = Call {
            action: Action::Pipeline(Box::new(pipeline)),
            op: None,
            is_packing: false,
            packed: None,
            conversions: Default::default(),
            outputs: inputs.split_off(entry_count),
            inputs,
            scratch: None,
            can_fail: false,
            work: Arc::new(Work::of(None, &[], &[])),
            phase: Phase::default(),
        };
        self.outer.calls.push(call);
    }

    /// Adds up the sums of the tasks, by a tree that their count fixes.
    fn push_sums(&mut self) -> Result<()> {
        for Member { call, .. } in self.members {
            let Located { buffer, dtype, .. } = call.outputs[0];
            let exit = self.exits.get(&buffer).map(|&port| &self.ports[port]);
            let Some(&Port { buffer: sums, advance: Advance::PerTask(apart), .. }) = exit else {
                continue;
            };
            let total = Located::whole(buffer, dtype, self.outer.buffers[buffer].bytes);
            let partial = |task: usize| {
                let layout = Layout { offset: task * apart / dtype.size(), ..total.layout.clone() };
                Located { buffer: sums, dtype, layout }
            };
            let mut terms: Vec<Located> = (0..self.division.tasks).map(partial).collect();
            if terms.len() > CHAIN_TERMS {
                let subtotal = |terms: &[Located]| {
                    let subtotal = self.outer.allocate(Home::Arena, &total.operand());
                    self.push_sum(terms, &subtotal, call.phase).map(|()| subtotal)
                };
                terms = terms.chunks(CHAIN_TERMS).map(subtotal).collect::<Result<_>>()?;
            }
            self.push_sum(&terms, &total, call.phase)?;
        }
        Ok(())
    }

    fn push_sum(&mut self, terms: &[Located], sum: &Located, phase: Phase) -> Result<()> {
        let op = (terms.len() > 1).then(|| Op::Fused(Fused::sum_of(terms.len())));
        let added = push(
            self.outer,
            op,
            [terms.to_vec(), vec![sum.clone()]],
            (&[], None),
            self.target,
            phase,
        )?;
        added.expect("flat operands suit an addition");
        Ok(())
    }
}
