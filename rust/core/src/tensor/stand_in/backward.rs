//! Gradients across the boundary of a trace: the trial backward pass from its results, and `grad` with
//! respect to a tensor from outside.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use super::guards::may_depend;
use super::session::{Session, Trace, with_session};
use super::{External, Owner, address_of};
use crate::base::{Error, Result, ensure};
use crate::tensor::{History, Tensor, Tracking};
use crate::value::autodiff::{self, Edge, Reach, Root, RootSet};
use crate::value::recorder::{self, untraced};
use crate::value::{Uses, Value};

/// Where a call finds the edge that takes one of its gradients.
#[derive(Clone)]
pub(crate) enum GradientTarget {
    /// The edge that the tensor has as a leaf, which it may become only during the call.
    Leaf(Owner),
    /// The edge that the tensor has before the call.
    Computed(Owner),
    /// A leaf that the function makes and returns, by its place among the results.
    Result(usize),
}

/// The place that a call gives one of its results on the tape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    None,
    Leaf,
    Root { root: usize, retains_grad: bool },
}

/// A backward pass in the graph under trace.
pub(crate) struct TracedBackward {
    /// One for each result. Results that are one tensor have one root.
    pub links: Vec<Link>,
    /// One for each root. They are reserved inputs of the graph.
    pub seeds: Vec<Value>,
    /// Each with the tensor that stood for its target, and the roots that lead to it.
    pub gradients: Vec<(GradientTarget, Tensor, Value, RootSet)>,
    pub reach: Reach,
    /// The addresses of the proxy storages of which a rule has read a saved value.
    pub restored: FxHashSet<usize>,
}

/// What [`prepare_backward`] has done.
pub(crate) struct Trial {
    /// With their values before the pass, whose rules might write into them.
    pub results: Vec<(Tensor, Value)>,
    /// The nodes that it added to the graph.
    nodes: Range<usize>,
    /// Those of them that belong to a pass which failed.
    pub discarded: Range<usize>,
    pub traced: Option<TracedBackward>,
    /// The error of a backward pass from a result that `traced` leaves out.
    pub refusal: Option<Error>,
}

impl Trial {
    /// Leaves every result without a backward pass.
    pub fn refuse(&mut self, cause: Error) {
        (self.discarded, self.traced, self.refusal) = (self.nodes.clone(), None, Some(cause));
    }
}

/// Makes the results of the function under trace differentiable, by tracing the backward pass from them.
/// Call it last in the function, with what that returns. It does nothing while the tape is off, or if the
/// function has called [`backward`](crate::backward) itself.
///
/// If the pass fails, this returns its error. The function may ignore that, and then only a backward
/// pass through its results fails.
pub fn prepare_backward(results: &[Tensor]) -> Result<()> {
    ensure!(recorder::is_tracing(), Trace, "no function is being traced");
    let is_done = with_session(|session| Ok(session.is_forward_only || session.trial.is_some()))?;
    if is_done || !autodiff::is_grad_enabled() {
        return Ok(());
    }
    let results = results.iter().map(|result| Ok((result.clone(), result.read()?)));
    let results = results.collect::<Result<Vec<_>>>()?;
    if !results.iter().any(|(_, value)| value.requires_grad()) {
        return Ok(());
    }
    let node_count = || recorder::inspect(|graph| graph.nodes.len());
    let first = node_count()?;
    let mut outcome = trace_backward(&results, &vec![false; results.len()]);
    let (mut discarded, mut refusal) = (first..first, None);
    // A result that is only there to be looked at must not spoil the others.
    if let Err(cause @ Error::Autograd(_)) = &outcome {
        let spoilt = autodiff::are_spoilt(&results.iter().map(|it| &it.1).collect::<Vec<_>>());
        let is_whole = |((_, value), &is_spoilt): (&(Tensor, Value), &bool)| {
            value.requires_grad() && !is_spoilt
        };
        if spoilt.contains(&true) && results.iter().zip(&spoilt).any(is_whole) {
            (discarded.end, refusal) = (node_count()?, Some(cause.clone()));
            outcome = trace_backward(&results, &spoilt);
        }
    }
    let (traced, outcome) = match outcome {
        Ok(traced) => (Some(traced), Ok(())),
        Err(error) => (None, Err(error)),
    };
    let mut trial = Trial { results, nodes: first..node_count()?, discarded, traced, refusal };
    match &outcome {
        // A plan must not keep alive whatever the caller's error refers to.
        Err(Error::Rule(cause)) => trial.refuse(Error::Trace(format!(
            "tracing the backward pass of a compiled function failed: {cause}"
        ))),
        Err(cause) => trial.refuse(cause.clone()),
        Ok(()) => {}
    }
    with_session(|session| {
        session.trial = Some(trial);
        outcome
    })
}

/// Undoes [`prepare_backward`]: a backward pass through the results fails with this reason.
pub fn refuse_backward(reason: &str) -> Result<()> {
    ensure!(recorder::is_tracing(), Trace, "no function is being traced");
    with_session(|session| {
        if let Some(trial) = &mut session.trial {
            trial.refuse(Error::Trace(reason.into()));
        }
        Ok(())
    })
}

