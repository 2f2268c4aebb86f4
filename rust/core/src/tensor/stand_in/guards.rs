//! Where a trace's inputs come from, and what must hold of them for its plan to be right.

use std::ops::Range;
use std::sync::Arc;

use super::argument::{Argument, Owner, Whereabouts};
use crate::base::{Device, Type};
use crate::tensor::{Tensor, Tracking};
use crate::value::Storage;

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
}

/// A guard that does not hold.
pub(crate) enum Broken<'a> {
    Count,
    Float(usize),
    Signature(&'a Tensor),
    Expectation(&'a Owner),
    Sharing,
}

impl Broken<'_> {
    pub fn describe(&self, arguments: &[Argument<'_>]) -> String {
        match self {
            Self::Count => "the number of inputs changed".into(),
            Self::Float(index) => format!("input {index} is no longer a float"),
            Self::Sharing => {
                "an input shares memory with a tensor that the function changes".into()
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
        Ok(())
    }
}
