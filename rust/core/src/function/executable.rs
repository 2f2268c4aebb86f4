//! A compiled function's call: bind the inputs, run the plan, and commit its effects.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;

use super::backward::BackwardHalf;
use super::boundary::{Boundary, Saving};
use super::{Effect, Interface};
use crate::backend::cpu::{Address, Target, thread_count};
use crate::backend::{gpu, plans_keep};
use crate::base::{ForkBarrier, PlanStats, Precision, Result, ensure, lock};
use crate::compiler::{self, CompileOptions, split};
use crate::ir::{Graph, Op, describe};
use crate::memory::{Array, Buffer};
use crate::plan::{Code, Frame, Kept, PackedCopy, Plan, Stages};
use crate::tensor::Tensor;
use crate::tensor::stand_in::address_of;
use crate::tensor::stand_in::{Argument, Source};
use crate::value::interpreter::decompose;
use crate::value::{Content, Storage, recorder};

/// The tensors that a call returns.
pub type Results = SmallVec<[Tensor; 2]>;

/// A traced function, compiled for arguments of certain types.
pub struct Executable {
    pub(super) graph: Graph,
    pub(super) code: Code,
    pub(super) interface: Interface,
    /// Set if the results are differentiable.
    pub(super) backward: Option<BackwardHalf>,
    /// For each weight that the plan keeps packed, its place among the captured storages, and its copy.
    packed: Vec<(usize, Arc<PackedCopy>)>,
    /// How many composites of each name had no kernel.
    decomposed: BTreeMap<String, usize>,
    /// The description of the matrix unit, if any product may round.
    unit: Option<String>,
}

