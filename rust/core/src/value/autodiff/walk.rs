//! The reverse walk. Gradient rules are ops, so it runs eagerly or lands in the graph under trace.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::sum::Sum;
use super::tape::{Edge, Entry, Holder, Kind, Operation, Saved};
use super::{Differentiable, Options, Root, compiled};
use crate::base::{Error, Result, Type, View, ensure, lock};
use crate::ir::Op;
use crate::value::{Gradients, Stamp, Value, mapped};

/// What a gradient rule can see of its op's forward run.
pub(crate) struct Backward<'a> {
    op: &'a Operation,
    entry: &'a Arc<Entry>,
    input_types: &'a [Type],
    saved: &'a Saved,
    grads: &'a [Option<Value>],
    needed: &'a [bool],
    pub retain_graph: bool,
}

impl Backward<'_> {
    /// The op's name, for errors.
    pub fn name(&self) -> &'static str {
        self.op.name()
    }

    /// The gradient of an output, unless nothing used that output.
    pub fn grad_of(&self, output: usize) -> Option<&Value> {
        self.grads.get(output)?.as_ref()
    }

    /// The gradient of the only output.
    pub fn grad(&self) -> &Value {
        self.grad_of(0).expect("a rule runs only when a gradient has reached it")
    }

    /// Whether the first two inputs are one value, so that the first may take the gradient of both.
    pub fn has_same_inputs(&self) -> bool {
        matches!(&self.entry.inputs[..], [Some(a), Some(b)] if a.is(b) && !a.is_barrier())
    }

    /// For each input, whether its gradient is needed.
    pub fn needed(&self) -> &[bool] {
        self.needed
    }

    pub fn input_types(&self) -> &[Type] {
        self.input_types
    }

    pub fn input_type(&self, index: usize) -> &Type {
        &self.input_types[index]
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.restore(&self.saved.inputs[index], self.entry.inputs[index].clone())
    }

    pub fn output(&self, output: usize) -> Result<Value> {
        self.restore(&self.saved.outputs[output], Some(Edge { entry: self.entry.clone(), output }))
    }

    /// Whether no saved input has been written since, and this pass is not itself to be differentiated.
    pub fn is_plain(&self) -> bool {
        let mut stamps =
            self.saved.inputs.iter().flatten().filter_map(|input| input.stamp.as_ref());
        !super::is_grad_enabled() && stamps.all(Stamp::is_untouched)
    }

    /// The inputs of an op that saves all of them unguarded, just as it was given them.
    pub fn inputs_as_saved(&self) -> Vec<Value> {
        let given = |(input, edge): (&Value, &Option<Edge>)| Value {
            edge: edge.clone(),
            stamp: input.stamp.as_ref().map(Stamp::guarded),
            ..input.clone()
        };
        self.saved.inputs.iter().flatten().zip(&self.entry.inputs).map(given).collect()
    }

    /// The outputs of an op that saves all of them unguarded, just as it gave them, and off the tape.
    pub fn outputs_as_saved(&self) -> Vec<Value> {
        self.saved
            .outputs
            .iter()
            .flatten()
            .map(|output| Value { stamp: None, ..output.clone() })
            .collect()
    }

    /// Fails if a write has spoilt a saved value, as its `stamp` tells.
    pub fn check_saved(&self, value: &Value, stamp: Option<&Stamp>) -> Result<()> {
        ensure!(
            stamp.is_none_or(Stamp::is_usable),
            Autograd,
            "backward: a {} tensor that {} saved has been modified by an in-place operation; \
             change it after backward(), or change a clone()",
            value.ty(),
            self.name()
        );
        Ok(())
    }

    /// The error for saved values that are gone.
    pub fn freed(&self) -> Error {
        freed(self.op)
    }

    fn restore(&self, saved: &Option<Value>, edge: Option<Edge>) -> Result<Value> {
        let value = saved.as_ref().expect("a rule reads only what its `saves` names");
        self.check_saved(value, value.stamp.as_ref())?;
        Ok(Value { edge: edge.filter(|_| value.dtype().is_float()), ..value.reread()? })
    }

    /// Runs `rule` for each input whose gradient is needed. It may give a gradient in any shape
    /// that the input was broadcast to.
    pub fn each(&self, mut rule: impl FnMut(usize) -> Result<Value>) -> Result<Gradients> {
        let indexed = self.needed.iter().enumerate();
        indexed.map(|(index, &needed)| needed.then(|| rule(index)).transpose()).collect()
    }
}

