//! The backward pass through a compiled function: what each call saves, and the plans that read that.
//!
//! A call is one entry on the tape. The first pass that seeds certain of its results, and needs certain
//! of its gradients, compiles a plan for just those.

use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::boundary::{Boundary, Saving};
use super::executable::are_equivalent;
use super::{Interface, Outside, Results};
use crate::backend::gpu;
use crate::base::{Device, Error, Result, Type, ensure, lock};
use crate::compiler::split::{self, Pruned, Saved};
use crate::compiler::{self, CompileOptions};
use crate::ir::{Graph, flagged};
use crate::memory::Buffer;
use crate::plan::Code;
use crate::tensor::History;
use crate::tensor::stand_in::{
    Argument, GradientTarget, Link, Owner, Source, address_of, as_input,
};
use crate::value::autodiff::{self, Backward, CompiledCall, Edge, Reach, RootSet};
use crate::value::{Counter, Data, Differentiable, Gradients, Stamp, Storage, Value};

type Flags = SmallVec<[bool; 16]>;

/// The most plans that one backward half keeps. The oldest makes way.
const MOST_PLANS: usize = 32;

/// Where a call finds a value to save.
enum Origin {
    /// With its version counters, unless a later write is to go unnoticed.
    Captured(Arc<Storage>, Vec<Counter>),
    Passed {
        owner: Owner,
        is_guarded: bool,
    },
    Output {
        output: usize,
        is_result: bool,
    },
}

/// The backward half of a compiled function.
pub(super) struct BackwardHalf {
    links: Vec<Link>,
    targets: Vec<GradientTarget>,
    types: SmallVec<[Type; 2]>,
    origins: Vec<Origin>,
    plans: Arc<Plans>,
}

/// What the calls on the tape share. It holds no tensor, since a tensor may hold the tape.
struct Plans {
    /// Its inputs are the seeds and then the saved values, and its outputs the targets' gradients.
    graph: Graph,
    reach: Reach,
    /// For each target, the roots that lead to it.
    sources: Vec<RootSet>,
    devices: SmallVec<[Option<Device>; 8]>,
    options: CompileOptions,
    known: Mutex<Vec<Arc<BackwardPlan>>>,
    gpu: Mutex<gpu::Memory>,
}

struct BackwardPlan {
    seeded: Flags,
    needed: Flags,
    pruned: Pruned,
    /// With the graph after the passes.
    code: OnceLock<(Graph, Code)>,
}

struct SavedValue {
    value: Value,
    /// Those of the other version counters of its storage.
    stamps: Vec<Stamp>,
}

impl SavedValue {
    fn stamps(&self) -> impl Iterator<Item = &Stamp> {
        self.value.stamp.iter().chain(&self.stamps)
    }
}

/// What a call has noted of its inputs, before its plan changes them.
pub(super) struct Started {
    edges: SmallVec<[Option<Edge>; 8]>,
    saved: Vec<Option<SavedValue>>,
}

impl BackwardHalf {
    /// `saved` says where `forward` has each input of `graph` after the seeds.
    pub fn new(
        mut graph: Graph,
        saved: &[Saved],
        boundary: Boundary,
        (forward, interface): (&Code, &Interface),
        options: CompileOptions,
    ) -> Self {
        let layout_of = |output: usize| forward.outputs()[output].layout.clone();
        let (seeds, inputs) = graph.inputs.split_at_mut(boundary.root_count());
        // A gradient usually lies as its tensor does.
        for (link, &(output, _)) in boundary.links.iter().zip(&interface.results) {
            if let &Link::Root { root, .. } = link {
                seeds[root].layout = layout_of(output);
            }
        }
        let mut origins = Vec::new();
        for (&saved, input) in saved.iter().zip(inputs) {
            origins.push(match saved {
                Saved::Output(output) => {
                    input.layout = layout_of(output);
                    let is_result = interface.results.iter().any(|result| result.0 == output);
                    Origin::Output { output, is_result }
                }
                Saved::Input(input) => {
                    let counters = match &boundary.savings[input] {
                        Saving::Guarded(counters) => Some(counters.clone()),
                        Saving::Copy | Saving::Snapshot => None,
                    };
                    match &interface.guards.sources[input] {
                        Source::Passed(owner) => {
                            Origin::Passed { owner: owner.clone(), is_guarded: counters.is_some() }
                        }
                        Source::Captured => {
                            let state = interface.captured.iter().find(|it| it.input == input);
                            let storage = state.expect("it is captured").storage.clone();
                            Origin::Captured(storage, counters.unwrap_or_default())
                        }
                    }
                }
            });
        }
        let Boundary { links, targets, types, devices, reach, .. } = boundary;
        let ((targets, sources), (known, gpu)) = (targets.into_iter().unzip(), Default::default());
        let plans = Arc::new(Plans { graph, reach, sources, devices, options, known, gpu });
        Self { links, targets, types, origins, plans }
    }