/// The memory that replays work in. The plans of one function share one, and take turns with it.
#[derive(Default)]
pub struct Workspace(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// The plan's arena, and then the locals of so many threads.
    arena: Option<Arc<Buffer>>,
    threads: usize,
    /// A buffer for each output. A commit swaps it with the one that it replaces, so that a step
    /// allocates nothing, and the old state stays whole until the step has succeeded.
    spares: Vec<Option<Arc<Buffer>>>,
    frame: Frame,
    gpu: gpu::Memory,
    /// The inputs that are passed by value, while the plan reads them.
    passed: Vec<Array>,
    /// Memory that is set aside before the plan runs, and freed for the writes into arguments that
    /// follow its commit, so that those cannot run out.
    reserve: Vec<Arc<Buffer>>,
    /// Empty between calls. Only its capacity is kept, as words of the size of a [`Held`].
    locks: Vec<[usize; size_of::<Held<'_>>() / size_of::<usize>()]>,
}

/// The lock on a captured storage.
enum Held<'a> {
    Reading(RwLockReadGuard<'a, Content>),
    Writing(RwLockWriteGuard<'a, Content>),
}

impl Held<'_> {
    fn buffer(&self) -> &Arc<Buffer> {
        match self {
            Self::Reading(content) => content.buffer(),
            Self::Writing(content) => content.buffer(),
        }
    }

    fn buffer_mut(&mut self) -> &mut Arc<Buffer> {
        let Self::Writing(content) = self else { unreachable!("a written storage is locked so") };
        content.buffer_mut()
    }
}

/// An empty vector with the allocation of another, whose elements have the same size.
fn recycle<A, B>(mut old: Vec<A>) -> Vec<B> {
    old.clear();
    old.into_iter().map(|_| unreachable!()).collect()
}

fn bytes_of(array: &Array) -> Option<Vec<u8>> {
    array.to_row_major().ok()?.as_bytes().map(<[u8]>::to_vec)
}

/// A function that wraps an array makes another storage for it in each trace, and may make the array too.
fn are_alike(a: &Arc<Storage>, b: &Arc<Storage>) -> bool {
    let bytes = |storage: &Storage| bytes_of(storage.load().array().ok()?);
    let are_wrapped = a.foreign.is_some() && b.foreign.is_some() && a.layout == b.layout;
    Arc::ptr_eq(a, b) || are_wrapped && (a.foreign == b.foreign || bytes(a) == bytes(b))
}

impl Executable {
    pub(crate) fn new(
        graph: Graph,
        mut interface: Interface,
        options: CompileOptions,
    ) -> Result<Self> {
        let mut decomposed = BTreeMap::new();
        for (composite, _) in graph.composites().filter(|it| !plans_keep(it.0, it.1)) {
            *decomposed.entry(describe(&Op::Composite(composite.clone()))).or_default() += 1;
        }
        let mut graph = decompose(graph, plans_keep)?;
        let trained = interface.boundary.as_ref().map(Boundary::trained).unwrap_or_default();
        for state in &interface.captured {
            // Nothing counts what an outside owner writes.
            graph.inputs[state.input].is_steady = state.output.is_none()
                && state.storage.foreign.is_none()
                && !trained.contains(&address_of(&state.storage));
        }
        let mut second_half = None;
        if let Some(boundary) = interface.boundary.take() {
            let counts = [boundary.root_count(), boundary.targets.len()];
            let overwrites = |input: usize| matches!(boundary.savings[input], Saving::Copy);
            let halves = split::split(&graph, counts, overwrites, options)?;
            (graph, second_half) =
                (halves.forward, Some((halves.backward, halves.saved, boundary)));
        }
        let ((graph, code, by_rows), target) =
            (compiler::compile(graph, options)?, Target::current()?);
        by_rows.into_iter().for_each(|rows| interface.take_as_rows(rows));
        let copy_for = |kept: &Kept| {
            let place = interface.captured.iter().position(|it| it.input == kept.weight.buffer);
            let place = place.expect("only a captured storage is steady");
            (place, interface.captured[place].storage.packed.copy_for(kept, target))
        };
        let packed = match &code {
            Code::Cpu(plan) => plan.kept.iter().map(copy_for).collect(),
            Code::Staged(_) => Vec::new(),
        };
        let may_round = graph.nodes.iter().any(|node| node.op.precision() != Precision::Highest);
        let unit = may_round.then(|| target.describe_matrix_unit()).transpose()?;
        let backward = second_half.map(|(graph, saved, boundary)| {
            BackwardHalf::new(graph, &saved, boundary, (&code, &interface), options)
        });
        Ok(Self { graph, code, interface, backward, packed, decomposed, unit })
    }

    /// Whether the [`Precision`] of any product lets it round, on this machine or another.
    pub fn allows_rounding(&self) -> bool {
        self.unit.is_some()
    }

    /// Why this plan would not do what the function does with these arguments, if it would not.
    pub fn objection(&self, arguments: &[Argument<'_>]) -> Option<String> {
        self.interface.check(arguments).err().map(|broken| broken.describe(arguments))
    }

    /// Whether the arguments, and the tensors that the trace met, are as the plan expects them.
    pub fn accepts(&self, arguments: &[Argument<'_>]) -> bool {
        self.interface.check(arguments).is_ok()
    }

    /// Whether both compute the same, from the same constants and captured tensors.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| {
            let mut captured: Vec<_> = it.interface.captured.iter().collect();
            captured.sort_by_key(|state| state.input);
            captured
        });
        let same_storages = own.len() == others.len()
            && own
                .iter()
                .zip(others)
                .all(|(a, b)| a.input == b.input && are_alike(&a.storage, &b.storage));
        let same_backward = match (&self.backward, &other.backward) {
            (Some(own), Some(other)) => own.is_equivalent(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        are_equivalent(&self.graph, &other.graph) && same_storages && same_backward
    }

    /// The size of the plan.
    pub fn stats(&self) -> PlanStats {
        let (stats, backward) =
            (self.code.stats(), self.backward.as_ref().map_or(0, |it| it.bytes()));
        PlanStats { code_bytes: stats.code_bytes + self.graph.bytes() + backward, ..stats }
    }

    /// The floating-point operations of one call's matrix products and convolutions.
    pub fn flops(&self) -> u64 {
        self.graph.flops()
    }

    /// The graph after the passes, the plan, the backward plans that have run, and the composite ops
    /// that had no kernel, as text.
    pub fn explain(&self) -> String {
        let backward = self.backward.as_ref().map(|it| it.explain());
        let text = self.code.explain(&self.graph) + &backward.unwrap_or_default();
        let counts = self.decomposed.iter().map(|(name, count)| format!("  {count} {name}\n"));
        let title = if self.decomposed.is_empty() { "" } else { "decomposed into other ops\n" };
        let precision = self.unit.as_ref().map(|unit| {
            format!("precision\n  matrix unit: {unit}\n  a product runs in float32 unless its line names a unit\n")
        });
        text + title + &counts.collect::<String>() + &precision.unwrap_or_default()
    }

    /// Replays the function. It gives `None` unless it [`accepts`](Self::accepts) the arguments.
    /// If it fails, no tensor has changed.
    pub fn call(
        &self,
        workspace: &Workspace,
        arguments: &[Argument<'_>],
    ) -> Result<Option<Results>> {
        ensure!(
            !recorder::is_tracing(),
            Trace,
            "a plan cannot run inside a trace; call its function"
        );
        let _no_fork = ForkBarrier::enter();
        let memory = &mut *lock(&workspace.0);
        if !self.accepts(arguments) {
            return Ok(None);
        }
        let started = self.backward.as_ref().map(|it| it.start(arguments)).transpose()?;
        memory.spares.resize(memory.spares.len().max(self.code.outputs().len()), None);
        let ran = match &self.code {
            Code::Cpu(plan) => {
                self.bind(plan, memory, arguments).and_then(|()| self.run(plan, memory))
            }
            Code::Staged(stages) => self.run_stages(stages, memory, arguments),
        };
        memory.passed.clear();
        memory.reserve.clear();
        ran?;
        self.publish(&mut memory.spares, arguments, started).map(Some)
    }

    /// Finds memory for all but the captured storages.
    fn bind(&self, plan: &Plan, memory: &mut Memory, arguments: &[Argument<'_>]) -> Result<()> {
        memory.threads = thread_count()?.min(plan.local_threads);
        let bytes = plan.arena.bytes + memory.threads * plan.local_bytes;
        if memory.arena.as_ref().is_none_or(|arena| arena.len() < bytes) {
            memory.arena = None;
            memory.arena = Some(Buffer::unfilled(bytes)?);
        }
        memory.frame.outputs.clear();
        for (output, spare) in plan.outputs.iter().zip(&mut memory.spares) {
            let serves = |spare: &mut Arc<Buffer>| {
                spare.len() == output.bytes && !spare.is_on_gpu() && Buffer::is_exclusive(spare)
            };
            if !output.in_place && !spare.as_mut().is_some_and(serves) {
                *spare = Some(Buffer::unfilled(output.bytes)?);
            }
            let spare = spare.as_ref().filter(|_| !output.in_place);
            memory.frame.outputs.push(spare.map_or(Address::NULL, |spare| Address(spare.start())));
        }
        for (owner, effect) in &self.interface.effects {
            let &Effect::Write { output, .. } = effect else { break };
            let layout = &plan.outputs[output].layout;
            for bytes in
                owner.tensor(arguments).iter().flat_map(|tensor| tensor.copies_to_store(layout))
            {
                memory.reserve.push(Buffer::unfilled(bytes)?);
            }
        }
        memory.frame.inputs.clear();
        for (source, input) in self.interface.guards.sources.iter().zip(&self.graph.inputs) {
            let start = match source {
                Source::Captured => std::ptr::null_mut(),
                Source::Passed(owner) => owner.address(
                    arguments,
                    self.graph.ty(input.value),
                    input,
                    &mut memory.passed,
                )?,
            };
            memory.frame.inputs.push(Address(start));
        }
        Ok(())
    }

    /// Locks the captured storages. They are sorted by address, so two plans cannot wait for each
    /// other.
    fn lock_captured(&self, memory: &mut Memory) -> Vec<Held<'_>> {
        let mut locks: Vec<Held<'_>> = recycle(std::mem::take(&mut memory.locks));
        locks.extend(self.interface.captured.iter().map(|state| match state.output {
            Some(_) => Held::Writing(state.storage.exclusive()),
            None => Held::Reading(state.storage.shared()),
        }));
        locks
    }

    /// Runs the plan with the captured storages locked, and commits their new contents.
    fn run(&self, plan: &Plan, memory: &mut Memory) -> Result<()> {
        let mut locks = self.lock_captured(memory);
        for (state, held) in self.interface.captured.iter().zip(&mut locks) {
            if state.output.is_some_and(|output| plan.outputs[output].in_place) {
                Buffer::unshare(held.buffer_mut())?;
            }
            memory.frame.inputs[state.input] = Address(held.buffer().start());
        }
        for (kept, (place, copy)) in plan.kept.iter().zip(&self.packed) {
            let (state, inputs) = (&self.interface.captured[*place], &mut memory.frame.inputs);
            // SAFETY: the copy is this storage's, which is locked until the plan has run.
            inputs.push(unsafe { kept.bind(copy, inputs[state.input], state.storage.writes())? });
        }
        let arena = memory.arena.as_ref().expect("it was bound");
        if cfg!(debug_assertions) {
            // SAFETY: the arena is ours. As floats these bytes are NaN, which tests notice.
            unsafe { arena.start().write_bytes(0xff, arena.len()) };
        }
        // SAFETY: `bind` checked each input's type and layout, and a storage never changes either.
        // The arena, the spares and each storage that is written in place are ours alone.
        unsafe { plan.run(arena, memory.threads, &mut memory.frame)? };
        self.commit(locks, memory);
        Ok(())
    }

    /// As [`Executable::bind`] and then [`Executable::run`], for a plan that uses the GPU.
    fn run_stages(
        &self,
        stages: &Stages,
        memory: &mut Memory,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let passed =
            self.interface.guards.sources.iter().zip(&self.graph.inputs).map(|pair| match pair {
                (Source::Captured, _) => Ok(None),
                (Source::Passed(owner), input) => {
                    owner.array(arguments, self.graph.ty(input.value), input).map(Some)
                }
            });
        let mut inputs = passed.collect::<Result<Vec<_>>>()?;
        let locks = self.lock_captured(memory);
        for (state, held) in self.interface.captured.iter().zip(&locks) {
            let Storage { dtype, layout, .. } = &*state.storage;
            inputs[state.input] = Some(Array::new(held.buffer().clone(), *dtype, layout.clone()));
        }
        stages.run(inputs.into_iter().flatten().collect(), &mut memory.spares, &mut memory.gpu)?;
        self.commit(locks, memory);
        Ok(())
    }

    /// Gives the captured storages their new contents, and unlocks them.
    fn commit(&self, mut locks: Vec<Held<'_>>, memory: &mut Memory) {
        for (state, held) in self.interface.captured.iter().zip(&mut locks) {
            let Some(output) = state.output else { continue };
            if !self.code.outputs()[output].in_place {
                Buffer::exchange(
                    held.buffer_mut(),
                    memory.spares[output].as_mut().expect("it was bound"),
                );
            }
            state.storage.note_write();
            state.counters.iter().for_each(|counter| counter.bump(&state.storage));
        }
        memory.locks = recycle(locks);
    }
}

/// Whether both have the same nodes, constants and outputs, in the same order.
pub(super) fn are_equivalent(first: &Graph, second: &Graph) -> bool {
    let bytes = |graph: &Graph, value| bytes_of(graph.constant(value)?);
    let is_same =
        |value| first.ty(value) == second.ty(value) && bytes(first, value) == bytes(second, value);
    (&first.nodes, &first.outputs) == (&second.nodes, &second.outputs)
        && first.value_count() == second.value_count()
        && first.value_ids().all(is_same)
}