fn freed(op: &Operation) -> Error {
    Error::Autograd(format!(
        "backward: the values that {} saved were freed by an earlier backward pass; pass \
         retain_graph=True to that one, or run the forward pass again",
        op.name()
    ))
}

/// Every entry that the roots lead to, oldest first. The zeros of an overwritten value are not worth
/// an error, so its history is left out if a pass could not get through it.
pub(super) fn reachable(roots: &[Root]) -> Vec<&Arc<Entry>> {
    let entries = search(roots, &FxHashSet::default());
    if !entries.iter().any(|entry| matches!((&entry.kind, &entry.inputs[..]), (Kind::Copy, [_, _])))
    {
        return entries;
    }
    search(roots, &blocked(&entries, true))
}

/// Those of `entries` behind which lies a saved value that has been freed or written, or, if
/// `at_barriers`, a barrier.
pub(super) fn blocked(entries: &[&Arc<Entry>], at_barriers: bool) -> FxHashSet<u64> {
    let mut blocked = FxHashSet::default();
    for entry in entries {
        let is_stale = |value: &Value| !value.stamp.as_ref().is_none_or(Stamp::is_usable);
        let (needed, is_blocked) = match &entry.kind {
            Kind::Op { op: Operation::Compiled(call), .. } => (&entry.inputs[..], call.is_spoilt()),
            Kind::Op { saved, .. } => {
                let has_stale = |saved: &Saved| {
                    saved.inputs.iter().chain(&saved.outputs).flatten().any(is_stale)
                };
                (&entry.inputs[..], lock(saved).as_deref().is_none_or(has_stale))
            }
            Kind::Copy | Kind::OutsideView => (&entry.inputs[..1], false),
            kind => (&[][..], at_barriers && matches!(kind, Kind::Barrier(_))),
        };
        if is_blocked || needed.iter().flatten().any(|edge| blocked.contains(&edge.entry.sequence))
        {
            blocked.insert(entry.sequence);
        }
    }
    blocked
}

/// As [`reachable`], given the entries that an overwrite is not to lead to.
fn search<'a>(roots: &'a [Root], blocked: &FxHashSet<u64>) -> Vec<&'a Arc<Entry>> {
    let mut seen = FxHashSet::default();
    let mut entries = Vec::new();
    let mut pending: Vec<&Arc<Entry>> = roots.iter().map(|root| &root.edge.entry).collect();
    while let Some(entry) = pending.pop() {
        if seen.insert(entry.sequence) {
            entries.push(entry);
            let inputs = match (&entry.kind, &entry.inputs[..]) {
                (Kind::Copy, [_, Some(old)]) if blocked.contains(&old.entry.sequence) => {
                    &entry.inputs[..1]
                }
                (_, inputs) => inputs,
            };
            pending.extend(inputs.iter().flatten().map(|edge| &edge.entry));
        }
    }
    entries.sort_unstable_by_key(|entry| entry.sequence);
    entries
}

/// What a walk has computed.
#[derive(Default)]
pub(crate) struct Found {
    /// The gradients of each target's outputs, by the entry's sequence number.
    pub(super) targets: FxHashMap<u64, SmallVec<[Option<Value>; 1]>>,
    /// The gradients that tensors retain.
    pub retained: Vec<(Arc<dyn Holder>, Value)>,
}

/// The gradients of the outputs of each entry that the walk has not yet reached.
#[derive(Default)]
struct Pending(FxHashMap<u64, SmallVec<[Sum; 1]>>);

impl Pending {
    fn of(&mut self, edge: &Edge) -> &mut Sum {
        let sums = self.0.entry(edge.entry.sequence).or_default();
        sums.resize_with(sums.len().max(edge.output + 1), Sum::default);
        &mut sums[edge.output]
    }
}

/// What a walk does with the gradient of a target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AtTarget {
    GoOn,
    /// It neither runs the hooks nor goes on to other targets, since another walk will.
    Stop,
}

