//! Ends a trace that has a trial backward pass: what ties that pass to the tape outside the function.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Interface;
use super::effects::Outputs;
use crate::base::{Device, Result, Type};
use crate::compiler::split;
use crate::ir::{Graph, Node, flagged};
use crate::tensor::stand_in::{
    GradientTarget, Link, Owner, Session, Source, Trace, TracedBackward, Trial, address_of,
};
use crate::value::autodiff::{Reach, RootSet};
use crate::value::{Counter, Storage, recorder};

/// How a call saves an input of its plan, if the backward pass reads that.
#[derive(Clone)]
pub(super) enum Saving {
    /// The function overwrites it, so the plan makes a copy.
    Copy,
    /// As it is at the call, because eager mode would not have saved the tensor itself.
    Snapshot,
    /// A later write makes backward fail. A captured storage has these version counters.
    Guarded(Vec<Counter>),
}

/// The graph's last inputs are the seeds of the roots, and its last outputs the targets' gradients.
pub(super) struct Boundary {
    /// One for each result, as far as the trial knew them.
    pub links: Vec<Link>,
    /// Each with the roots that lead to it.
    pub targets: Vec<(GradientTarget, RootSet)>,
    pub types: SmallVec<[Type; 2]>,
    pub devices: SmallVec<[Option<Device>; 8]>,
    pub reach: Reach,
    /// One for each input before the seeds.
    pub savings: Vec<Saving>,
}

impl Boundary {
    pub fn root_count(&self) -> usize {
        self.reach.sharers.len()
    }

    /// The storages of the captured leaves that get gradients, and so will be written between calls.
    pub fn trained(&self) -> FxHashSet<usize> {
        let storage = |target: &GradientTarget| match target {
            GradientTarget::Leaf(Owner::Captured(tensor)) => Some(tensor.storage_id()),
            _ => None,
        };
        self.targets.iter().filter_map(|it| storage(&it.0)).collect()
    }
}

/// Returns the graph of the function and of its backward pass, or of the function alone if that failed.
pub(super) fn end(
    trace: Trace,
    trial: Trial,
    session: &Session,
    outputs: Outputs,
    interface: &mut Interface,
) -> Result<Graph> {
    interface.refusal = trial.refusal.map(Arc::new);
    let graph = match trial.traced {
        Some(traced) => joint(trace, traced, session, outputs, interface)?,
        None => outputs.end(trace),
    };
    let is_check = |place: usize, node: &Node| {
        node.op.description().can_fail() && !trial.discarded.contains(&place)
    };
    let values = graph.outputs.iter().map(|output| output.value);
    let needed = graph.needed_nodes(values.clone(), is_check, |_| false);
    let operands = flagged(&graph.nodes, &needed).flat_map(|node| node.inputs.iter().copied());
    if operands.chain(values).any(|value| graph.is_reserved(value)) {
        return Err(recorder::escaped());
    }
    split::part(&graph, &graph.inputs, &needed, &graph.outputs)
}

fn joint(
    trace: Trace,
    traced: TracedBackward,
    session: &Session,
    mut outputs: Outputs,
    interface: &mut Interface,
) -> Result<Graph> {
    let savings = savings(session, &interface.guards.sources, &traced);
    let (mut targets, mut types, mut devices) = (Vec::new(), SmallVec::new(), SmallVec::new());
    for (target, tensor, gradient, roots) in traced.gradients {
        outputs.add(&gradient, Some(tensor.memory_layout()), None)?;
        targets.push((target, roots));
        types.push(gradient.ty());
        devices.push(gradient.device);
    }
    let seeds = traced.seeds.iter().map(recorder::id_of).collect::<Result<Vec<_>>>()?;
    let mut graph = outputs.end(trace);
    for (id, seed) in seeds.into_iter().zip(&traced.seeds) {
        graph.adopt_input(id, seed.device.unwrap_or_default());
    }
    let TracedBackward { links, reach, .. } = traced;
    interface.boundary = Some(Boundary { links, targets, types, devices, reach, savings });
    Ok(graph)
}

fn savings(session: &Session, sources: &[Source], traced: &TracedBackward) -> Vec<Saving> {
    // A composite reads its inputs without the tape's check, so every weight counts as read.
    let leaves = traced.gradients.iter().filter(|it| matches!(it.0, GradientTarget::Leaf(_)));
    let leaves: FxHashSet<usize> = leaves.map(|it| it.1.storage_id()).collect();
    let saving = |proxy: &Arc<Storage>, counters: Vec<Counter>| match address_of(proxy) {
        _ if proxy.writes() > 0 => Saving::Copy,
        it if traced.restored.contains(&it) || leaves.contains(&it) => Saving::Guarded(counters),
        _ => Saving::Snapshot,
    };
    let mut savings = vec![Saving::Snapshot; sources.len()];
    for storage in session.storages.values() {
        let counters = storage.counters.iter().map(|[real, _]| real.clone()).collect();
        savings[storage.input] = saving(&storage.proxy, counters);
    }
    // What is passed has its input in the order of its stand-in.
    let inputs = (0..sources.len()).filter(|&input| matches!(sources[input], Source::Passed(_)));
    let passed = session.externals.iter().filter(|it| !matches!(it.owner, Owner::Captured(_)));
    for (input, external) in inputs.zip(passed) {
        let proxy = external.stand_in.state().storage.clone();
        savings[input] = saving(&proxy, Vec::new());
    }
    savings
}
