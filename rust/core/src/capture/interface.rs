//! All that ties a plan to the world: where its inputs come from, what must hold for it to be
//! right, and what it changes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::argument::{Argument, Owner, Whereabouts};
use super::overlap::Accesses;
use crate::error::{Result, ensure};
use crate::ops::View;
use crate::tensor::{Counter, Device, Layout, Storage, Tensor, Tracking, Type};

pub(crate) enum Source {
    /// See [`Interface::captured`].
    Captured,
    Passed(Owner),
}

/// A storage that every call uses.
pub(crate) struct CapturedStorage {
    pub storage: Arc<Storage>,
    pub input: usize,
    /// Its new contents, if the function writes it.
    pub output: Option<usize>,
    /// The version counters through which the function writes it.
    pub counters: Vec<Counter>,
    /// The function changes it, or something about a tensor on it.
    pub(super) is_changed: bool,
}

pub(super) enum Expected {
    Nothing,
    This(Tensor),
    Like(Type, Tracking, Whereabouts),
}

pub(crate) enum NewGrad {
    Nothing,
    Captured(Tensor),
    Computed { output: usize, tracked: bool },
    Shared(Box<Sharing>),
}

/// A new gradient that lies in the memory of something else: `views` of the whole of that.
pub(crate) struct Sharing {
    /// The tensor from outside whose memory it is.
    pub owner: Option<Owner>,
    /// The whole, if no tensor has it. Several gradients may name one output.
    pub output: Option<usize>,
    pub views: Vec<View>,
    pub logical: Layout,
    pub tracked: bool,
}

/// Something that is passed by value.
pub(super) struct Passed {
    pub owner: Owner,
    /// It must be a tensor of its own.
    pub is_changed: bool,
    /// The function writes it, and its strides have decided what is a view of it.
    pub must_be_contiguous: bool,
}

pub(crate) enum Effect {
    /// New contents for a tensor that was passed by value. Autograd does not count a write that went
    /// through `.data`.
    Write {
        output: usize,
        is_counted: bool,
    },
    Track(Tracking),
    SetGrad(NewGrad),
}

#[derive(Default)]
pub(crate) struct Interface {
    /// One for each input of the graph.
    pub sources: Vec<Source>,
    /// In order of address.
    pub captured: Vec<CapturedStorage>,
    /// In the order in which they must be made.
    pub effects: Vec<(Owner, Effect)>,
    /// The output of each result, and whether eager mode would have tracked its gradient.
    pub results: Vec<(usize, bool)>,
    pub(super) argument_count: usize,
    /// Without the GPU, an array, a tensor on the CPU and one with no device are all alike.
    pub(super) uses_gpu: bool,
    /// The arguments that are floats, which need no other guard.
    pub(super) floats: Vec<usize>,
    pub(super) signatures: Vec<(Tensor, u64)>,
    pub(super) expectations: Vec<(Owner, Expected)>,
    /// Captured views whose place on the tape holds only until their storage is written.
    pub(super) versions: Vec<(Tensor, u64)>,
    /// Captured copies that stand in for views, with their storages.
    pub(super) mirrors: Vec<(Tensor, Arc<Storage>)>,
    pub(super) passed: Vec<Passed>,
    pub(super) accesses: Accesses,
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

pub(super) fn address_of(storage: &Arc<Storage>) -> usize {
    Arc::as_ptr(storage).addr()
}

impl Interface {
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
                (None, Expected::Nothing) => true,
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
        if self.check_writes(arguments).is_err()
            || !self.shared_storages(arguments).is_empty()
            || self.accesses.check(arguments).is_err()
        {
            return Err(Broken::Sharing);
        }
        Ok(())
    }

    /// Refuses to write into an argument that cannot take it.
    pub(super) fn check_writes(&self, arguments: &[Argument<'_>]) -> Result<()> {
        // Writes and changes of history are the first effects.
        for (owner, effect) in
            self.effects.iter().take_while(|it| !matches!(it.1, Effect::SetGrad(_)))
        {
            let tensor = owner.tensor(arguments);
            if let Effect::Track(tracking) = effect {
                // The trace could not know that the tensor is a view.
                let view = tensor.filter(|it| *tracking != Tracking::Leaf && it.is_view());
                view.map(|view| view.check_not_leaf()).transpose()?;
                continue;
            }
            ensure!(
                tensor.is_some(),
                Trace,
                "the function writes into {owner}, which is an array and not a tensor; pass \
                 from_numpy(array), or write into a clone()"
            );
            tensor.map(|tensor| tensor.check_writable()).transpose()?;
        }
        Ok(())
    }

    /// The storages that the function changes, and that are not as the trace took them to be: apart
    /// from all others, and seen in row-major order.
    pub(super) fn shared_storages(&self, arguments: &[Argument<'_>]) -> SmallVec<[usize; 4]> {
        let mut strided = SmallVec::<[usize; 4]>::new();
        let storage = |passed: &Passed| {
            let tensor = passed.owner.tensor(arguments)?;
            let state = tensor.state();
            let address = address_of(&state.storage);
            strided.extend(
                (passed.must_be_contiguous && !state.logical.is_row_major()).then_some(address),
            );
            Some((address, passed.is_changed))
        };
        let mut passed: SmallVec<[(usize, bool); 32]> =
            self.passed.iter().filter_map(storage).collect();
        passed.sort_unstable();
        let clashes = |group: &&[(usize, bool)]| {
            let (address, matters) = group[group.len() - 1];
            match self.captured.binary_search_by_key(&address, |state| address_of(&state.storage)) {
                Ok(found) => matters || self.captured[found].is_changed,
                Err(_) => matters && group.len() > 1,
            }
        };
        passed
            .chunk_by(|a, b| a.0 == b.0)
            .filter(clashes)
            .map(|group| group[0].0)
            .chain(strided)
            .collect()
    }
}