/// Runs the rules that lie between the roots and the targets, and returns the targets' gradients.
pub(super) fn walk(
    roots: &[Root],
    entries: &[&Arc<Entry>],
    is_target: impl Fn(&Entry) -> bool,
    at_target: AtTarget,
    options: Options,
) -> Result<Found> {
    let mut wanted = FxHashSet::default();
    let leads_on = |wanted: &FxHashSet<u64>, edge: &Option<Edge>| {
        edge.as_ref().is_some_and(|edge| wanted.contains(&edge.entry.sequence))
    };
    for entry in entries {
        if is_target(entry) || entry.inputs.iter().any(|edge| leads_on(&wanted, edge)) {
            wanted.insert(entry.sequence);
        }
    }
    let (mut pending, mut found) = (Pending::default(), Found::default());
    for root in roots {
        pending.of(&root.edge).add(root.seed.clone())?;
    }
    for &entry in entries.iter().rev() {
        let Some(sums) = pending.0.remove(&entry.sequence) else { continue };
        let mut grads: SmallVec<[_; 1]> =
            sums.into_iter().map(Sum::total).collect::<Result<_>>()?;
        if at_target == AtTarget::Stop && is_target(entry) {
            found.targets.insert(entry.sequence, grads);
            continue;
        }
        let needed: SmallVec<[bool; 8]> =
            entry.inputs.iter().map(|edge| leads_on(&wanted, edge)).collect();
        // As in PyTorch, a target's gradient goes through its hooks only if the pass ends there.
        let goes_on = needed.contains(&true);
        if is_target(entry) && goes_on {
            found.targets.insert(entry.sequence, grads.clone());
        }
        if entry.observers.get().is_some() && wanted.contains(&entry.sequence) {
            compiled::check_observers(entry, &grads)?;
            for (output, slot) in grads.iter_mut().enumerate() {
                let (edge, Some(grad)) = (Edge { entry: entry.clone(), output }, slot.take())
                else {
                    continue;
                };
                let grad = slot.insert(mapped::resumed([&grad], || edge.hooked(grad.clone()))?);
                found.retained.extend(edge.retainers().map(|tensor| (tensor, grad.clone())));
            }
        }
        if !goes_on {
            if is_target(entry) {
                found.targets.insert(entry.sequence, grads);
            }
            continue;
        }
        if let (Kind::Copy | Kind::OutsideView, [Some(grad)]) = (&entry.kind, &grads[..]) {
            for (index, edge) in entry.inputs.iter().enumerate() {
                let Some(edge) = edge.as_ref().filter(|_| needed[index]) else { continue };
                let zeros = || Value::zeros(&grad.ty())?.placed(grad.device);
                pending.of(edge).add(if index == 0 { grad.clone() } else { zeros()? })?;
            }
        }
        let Kind::Op { op, input_types, devices, saved } = &entry.kind else { continue };
        if let (Operation::Op(Op::View(View::Slice(spans))), [Some(edge)], [Some(grad)]) =
            (op, &entry.inputs[..], &grads[..])
        {
            pending.of(edge).add_slice(&input_types[0], spans, grad.clone());
            continue;
        }
        let (slot, held) = (saved, lock(saved).clone());
        let (saved, retain_graph) =
            (held.as_deref().ok_or_else(|| freed(op))?, options.retain_graph);
        let context = Backward {
            op,
            entry,
            input_types,
            saved,
            grads: &grads,
            needed: &needed,
            retain_graph,
        };
        let results = match op {
            Operation::Op(op) => op.precision().scope(|| op.rule().gradients(&context)),
            Operation::Custom(_) => mapped::resumed(grads.iter().flatten(), || {
                compiled::run_users_rule(&grads, || op.rule().gradients(&context))
            }),
            Operation::Crossing(crossing) => crossing.gradients(&context),
            Operation::Compiled(_) if grads.iter().flatten().any(Value::is_mapped) => Err(Error::Trace(
                "a backward pass with a batch of gradients has reached a compiled function, whose plan \
                 takes one; use func.jacrev or func.vjp, and compile that"
                    .into(),
            )),
            Operation::Compiled(call) => call.gradients(&context),
        }?;
        if !retain_graph && saved.inputs.iter().chain(&saved.outputs).any(Option::is_some) {
            *lock(slot) = None;
        }
        for (index, (grad, ty)) in results.into_iter().zip(input_types).enumerate() {
            if let (Some(grad), Some(edge)) = (grad, &entry.inputs[index]) {
                let device = devices.get(index).copied().unwrap_or(grad.device);
                pending.of(edge).add(grad.sum_to(&ty.shape)?.converted(ty.dtype, device)?)?;
            }
        }
    }
    Ok(found)
}
