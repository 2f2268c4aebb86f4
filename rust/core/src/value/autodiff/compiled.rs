//! The tape's part in the backward pass of a compiled function: the trial pass that is traced with
//! the function, and the entry that stands for a whole call.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::tape::{Edge, Entry, Kind, Operation};
use super::walk::{AtTarget, blocked, reachable, walk};
use super::{Differentiable, Gradients, Options, Root, differentiate};
use crate::base::{DType, Error, Result, Scalar, ensure, lock};
use crate::ir::Map;
use crate::value::{Value, recorder};

/// The gradient rule of one call of a compiled function. Its outputs are the roots of the trial.
pub(crate) trait CompiledCall: Differentiable + Send + Sync {
    fn reach(&self) -> &Reach;

    /// Whether any saved value has been freed or written.
    fn is_spoilt(&self) -> bool;
}

/// Some of the roots of a trial, one bit each.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct RootSet(SmallVec<[u64; 1]>);

impl RootSet {
    pub fn insert(&mut self, root: usize) {
        self.0.resize(self.0.len().max(root / 64 + 1), 0);
        self.0[root / 64] |= 1 << (root % 64);
    }

    pub fn contains(&self, root: usize) -> bool {
        self.0.get(root / 64).is_some_and(|word| word >> (root % 64) & 1 == 1)
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }
}

impl FromIterator<usize> for RootSet {
    fn from_iter<I: IntoIterator<Item = usize>>(roots: I) -> Self {
        let mut set = Self::default();
        roots.into_iter().for_each(|root| set.insert(root));
        set
    }
}

/// What the tape of a trace says of its roots.
#[derive(PartialEq)]
pub(crate) struct Reach {
    /// For each root, the other roots that were computed from it, and itself if it has hooks.
    pub dependents: Vec<RootSet>,
    /// For each root, those that need a saved value which a pass from it frees.
    pub sharers: Vec<RootSet>,
}

/// The gradient of a target of a trial, and the roots that lead to it.
pub(crate) type Reached = Option<(Value, RootSet)>;

thread_local! {
    static IN_TRIAL: Cell<bool> = const { Cell::new(false) };
}

/// Refuses an effect of a hook or a custom rule in a trial, which the forward plan would then have.
pub(crate) fn check_not_in_trial(what: &str) -> Result<()> {
    ensure!(
        !IN_TRIAL.get(),
        Trace,
        "the backward pass of a compiled function {what}, which its plan cannot do; compile the loss \
         and backward() too, or do that outside the function"
    );
    Ok(())
}

/// Runs a hook or a custom rule. In a trial, a result that ignores the gradients that it is `given` is
/// made to depend on them all the same, so that it is left out of a pass in which they are absent.
pub(super) fn run_users_rule(
    given: &[Option<Value>],
    rule: impl FnOnce() -> Result<Gradients>,
) -> Result<Gradients> {
    if !IN_TRIAL.get() || !recorder::is_tracing() {
        return rule();
    }
    let first = recorder::inspect(|graph| graph.nodes.len())?;
    let mut results = rule()?;
    let ids = given.iter().flatten().map(recorder::id_of_whole);
    let mut dependent = ids.collect::<Result<FxHashSet<_>>>()?;
    recorder::inspect(|graph| {
        for node in &graph.nodes[first..] {
            if node.inputs.iter().any(|input| dependent.contains(input)) {
                dependent.extend(&node.outputs);
            }
        }
    })?;
    for result in results.iter_mut().flatten() {
        if !dependent.contains(&recorder::id_of_whole(result)?) {
            let mut either = Value::number(Scalar::Bool(true))?;
            for grad in given.iter().flatten() {
                let truth = grad.sum()?.converted(DType::Bool, result.device)?;
                either = Map::Or.of(&[&either, &truth])?;
            }
            *result = either.select(result, result)?;
        }
    }
    Ok(results)
}

/// Traces the backward pass from distinct `roots` as far as `targets`, and leaves the tape as it is.
pub(crate) fn trial(roots: &[Root], targets: &[Edge]) -> Result<(Vec<Reached>, Reach)> {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_TRIAL.set(self.0);
        }
    }
    let _restore = Restore(IN_TRIAL.replace(true));
    let ends: FxHashSet<u64> = targets.iter().map(Edge::entry_id).collect();
    let (entries, is_target) = (reachable(roots), |entry: &Entry| ends.contains(&entry.sequence));
    let options = Options { retain_graph: true, create_graph: false };
    let mut found =
        differentiate(options, || walk(roots, &entries, is_target, AtTarget::Stop, options))?;
    let (mut sources, reach) = reach(roots, &entries, &ends);
    let reached = |edge: &Edge| {
        let grad = found.targets.remove(&edge.entry_id())?.pop()??;
        Some((grad, sources.remove(&edge.entry_id())?))
    };
    Ok((targets.iter().map(reached).collect(), reach))
}