    pub fn is_equivalent(&self, other: &Self) -> bool {
        are_equivalent(&self.plans.graph, &other.plans.graph) && self.links == other.links
    }

    pub fn leads_to(&self, tensor: Outside<'_>) -> bool {
        self.targets.iter().any(|it| matches!(it, GradientTarget::Leaf(owner) if tensor.is(owner)))
    }

    /// Whether a pass reads the tensor's own memory, and not a copy.
    pub fn saves(&self, tensor: Outside<'_>) -> bool {
        self.origins.iter().any(|origin| match (origin, tensor) {
            (Origin::Captured(storage, counters), Outside::Captured(tensor)) => {
                !counters.is_empty() && address_of(storage) == tensor.storage_id()
            }
            (Origin::Passed { owner, is_guarded }, _) => *is_guarded && tensor.is(owner),
            _ => false,
        })
    }

    pub fn saves_grad_of(&self, tensor: Outside<'_>) -> bool {
        let is_it = |origin: &Origin| matches!(origin, Origin::Passed { owner, .. } if tensor.has_as_grad(owner));
        self.origins.iter().any(is_it)
    }

    pub fn feeding_results(&self) -> Vec<[usize; 2]> {
        let root = |(place, link): (usize, &Link)| match *link {
            Link::Root { root, .. } => Some((place, root)),
            _ => None,
        };
        let roots: Vec<_> = self.links.iter().enumerate().filter_map(root).collect();
        let pairs = roots.iter().flat_map(|first| roots.iter().map(move |second| (first, second)));
        let dependents = &self.plans.reach.dependents;
        let feeding = pairs.filter(|(a, b)| a.1 != b.1 && dependents[a.1].contains(b.1));
        feeding.map(|(a, b)| [a.0, b.0]).collect()
    }

    /// The bytes of its graph, and of the plans so far.
    pub fn bytes(&self) -> usize {
        let of_code = |(graph, code): &(Graph, Code)| graph.bytes() + code.stats().code_bytes;
        let of_plan = |plan: &Arc<BackwardPlan>| {
            plan.pruned.graph.bytes() + plan.code.get().map_or(0, of_code)
        };
        self.plans.graph.bytes() + lock(&self.plans.known).iter().map(of_plan).sum::<usize>()
    }

    /// The plans so far, as text.
    pub fn explain(&self) -> String {
        let plans = lock(&self.plans.known);
        let compiled = plans.iter().filter_map(|plan| plan.code.get());
        compiled.map(|(graph, code)| format!("backward {}", code.explain(graph))).collect()
    }

