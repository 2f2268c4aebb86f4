//! A backward pass: what it starts from, where it ends, and what it refuses.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::tape::{Barrier, Edge, Entry, Kind};
use super::walk::{AtTarget, Found, reachable, walk};
use super::{Holder, compiled};
use crate::base::{Error, Phase, Result, Scalar, Tuple, bail, ensure};
use crate::ir::flagged;
use crate::value::Value;
use crate::value::mapped::{Levels, levels_of};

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
    pub(super) edge: Edge,
    pub(super) seed: Value,
    /// Those at which the value is mapped.
    pub(super) levels: Levels,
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
        Ok(Self { edge, seed, levels: levels_of([value]) })
    }
}

/// Whether the history that a [`Barrier::Outside`], by its entry's id, hides from a trace leads to
/// none of these edges.
pub(crate) type AreApart = fn(u64, &[&Edge]) -> Result<bool>;

/// The part of the tape that a pass goes over.
pub(crate) struct BackwardPass<'a> {
    roots: &'a [Root],
    entries: Vec<&'a Arc<Entry>>,
    /// The entries at which it ends. `None` stands for every leaf, and all that is observed.
    targets: Option<FxHashSet<u64>>,
}

impl<'a> BackwardPass<'a> {
    pub fn to_leaves(roots: &'a [Root]) -> Result<Self> {
        let entries = reachable(roots);
        for entry in &entries {
            if let Kind::Barrier(why) = &entry.kind {
                return Err(why.error());
            }
        }
        Ok(Self { roots, entries, targets: None })
    }

    pub fn to_inputs(roots: &'a [Root], inputs: &[Value], are_apart: AreApart) -> Result<Self> {
        let (edges, entries) = (edges_of(inputs)?, reachable(roots));
        let is_shared = |level| inputs.iter().any(|it| !it.data.levels().any(|own| own == level));
        ensure!(
            !roots.iter().flat_map(|root| root.levels.iter().copied()).any(is_shared),
            Autograd,
            "grad: inside vmap(), the examples share one of the inputs, whose gradient would be \
             their sum; use func.grad, which gives one for each example"
        );
        compiled::check_targets(roots, &edges, &entries)?;
        Ok(Self { roots, targets: Some(targets(&edges, &entries, are_apart)?), entries })
    }

    /// Runs the rules. Call it inside [`differentiate`].
    pub fn run(&self, options: Options) -> Result<Found> {
        let is_target = |entry: &Entry| match &self.targets {
            Some(targets) => targets.contains(&entry.sequence),
            None => matches!(entry.kind, Kind::Leaf(Some(_))) || entry.observers.get().is_some(),
        };
        walk(self.roots, &self.entries, is_target, AtTarget::GoOn, options)
    }

    /// Takes the gradients of the leaves among the targets, oldest leaf first.
    pub fn leaves(&self, found: &mut Found) -> Vec<(Arc<dyn Holder>, Value)> {
        let of_leaf = |entry: &&Arc<Entry>| {
            let Kind::Leaf(Some(leaf)) = &entry.kind else { return None };
            let grad = found.targets.remove(&entry.sequence)?.pop()??;
            Some((leaf.upgrade()?, grad))
        };
        self.entries.iter().filter_map(of_leaf).collect()
    }
}

impl Found {
    /// The gradient of each of `inputs`; `None` for one that the roots do not depend on.
    pub fn of(&self, inputs: &[Value]) -> Vec<Option<Value>> {
        let of = |edge: &Edge| self.targets.get(&edge.entry.sequence)?.get(edge.output)?.clone();
        inputs.iter().map(|input| of(input.edge.as_ref()?)).collect()
    }
}

/// Runs `function` on `inputs`, and gives the gradient of each that is `needed`, from one of
/// `seeds` for each output. With the tape on, those gradients can be differentiated in turn.
pub(crate) fn vector_jacobian_product(
    function: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    inputs: &[&Value],
    needed: &[bool],
    seeds: &[&Value],
) -> Result<Vec<Option<Value>>> {
    // An input gets a new edge, whose gradient includes no other use of it.
    let with_own_edge = |(&input, &is_needed): (&&Value, &bool)| {
        let edge = match input.edge.clone() {
            Some(edge) if is_needed => Some(edge.fork()),
            edge => edge.or_else(|| is_needed.then(|| Edge::leaf(None))),
        };
        Value { edge, ..input.clone() }
    };
    let inputs: Vec<Value> = inputs.iter().zip(needed).map(with_own_edge).collect();
    let outputs = super::with_grad(true, || function(&inputs))?;
    let roots = outputs.iter().zip(seeds).filter(|(output, _)| output.requires_grad());
    let roots = roots.map(|(output, seed)| Root::new(output, Some(seed)));
    let roots = roots.collect::<Result<Vec<_>>>()?;
    let targets: Vec<Value> = flagged(inputs, needed).collect();
    // No path to a new edge can lie behind a barrier, so none needs checking.
    let sequences = edges_of(&targets)?.iter().map(|edge| edge.entry.sequence).collect();
    let pass = BackwardPass { roots: &roots, entries: reachable(&roots), targets: Some(sequences) };
    let options = Options { retain_graph: true, create_graph: super::is_grad_enabled() };
    Ok(differentiate(options, || pass.run(options))?.of(&targets))
}

/// Each gradient, or zeros like its input where there is none.
pub(crate) fn or_zeros<'a>(
    grads: Vec<Option<Value>>,
    inputs: impl Iterator<Item = &'a Value>,
) -> Result<Vec<Value>> {
    let zeros = |input: &Value| Value::zeros(&input.ty())?.placed(input.device);
    grads
        .into_iter()
        .zip(inputs)
        .map(|(grad, input)| grad.map_or_else(|| zeros(input), Ok))
        .collect()
}

/// Runs `body` in the phase and the gradient mode of a backward pass.
pub(crate) fn differentiate<R>(options: Options, body: impl FnOnce() -> R) -> R {
    Phase::Backward.scope(|| super::with_grad(options.create_graph, body))
}

fn edges_of(inputs: &[Value]) -> Result<Vec<&Edge>> {
    inputs.iter().map(|input| input.edge.as_ref()).collect::<Option<_>>().ok_or_else(|| {
        Error::Autograd("grad: an input does not require grad; call requires_grad_() on it".into())
    })
}

/// The entries of `edges`, unless a barrier may hide a path to one. A gradient that left that path
/// out would be silently wrong.
fn targets(
    edges: &[&Edge],
    entries: &[&Arc<Entry>],
    are_apart: AreApart,
) -> Result<FxHashSet<u64>> {
    for &entry in entries {
        let Kind::Barrier(why) = &entry.kind else { continue };
        let may_hide = |edge: &&Edge| match why {
            Barrier::Compiled(_) => edge.entry.sequence <= entry.sequence,
            Barrier::Outside => {
                let line =
                    std::iter::successors(Some(*edge), |it| it.entry.inputs.first()?.as_ref());
                let may_be_outside =
                    edge.entry.inputs.is_empty() || matches!(edge.entry.kind, Kind::OutsideView);
                may_be_outside && !line.last().is_some_and(|base| Arc::ptr_eq(&base.entry, entry))
            }
        };
        let doubtful: Vec<&Edge> = edges.iter().copied().filter(may_hide).collect();
        let is_clear = doubtful.is_empty()
            || (matches!(why, Barrier::Outside) && are_apart(entry.sequence, &doubtful)?);
        if !is_clear {
            return Err(why.error());
        }
    }
    Ok(edges.iter().map(|edge| edge.entry.sequence).collect())
}