/// For each value, whether its history has a saved value that has been freed or written.
pub(crate) fn are_spoilt(values: &[&Value]) -> Vec<bool> {
    let root = |value: &&Value| {
        Some(Root { edge: value.edge.clone()?, seed: value.detach(), levels: Default::default() })
    };
    let roots: Vec<Root> = values.iter().filter_map(root).collect();
    let blocked = blocked(&reachable(&roots), false);
    let is_spoilt = |edge: &Edge| blocked.contains(&edge.entry_id());
    values.iter().map(|value| value.edge.as_ref().is_some_and(is_spoilt)).collect()
}

/// Also returns the roots that lead to each of `ends`.
fn reach(
    roots: &[Root],
    entries: &[&Arc<Entry>],
    ends: &FxHashSet<u64>,
) -> (FxHashMap<u64, RootSet>, Reach) {
    let (mut sources, mut places) = (FxHashMap::<u64, RootSet>::default(), FxHashMap::default());
    for (index, root) in roots.iter().enumerate() {
        sources.entry(root.edge.entry_id()).or_default().insert(index);
        places.insert(root.edge.id(), index);
    }
    let (mut dependents, mut sharing) =
        (vec![RootSet::default(); roots.len()], FxHashSet::default());
    for entry in entries.iter().rev().filter(|entry| !ends.contains(&entry.sequence)) {
        let Some(own) = sources.remove(&entry.sequence) else { continue };
        for edge in entry.inputs.iter().flatten() {
            sources.entry(edge.entry_id()).or_default().add_all(&own);
            if let Some(&root) = places.get(&edge.id()) {
                dependents[root].add_all(&own);
            }
        }
        if let Kind::Op { saved, .. } = &entry.kind
            && let Some(saved) = &*lock(saved)
            && saved.inputs.iter().chain(&saved.outputs).any(Option::is_some)
        {
            sharing.insert(own);
        }
    }
    let mut sharers = vec![RootSet::default(); roots.len()];
    for (root, sharers) in sharers.iter_mut().enumerate() {
        sharing.iter().filter(|set| set.contains(root)).for_each(|set| sharers.add_all(set));
    }
    (sources, Reach { dependents, sharers })
}

fn dependents(entry: &Entry) -> Option<&[RootSet]> {
    let Kind::Op { op: Operation::Compiled(call), .. } = &entry.kind else { return None };
    Some(&call.reach().dependents)
}

/// The tape sees only the part of a result's gradient that comes from outside its function.
fn partial_gradient() -> Error {
    Error::Trace(
        "the gradient of one result of a compiled function is wanted, by grad(), a hook or \
         retain_grad(), but part of it comes from another result, or from a hook, inside the \
         function; compile the parts before and after that tensor separately"
            .into(),
    )
}

/// Fails if an observer of a compiled call's output would see only a part of its gradient.
pub(super) fn check_observers(entry: &Arc<Entry>, grads: &[Option<Value>]) -> Result<()> {
    let Some(dependents) = dependents(entry) else { return Ok(()) };
    let seeded: RootSet = (0..grads.len()).filter(|&output| grads[output].is_some()).collect();
    let is_partial = |(output, dependents): (usize, &RootSet)| {
        let edge = Edge { entry: entry.clone(), output };
        dependents.meets(&seeded) && !edge.observers().is_empty()
    };
    if dependents.iter().enumerate().any(is_partial) { Err(partial_gradient()) } else { Ok(()) }
}

/// As [`check_observers`], for the `targets` of a pass over `entries`.
pub(super) fn check_targets(
    roots: &[Root],
    targets: &[&Edge],
    entries: &[&Arc<Entry>],
) -> Result<()> {
    for target in targets {
        let Some(dependents) = dependents(&target.entry) else { continue };
        let inner = entries.iter().flat_map(|entry| entry.inputs.iter().flatten());
        let is_dependent = |edge: &Edge| {
            edge.entry_id() == target.entry_id() && dependents[target.output].contains(edge.output)
        };
        if roots.iter().map(|root| &root.edge).chain(inner).any(is_dependent) {
            return Err(partial_gradient());
        }
    }
    Ok(())
}