    /// Notes the edges and saves the inputs of a call.
    pub fn start(&self, arguments: &[Argument<'_>]) -> Result<Started> {
        let edge = |target: &GradientTarget| match target {
            GradientTarget::Leaf(owner) => Ok(owner.tensor(arguments).map(|it| it.accumulator())),
            GradientTarget::Computed(owner) => {
                owner.tensor(arguments).map_or(Ok(None), |it| it.edge())
            }
            GradientTarget::Result(_) => Ok(None),
        };
        let edges = self.targets.iter().map(edge).collect::<Result<_>>()?;
        let (mut saved, graph) = (Vec::with_capacity(self.origins.len()), &self.plans.graph);
        for (origin, input) in self.origins.iter().zip(&graph.inputs[self.plans.root_count()..]) {
            let mut stamps = Vec::new();
            let value = match origin {
                Origin::Output { .. } => None,
                Origin::Captured(storage, counters) => {
                    let mut all = counters.iter().map(|it| Stamp::of(storage.clone(), it.clone()));
                    let value = Value { stamp: all.next(), ..storage.load() };
                    stamps.extend(all);
                    Some(if counters.is_empty() { value.unguarded() } else { value })
                }
                Origin::Passed { owner, is_guarded } => Some(match owner.tensor(arguments) {
                    Some(tensor) if *is_guarded => tensor.read_detached()?.saved(),
                    Some(tensor) => Value { stamp: None, ..tensor.read_detached()?.unguarded() },
                    None => owner.array(arguments, graph.ty(input.value), input)?.into(),
                }),
            };
            saved.push(value.map(|value| SavedValue { value, stamps }));
        }
        Ok(Started { edges, saved })
    }

    /// Takes the saved values that the plan has computed.
    pub fn save(&self, call: &mut Started, forward: &Code, spares: &mut [Option<Arc<Buffer>>]) {
        for (origin, slot) in self.origins.iter().zip(&mut call.saved) {
            if let &Origin::Output { output, is_result } = origin {
                let buffer = if is_result { spares[output].clone() } else { spares[output].take() };
                let array = forward.outputs()[output].array(buffer.expect("it was bound"));
                *slot = Some(SavedValue { value: array.into(), stamps: Vec::new() });
            }
        }
    }

    /// Puts the call on the tape, with its results as the outputs of its entry.
    pub fn link(&self, mut call: Started, results: &Results) -> Result<()> {
        let Self { links, targets, types, plans, .. } = self;
        for (target, edge) in targets.iter().zip(&mut call.edges) {
            if let &GradientTarget::Result(place) = target {
                *edge = Some(results[place].accumulator());
            }
        }
        let state = Mutex::new(CallState { saved: call.saved, freed: RootSet::default() });
        let rule = Box::new(Call { plans: plans.clone(), state });
        let first = Edge::compiled(rule, call.edges, types.clone(), plans.devices.clone());
        for (link, result) in links.iter().zip(results) {
            match *link {
                Link::None => {}
                Link::Leaf => result.make_leaf(),
                Link::Root { root, retains_grad } => {
                    result.set_history(History::Computed(first.sibling(root)));
                    if retains_grad {
                        result.retain_grad()?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Plans {
    fn root_count(&self) -> usize {
        self.reach.sharers.len()
    }

    /// The plan that goes from the `seeded` roots to the `needed` targets. It may have no code yet.
    fn get(&self, seeded: &[bool], needed: &[bool]) -> Result<Arc<BackwardPlan>> {
        let mut plans = lock(&self.known);
        if let Some(plan) = plans.iter().find(|it| *it.seeded == *seeded && *it.needed == *needed) {
            return Ok(plan.clone());
        }
        let roots: RootSet = (0..seeded.len()).filter(|&root| seeded[root]).collect();
        let targets = self.sources.iter().zip(needed);
        let wanted: Vec<bool> =
            targets.map(|(sources, &is_needed)| is_needed && sources.meets(&roots)).collect();
        let pruned = split::prune(&self.graph, seeded, &wanted)?;
        let (seeded, needed, code) = (seeded.into(), needed.into(), OnceLock::new());
        if plans.len() == MOST_PLANS {
            plans.remove(0);
        }
        plans.push(Arc::new(BackwardPlan { seeded, needed, pruned, code }));
        Ok(plans[plans.len() - 1].clone())
    }
}

impl BackwardPlan {
    fn code(&self, options: CompileOptions) -> Result<&Code> {
        if let Some((_, code)) = self.code.get() {
            return Ok(code);
        }
        let (graph, code, _) = compiler::compile(self.pruned.graph.clone(), options)?;
        Ok(&self.code.get_or_init(|| (graph, code)).1)
    }
}

/// One call on the tape.
struct Call {
    plans: Arc<Plans>,
    state: Mutex<CallState>,
}

struct CallState {
    saved: Vec<Option<SavedValue>>,
    /// The roots from which eager mode could start no further pass.
    freed: RootSet,
}

impl CallState {
    /// Frees what a pass from the `seeded` roots has used up, and keeps what the other roots need.
    fn free(&mut self, plans: &Plans, seeded: &[bool]) -> Result<()> {
        let sharers = flagged(&plans.reach.sharers, seeded);
        sharers.for_each(|sharers| self.freed.add_all(sharers));
        let left: Flags = (0..seeded.len()).map(|root| !self.freed.contains(root)).collect();
        if !left.contains(&true) {
            self.saved.clear();
            return Ok(());
        }
        let plan = plans.get(&left, &vec![true; plans.sources.len()])?;
        for (place, slot) in self.saved.iter_mut().enumerate() {
            slot.take_if(|_| plan.pruned.inputs.binary_search(&(seeded.len() + place)).is_err());
        }
        Ok(())
    }
}

impl CompiledCall for Call {
    fn reach(&self) -> &Reach {
        &self.plans.reach
    }

    fn is_spoilt(&self) -> bool {
        let state = lock(&self.state);
        let mut stamps = state.saved.iter().flatten().flat_map(SavedValue::stamps);
        state.freed != RootSet::default() || !stamps.all(Stamp::is_usable)
    }
}

impl Differentiable for Call {
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        ensure!(
            !autodiff::is_grad_enabled(),
            Trace,
            "a compiled function has no second derivative, so create_graph=True cannot pass through \
             it; take the gradient inside the function, or call the function uncompiled"
        );
        let (plans, roots) = (&*self.plans, self.plans.root_count());
        let seeded: Flags = (0..roots).map(|root| cx.grad_of(root).is_some()).collect();
        let plan = plans.get(&seeded, cx.needed())?;
        let Pruned { graph, inputs: places, outputs } = &plan.pruned;
        let mut inputs = Vec::with_capacity(places.len());
        let state = lock(&self.state);
        if (0..roots).any(|root| seeded[root] && state.freed.contains(root)) {
            return Err(cx.freed());
        }
        for (&place, input) in places.iter().zip(&graph.inputs) {
            let array = match place.checked_sub(roots) {
                None => {
                    cx.grad_of(place).expect("it is seeded").array()?.to_device(input.device)?
                }
                Some(slot) => {
                    let saved = state.saved.get(slot).and_then(Option::as_ref);
                    let saved = saved.ok_or_else(|| cx.freed())?;
                    saved
                        .stamps()
                        .try_for_each(|stamp| cx.check_saved(&saved.value, Some(stamp)))?;
                    saved.value.reread()?.array()?.clone()
                }
            };
            let ty = graph.ty(input.value);
            inputs.push(as_input(&array, ty, input)?.ok_or_else(|| {
                Error::Autograd(format!(
                    "a {ty} tensor of a compiled function changed its type after the forward pass; \
                     run that again"
                ))
            })?);
        }
        drop(state);
        let arrays = plan.code(plans.options)?.run_on(inputs, &plans.gpu)?;
        let mut gradients = Gradients::from_elem(None, plans.sources.len());
        for (&target, array) in outputs.iter().zip(arrays) {
            gradients[target] = Some(Value::on(Data::Concrete(array), plans.devices[target]));
        }
        if !cx.retain_graph {
            lock(&self.state).free(plans, &seeded)?;
        }
        Ok(gradients)
    }
}