fn trace_backward(results: &[(Tensor, Value)], left_out: &[bool]) -> Result<TracedBackward> {
    let (mut targets, reads) = with_session(|session| Ok((session.targets(), session.reads())))?;
    let (mut roots, mut seeds, mut links) = (Vec::new(), Vec::new(), Vec::new());
    let (mut known, mut hooked) = (FxHashMap::default(), Vec::new());
    for (place, (result, value)) in results.iter().enumerate() {
        links.push(Link::None);
        let Some(edge) = value.edge.as_ref().filter(|_| !left_out[place]) else { continue };
        let is_leaf = result.tracking() == Tracking::Leaf;
        if is_leaf && !targets.iter().any(|(.., target)| target.is(edge)) {
            ensure!(
                edge.observers().is_empty(),
                Trace,
                "a compiled function returns a new leaf with a hook on it, which a backward pass \
                 outside it would not run; register the hook outside the function"
            );
            targets.push((GradientTarget::Result(place), result.clone(), edge.clone()));
            links[place] = Link::Leaf;
            continue;
        }
        let root = *known.entry(edge.id()).or_insert(roots.len());
        if root == roots.len() {
            seeds.push(recorder::reserve_input(value.ty(), value.device)?);
            roots.push(Root::new(value, seeds.last())?);
            hooked.extend(edge.hooks().next().map(|_| root));
        }
        links[place] = Link::Root { root, retains_grad: result.retains_grad()? };
    }
    let edges: Vec<Edge> = targets.iter().map(|(.., edge)| edge.clone()).collect();
    let start = Uses::now();
    let found = autodiff::trial(&roots, &edges);
    let restored = with_session(|session| Ok(session.take_back_reads(start, &reads)))?;
    let (reached, mut reach) = found?;
    // The plan runs a result's own hooks, after any observer outside has seen its gradient.
    hooked.into_iter().for_each(|root| reach.dependents[root].insert(root));
    let gradients =
        targets.into_iter().zip(reached).filter_map(|((target, tensor, _), reached)| {
            reached.map(|(gradient, roots)| (target, tensor, gradient, roots))
        });
    Ok(TracedBackward { links, seeds, gradients: gradients.collect(), reach, restored })
}

impl External {
    /// The stand-in's edges that stand for real ones.
    fn targets(&self) -> impl Iterator<Item = (GradientTarget, Edge)> + use<> {
        let computed =
            self.history.last_edge().filter(|_| !matches!(self.history, History::Leaf(_)));
        let computed =
            computed.map(|edge| (GradientTarget::Computed(self.owner.clone()), edge.clone()));
        let leaf = self.stand_in.state().accumulator.clone();
        computed
            .into_iter()
            .chain(leaf.map(|edge| (GradientTarget::Leaf(self.owner.clone()), edge)))
    }
}

impl Session {
    fn targets(&self) -> Vec<(GradientTarget, Tensor, Edge)> {
        let mut seen = FxHashSet::default();
        let all = self.externals.iter().flat_map(|external| {
            external.targets().map(|(target, edge)| (target, external.stand_in.clone(), edge))
        });
        all.filter(|(.., edge)| seen.insert(edge.entry_id())).collect()
    }

    /// When each proxy storage was last read, by its address.
    fn reads(&self) -> FxHashMap<usize, u64> {
        let storages = self.externals.iter().map(|it| it.stand_in.state().storage.clone());
        storages.map(|it| (address_of(&it), it.uses.last_read.load(Relaxed))).collect()
    }

    /// Returns the storages that have been read since `start`, and gives them their `earlier` times,
    /// because the forward plan does not make those reads.
    fn take_back_reads(&self, start: u64, earlier: &FxHashMap<usize, u64>) -> FxHashSet<usize> {
        let mut read = FxHashSet::default();
        for storage in self.externals.iter().map(|it| it.stand_in.state().storage.clone()) {
            if storage.uses.last_read.load(Relaxed) > start {
                let address = address_of(&storage);
                storage.uses.last_read.store(earlier.get(&address).copied().unwrap_or(0), Relaxed);
                read.insert(address);
            }
        }
        read
    }

    /// The tensor from outside for one of whose edges this entry stands.
    fn external_at(&self, entry: u64) -> Option<&External> {
        self.externals.iter().find(|it| it.targets().any(|(_, edge)| edge.entry_id() == entry))
    }
}

/// Notes that a backward pass is about to gather gradients, which makes a traced function a whole step.
pub(crate) fn note_backward() -> Result<()> {
    if !recorder::is_tracing() {
        return Ok(());
    }
    autodiff::check_not_in_trial("calls backward()")?;
    Trace::forgo_backward()
}

/// Whether the real history behind a barrier leads to none of `edges`. Each call of the plan looks again.
pub(crate) fn are_apart(barrier: u64, edges: &[&Edge]) -> Result<bool> {
    with_session(|session| {
        let Some(hidden) = session.external_at(barrier) else { return Ok(false) };
        // No history from outside leads to a leaf that the function has made.
        let targets: Vec<&External> =
            edges.iter().filter_map(|edge| session.external_at(edge.entry_id())).collect();
        let others = targets.iter().filter_map(|target| target.real.clone());
        if untraced(|| hidden.real.as_ref().is_none_or(|real| may_depend(real, others))) {
            return Ok(false);
        }
        let guard = (hidden.owner.clone(), targets.iter().map(|it| it.owner.clone()).collect());
        session.guards.apart.push(guard);
        Ok(true)
    })
}
