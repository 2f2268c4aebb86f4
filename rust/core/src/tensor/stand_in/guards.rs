//! Where a trace's inputs come from, and what must hold of them for its plan to be right.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::argument::{Argument, Owner, Whereabouts};
use crate::base::{Device, Type};
use crate::memory::Buffer;
use crate::tensor::{Tensor, Tracking};
use crate::value::Storage;
use crate::value::autodiff::Edge;

pub(crate) enum Source {
    /// A storage that the function reaches by itself.
    Captured,
    Passed(Owner),
}

pub(crate) enum Expected {
    Nothing,
    This(Tensor),
    Like(Type, Tracking, Whereabouts),
}

#[derive(Default)]
pub(crate) struct Guards {
    /// One for each input of the graph.
    pub sources: Vec<Source>,
    pub argument_count: usize,
    /// Without the GPU, an array, a tensor on the CPU and one with no device are all alike.
    pub uses_gpu: bool,
    /// The arguments that are floats, which need no other guard.
    pub floats: Vec<usize>,
    pub signatures: Vec<(Tensor, u64)>,
    pub expectations: Vec<(Owner, Expected)>,
    /// Captured views whose place on the tape holds only until their storage is written.
    pub versions: Vec<(Tensor, u64)>,
    /// Captured copies that stand in for views, with their storages.
    pub mirrors: Vec<(Tensor, Arc<Storage>)>,
    /// The addresses of the NumPy arrays that the trace may have read, each with the time of that.
    pub arrays: Vec<(Range<usize>, u64)>,
    /// The captured storages behind the numbers that the trace has read.
    pub contents: Vec<(Arc<Storage>, Contents)>,
    /// Tensors whose histories must lead to none of the others, with respect to which the function
    /// takes a gradient.
    pub apart: Vec<(Owner, Vec<Owner>)>,
}

/// What tells that a storage is unchanged.
pub(crate) enum Contents {
    Writes(u64),
    /// Nothing counts what an outside owner writes.
    Bytes(Arc<Buffer>),
}

impl Contents {
    fn are_those_of(&self, storage: &Storage) -> bool {
        match self {
            Self::Writes(writes) => storage.writes() == *writes,
            Self::Bytes(copy) => storage.shared().buffer().as_bytes() == copy.as_bytes(),
        }
    }
}

/// Whether the history of `tensor` may lead to one of `others`.
pub(super) fn may_depend(tensor: &Tensor, others: impl Iterator<Item = Tensor>) -> bool {
    // One that no longer requires grad may be on an older tape.
    let edge = |it: Tensor| it.edge().ok().flatten().or_else(|| it.state().accumulator.clone());
    let others: Vec<Edge> = others.filter_map(edge).collect();
    tensor.edge().ok().flatten().is_some_and(|edge| edge.may_lead_to(&others))
}

/// A guard that does not hold.
pub(crate) enum Broken<'a> {
    Count,
    Float(usize),
    Signature(&'a Tensor),
    Expectation(&'a Owner),
    Sharing,
    Contents(&'a Storage),
    History(&'a Owner),
}

impl Broken<'_> {
    pub fn describe(&self, arguments: &[Argument<'_>]) -> String {
        match self {
            Self::Count => "the number of inputs changed".into(),
            Self::Float(index) => format!("input {index} is no longer a float"),
            Self::Sharing => {
                "an input shares memory with a tensor that the function changes".into()
            }
            Self::Contents(storage) => {
                let ty = Type { dtype: storage.dtype, shape: storage.layout.shape.clone() };
                format!("a captured {ty} tensor, whose numbers the function reads, changed")
            }
            Self::History(owner) => {
                format!("{owner} is now computed from an input of the function's grad()")
            }
            Self::Signature(tensor) => {
                format!(
                    "a captured {} tensor changed its requires_grad, its hooks or its .data",
                    tensor.ty()
                )
            }
            Self::Expectation(owner) => {
                let found = owner.find(arguments);
                let is_on_gpu =
                    found.as_ref().is_some_and(|it| it.whereabouts() == Some(Some(Device::Gpu)));
                let place = if is_on_gpu { " on the GPU" } else { "" };
                match found.map(|found| found.describe()) {
                    Some(Ok((ty, Tracking::Off))) => format!("{owner} is now {ty}{place}"),
                    Some(Ok((ty, _))) => format!("{owner} is now {ty}{place} and requires grad"),
                    _ => format!("{owner} is now None"),
                }
            }
        }
    }
}

pub(crate) fn address_of(storage: &Arc<Storage>) -> usize {
    Arc::as_ptr(storage).addr()
}

impl Guards {
    pub fn check(&self, arguments: &[Argument<'_>]) -> std::result::Result<(), Broken<'_>> {
        if arguments.len() != self.argument_count {
            return Err(Broken::Count);
        }
        if let Some(&index) =
            self.floats.iter().find(|&&i| !matches!(arguments[i], Argument::Float(_)))
        {
            return Err(Broken::Float(index));
        }
        for (owner, expected) in &self.expectations {
            let holds = match (owner.find(arguments), expected) {
                (None, Expected::Nothing) => !owner.is_present_grad(arguments),
                (Some(found), Expected::This(tensor)) => {
                    found.tensor().is_some_and(|t| t.id() == tensor.id())
                }
                (Some(found), Expected::Like(ty, tracking, place)) => {
                    let now = found.whereabouts();
                    let is_there =
                        if self.uses_gpu { now == *place } else { now != Some(Some(Device::Gpu)) };
                    is_there && found.is_like(ty, *tracking)
                }
                _ => false,
            };
            if !holds {
                return Err(Broken::Expectation(owner));
            }
        }
        if let Some((tensor, _)) =
            self.signatures.iter().find(|(tensor, seen)| tensor.signature() != *seen)
        {
            return Err(Broken::Signature(tensor));
        }
        if let Some((tensor, _)) =
            self.versions.iter().find(|(it, seen)| it.counted_writes() != *seen)
        {
            return Err(Broken::Signature(tensor));
        }
        if let Some((tensor, _)) = self.mirrors.iter().find(|it| it.1.check_mirror().is_err()) {
            return Err(Broken::Signature(tensor));
        }
        if let Some((storage, _)) = self.contents.iter().find(|it| !it.1.are_those_of(&it.0)) {
            return Err(Broken::Contents(storage));
        }
        for (owner, others) in &self.apart {
            let others = others.iter().filter_map(|it| it.tensor(arguments).map(Cow::into_owned));
            if owner.tensor(arguments).is_some_and(|tensor| may_depend(&tensor, others)) {
                return Err(Broken::History(owner));
            }
        }
        Ok(())
    }
}
