//! The backward passes that a caller can ask for: what each starts from, refuses and delivers.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::tape::{Barrier, Edge, Entry, Kind};
use super::walk::{Found, reachable, walk};
use crate::error::{Error, Result, bail, ensure};
use crate::profile::Phase;
use crate::tensor::{Scalar, Tensor, Tuple, Value, accumulate};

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

/// Adds the gradient of the roots to the `grad` of every leaf that they depend on.
pub fn backward(roots: &[Root], options: Options) -> Result<()> {
    let entries = reachable(roots);
    for entry in &entries {
        if let Kind::Barrier(why) = entry.kind {
            return Err(why.error());
        }
    }
    let is_target =
        |entry: &Entry| matches!(entry.kind, Kind::Leaf(_)) || entry.observers.get().is_some();
    differentiate(options, || deliver(walk(roots, &entries, is_target, options)?, &entries))
}

/// Adds the gradient of the roots to the `grad` of `inputs`, and of no other leaf. An input that is
/// not a leaf retains its gradient from now on.
pub fn backward_to(roots: &[Root], inputs: &[Tensor], options: Options) -> Result<()> {
    let values = inputs.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?;
    let entries = reachable(roots);
    let targets = targets(&edges_of(&values)?, &entries)?;
    inputs.iter().try_for_each(Tensor::retain_grad)?;
    differentiate(options, || {
        deliver(
            walk(roots, &entries, |entry| targets.contains(&entry.sequence), options)?,
            &entries,
        )
    })
}

/// The gradient of the roots with respect to each of `inputs`; `None` for one that they do not
/// depend on. Only the `grad` of a tensor that retains its gradient changes.
pub fn gradients(roots: &[Root], inputs: &[Value], options: Options) -> Result<Vec<Option<Value>>> {
    let (edges, entries) = (edges_of(inputs)?, reachable(roots));
    let targets = targets(&edges, &entries)?;
    differentiate(options, || {
        let found = walk(roots, &entries, |entry| targets.contains(&entry.sequence), options)?;
        accumulate(&found.retained)?;
        let of = |edge: &&Edge| found.targets.get(&edge.entry.sequence)?.get(edge.output)?.clone();
        Ok(edges.iter().map(of).collect())
    })
}

fn differentiate<R>(options: Options, body: impl FnOnce() -> R) -> R {
    Phase::Backward.scope(|| super::with_grad(options.create_graph, body))
}

fn edges_of(inputs: &[Value]) -> Result<Vec<&Edge>> {
    inputs.iter().map(|input| input.edge.as_ref()).collect::<Option<_>>().ok_or_else(|| {
        Error::Autograd("grad: an input does not require grad; call requires_grad_() on it".into())
    })
}

/// The entries of `edges`, unless a barrier may hide a path to one. A gradient that left that path
/// out would be silently wrong.
fn targets(edges: &[&Edge], entries: &[&Arc<Entry>]) -> Result<FxHashSet<u64>> {
    for &entry in entries {
        let Kind::Barrier(why) = entry.kind else { continue };
        let may_hide = |edge: &&Edge| match why {
            Barrier::Compiled => edge.entry.sequence <= entry.sequence,
            Barrier::Outside => {
                let line =
                    std::iter::successors(Some(*edge), |it| it.entry.inputs.first()?.as_ref());
                let may_be_outside =
                    edge.entry.inputs.is_empty() || matches!(edge.entry.kind, Kind::OutsideView);
                may_be_outside && !line.last().is_some_and(|base| Arc::ptr_eq(&base.entry, entry))
            }
        };
        if edges.iter().any(may_hide) {
            return Err(why.error());
        }
    }
    Ok(edges.iter().map(|edge| edge.entry.sequence).collect())
}

/// Adds what was found to the `grad` of the leaves among the targets, and of the retainers.
fn deliver(mut found: Found, entries: &[&Arc<Entry>]) -> Result<()> {
    for entry in entries {
        if let Kind::Leaf(leaf) = &entry.kind
            && let Some(Some(grad)) =
                found.targets.remove(&entry.sequence).and_then(|mut it| it.pop())
            && let Some(leaf) = leaf.upgrade()
            && leaf.requires_grad()?
        {
            found.retained.push((leaf, grad));
        }
    }
    accumulate(&found.retained)
}
