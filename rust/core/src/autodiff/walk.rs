//! The reverse walk. Gradient rules are ops, so it runs eagerly or lands in the graph under trace.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::sum::Sum;
use super::tape::{Barrier, Edge, Entry, Kind, Saved};
use crate::error::{Error, Result, bail, ensure};
use crate::ops::{Gradients, Op, View};
use crate::profile::Phase;
use crate::sync::lock;
use crate::tensor::{Scalar, Tuple, Type, Value};

/// What a backward pass leaves behind.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Keep the saved values, so that another pass can follow.
    pub retain_graph: bool,
    /// Note the pass itself on the tape, so that its gradients can be differentiated.
    pub create_graph: bool,
}

/// A value to differentiate, and the gradient that it starts with.
pub struct Root {
    edge: Edge,
    seed: Value,
}

impl Root {
    /// Without a `seed`, the value must have one element, and starts with 1.
    pub fn new(value: &Value, seed: Option<&Value>) -> Result<Self> {
        let Some(edge) = value.edge.clone() else {
            bail!(
                Autograd,
                "backward: this tensor does not require grad; compute it from a tensor with \
                 requires_grad=True, outside no_grad()"
            );
        };
        let shape = Tuple(value.shape());
        let seed = match seed {
            Some(seed) => {
                ensure!(
                    seed.shape() == value.shape(),
                    Value,
                    "backward: the gradient has shape {}, but the tensor has shape {shape}",
                    Tuple(seed.shape())
                );
                seed.converted(value.dtype(), value.device)?
            }
            None => {
                ensure!(
                    value.numel() == 1,
                    Autograd,
                    "backward: a tensor of shape {shape} needs a gradient to start from; \
                     pass one, or reduce the tensor with sum() or mean()"
                );
                Value::full(&value.ty(), Scalar::Int(1))?.placed(value.device)?
            }
        };
        Ok(Self { edge, seed })
    }
}

/// What a gradient rule can see of its op's forward run.
pub(crate) struct Backward<'a> {
    op: &'a Op,
    entry: &'a Arc<Entry>,
    input_types: &'a [Type],
    saved: &'a Saved,
    grads: &'a [Option<Value>],
    needed: &'a [bool],
}

impl Backward<'_> {
    /// The gradient of an output, unless nothing used that output.
    pub fn grad_of(&self, output: usize) -> Option<&Value> {
        self.grads.get(output)?.as_ref()
    }

    /// The gradient of the only output.
    pub fn grad(&self) -> &Value {
        self.grad_of(0).expect("a rule runs only when a gradient has reached it")
    }

    /// Whether the first two inputs are one value, so that the first may take the gradient of both.
    pub fn has_twin_inputs(&self) -> bool {
        matches!(&self.entry.inputs[..], [Some(a), Some(b)] if a.is(b) && !a.is_barrier())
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

    fn restore(&self, saved: &Option<Value>, edge: Option<Edge>) -> Result<Value> {
        let value = saved.as_ref().expect("a rule reads only what its `saves` names");
        ensure!(
            value.stamp.as_ref().is_none_or(|stamp| stamp.is_current()),
            Autograd,
            "backward: a {} tensor that {} saved has been modified by an in-place operation; \
             change it after backward(), or change a clone()",
            value.ty(),
            self.op.primitive().name()
        );
        Ok(Value { edge: edge.filter(|_| value.dtype().is_float()), ..value.clone() })
    }

    /// Runs `rule` for each input whose gradient is needed. It may give a gradient in any shape
    /// that the input was broadcast to.
    pub fn each(&self, mut rule: impl FnMut(usize) -> Result<Value>) -> Result<Gradients> {
        let indexed = self.needed.iter().enumerate();
        indexed.map(|(index, &needed)| needed.then(|| rule(index)).transpose()).collect()
    }
}

/// Adds the gradient of the roots to the `grad` of every leaf that they depend on.
pub fn backward(roots: &[Root], options: Options) -> Result<()> {
    differentiate(options, || {
        let entries = reachable(roots);
        for entry in &entries {
            if let Kind::Barrier(why) = entry.kind {
                return Err(why.error());
            }
        }
        let is_target = |entry: &Entry| matches!(entry.kind, Kind::Leaf(_));
        let mut grads = walk(roots, &entries, is_target, options)?;
        let mut changes = Vec::new();
        for entry in &entries {
            let Some([Some(grad)]) = grads.get_mut(&entry.sequence).map(|found| &mut found[..])
            else {
                continue;
            };
            if let Kind::Leaf(leaf) = &entry.kind
                && let Some(leaf) = leaf.upgrade()
                && leaf.requires_grad()?
            {
                changes.push((leaf.gathered(grad)?, leaf));
            }
        }
        changes.into_iter().try_for_each(|(change, leaf)| change.commit(&leaf))
    })
}

