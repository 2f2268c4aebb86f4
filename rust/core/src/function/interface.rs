//! All that ties a plan to the world: where its inputs come from, what must hold for it to be
//! right, and what it changes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::boundary::Boundary;
use super::overlap::Accesses;
use crate::base::{Error, Layout, Result, View, ensure};
use crate::compiler::ByRows;
use crate::tensor::stand_in::{Argument, Broken, Guards, Owner, address_of};
use crate::tensor::{Tensor, Tracking};
use crate::value::{Counter, Storage};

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

pub(crate) enum NewGrad {
    Nothing,
    Captured(Tensor),
    Computed { output: usize, tracked: bool },
    Rows(ByRows),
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
    pub guards: Guards,
    /// In order of address.
    pub captured: Vec<CapturedStorage>,
    /// In the order in which they must be made.
    pub effects: Vec<(Owner, Effect)>,
    /// The output of each result, and whether eager mode would have tracked its gradient.
    pub results: Vec<(usize, bool)>,
    /// Set from the trace until the graph is split, if the results are differentiable.
    pub(super) boundary: Option<Boundary>,
    /// Why they are not, if that was tried.
    pub(super) refusal: Option<Arc<Error>>,
    pub(super) passed: Vec<Passed>,
    pub(super) accesses: Accesses,
}

impl Interface {
    /// Notes that the compiler has turned a gradient into rows.
    pub(super) fn take_as_rows(&mut self, rows: ByRows) {
        for (_, effect) in &mut self.effects {
            if matches!(effect, Effect::SetGrad(NewGrad::Computed { output, .. }) if *output == rows.sums)
            {
                *effect = Effect::SetGrad(NewGrad::Rows(rows));
            }
        }
    }

    pub fn check(&self, arguments: &[Argument<'_>]) -> std::result::Result<(), Broken<'_>> {
        self.guards.check(arguments)?;
        if self.check_writes(arguments).is_err()
            || !self.shared_storages(arguments).is_empty()
            || self.accesses.check_passed(arguments).is_err()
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