/// The gradient of the roots with respect to each of `inputs`; `None` for one that they do not
/// depend on. No `grad` changes.
pub fn gradients(roots: &[Root], inputs: &[Value], options: Options) -> Result<Vec<Option<Value>>> {
    let edges: Option<Vec<&Edge>> = inputs.iter().map(|input| input.edge.as_ref()).collect();
    let edges = edges.ok_or_else(|| {
        Error::Autograd("grad: an input does not require grad; call requires_grad_() on it".into())
    })?;
    let entries = reachable(roots);
    let targets: FxHashSet<u64> = edges.iter().map(|edge| edge.entry.sequence).collect();
    for entry in &entries {
        let Kind::Barrier(why) = entry.kind else { continue };
        let may_hide = |edge: &&Edge| match why {
            Barrier::Compiled => edge.entry.sequence <= entry.sequence,
            Barrier::Outside => edge.entry.inputs.is_empty() && !Arc::ptr_eq(&edge.entry, entry),
        };
        // A gradient that left out the paths behind a barrier would be silently wrong.
        if edges.iter().any(may_hide) {
            return Err(why.error());
        }
    }
    let is_target = |entry: &Entry| targets.contains(&entry.sequence);
    let grads = differentiate(options, || walk(roots, &entries, is_target, options))?;
    let found = |edge: &&Edge| grads.get(&edge.entry.sequence)?.get(edge.output)?.clone();
    Ok(edges.iter().map(found).collect())
}

fn differentiate<R>(options: Options, body: impl FnOnce() -> R) -> R {
    Phase::Backward.scope(|| super::with_grad(options.create_graph, body))
}

/// Every entry that the roots lead to, oldest first.
fn reachable(roots: &[Root]) -> Vec<&Arc<Entry>> {
    let mut seen = FxHashSet::default();
    let mut entries = Vec::new();
    let mut pending: Vec<&Arc<Entry>> = roots.iter().map(|root| &root.edge.entry).collect();
    while let Some(entry) = pending.pop() {
        if seen.insert(entry.sequence) {
            entries.push(entry);
            pending.extend(entry.inputs.iter().flatten().map(|edge| &edge.entry));
        }
    }
    entries.sort_unstable_by_key(|entry| entry.sequence);
    entries
}

/// The gradients of each entry's outputs, by the entry's sequence number.
type Found = FxHashMap<u64, SmallVec<[Option<Value>; 1]>>;

/// As [`Found`], for the entries that the walk has not yet reached.
#[derive(Default)]
struct Pending(FxHashMap<u64, SmallVec<[Sum; 1]>>);

impl Pending {
    fn of(&mut self, edge: &Edge) -> &mut Sum {
        let sums = self.0.entry(edge.entry.sequence).or_default();
        sums.resize_with(sums.len().max(edge.output + 1), Sum::default);
        &mut sums[edge.output]
    }
}

/// Runs the rules that lie between the roots and the targets, and returns the targets' gradients.
fn walk(
    roots: &[Root],
    entries: &[&Arc<Entry>],
    is_target: impl Fn(&Entry) -> bool,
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
        let grads: SmallVec<[_; 1]> = sums.into_iter().map(Sum::total).collect::<Result<_>>()?;
        if is_target(entry) {
            found.insert(entry.sequence, grads.clone());
        }
        let needed: SmallVec<[bool; 8]> =
            entry.inputs.iter().map(|edge| leads_on(&wanted, edge)).collect();
        let (Kind::Op { op, input_types, devices, saved }, true) =
            (&entry.kind, needed.contains(&true))
        else {
            continue;
        };
        if let (Op::View(View::Slice(spans)), [Some(edge)], [Some(grad)]) =
            (op, &entry.inputs[..], &grads[..])
        {
            pending.of(edge).add_slice(&input_types[0], spans, grad.clone());
            continue;
        }
        let (slot, held) = (saved, lock(saved).clone());
        let Some(saved) = held.as_deref() else {
            bail!(
                Autograd,
                "backward: the values that {} saved were freed by an earlier backward pass; \
                 pass retain_graph=True to that one, or run the forward pass again",
                op.primitive().name()
            );
        };
        let context = Backward { op, entry, input_types, saved, grads: &grads, needed: &needed };
        let results = op.primitive().gradients(&context)?;
        if !options.retain_graph && saved.inputs.iter().chain(&saved.outputs).any(Option::is_some) {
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
