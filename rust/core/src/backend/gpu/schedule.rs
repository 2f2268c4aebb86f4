//! Which passes share a dispatch, and which temporaries share a buffer.
//!
//! A dispatch costs microseconds, and a barrier parts it from the next, so a small one leaves most of the
//! GPU idle. Each small pass therefore joins the earliest dispatch at which its operands are ready. That
//! puts a bias's gradient beside its weight's, and the checks and updates of all parameters together.

use std::collections::BTreeSet;

use super::commands::{CommandList, Home, STATUS};
use super::shader::{Binding, Pass};
use crate::backend::last_uses;

/// The most passes of a dispatch, which bounds the time that a driver takes to compile it.
const MOST_PASSES: usize = 16;
/// A pass moves up by at most so many dispatches, since its results then live longer.
const REACH: usize = 64;
/// One whose temporaries have more words than this moves up by two at most. Otherwise all that a backward
/// pass recomputes would be alive at once.
const BULKY: usize = 1 << 15;
/// The most words of a dispatch's parameters. WebGPU promises twice that to a uniform.
const MOST_PARAMETERS: usize = 2048;

#[derive(Default)]
struct Gathering {
    passes: Vec<usize>,
    bindings: Vec<Binding>,
    parameters: usize,
    is_closed: bool,
}

impl Gathering {
    fn admits(&self, pass: &Pass, buffers: usize) -> bool {
        let is_new = |own: &&Binding| !self.bindings.iter().any(|known| known.is_like(own));
        let added = || pass.bindings.iter().filter(is_new).count();
        !self.is_closed
            && self.parameters + pass.parameters.len() < MOST_PARAMETERS
            && self.bindings.len() + added() <= buffers
    }
}

/// The passes of each dispatch.
pub(super) fn dispatches(commands: &CommandList) -> Vec<Vec<usize>> {
    // For each slot, the first dispatch after all that write it, and after all that use it.
    let [mut written, mut used] = [(); 2].map(|()| vec![0; commands.slots.len()]);
    let mut all: Vec<Gathering> = Vec::new();
    for (index, pass) in commands.passes.iter().enumerate() {
        let ready = |binding: &Binding| match binding.writes {
            // No two passes write the same status word.
            true if pass.writes_apart || binding.buffer == STATUS => 0,
            true => used[binding.buffer],
            false => written[binding.buffer],
        };
        let made = pass.bindings.iter().filter(|it| it.writes).map(|it| &commands.slots[it.buffer]);
        let words: usize = made.filter(|it| it.home == Home::Temporary).map(|it| it.words).sum();
        let reach = if words > BULKY { 2 } else { REACH };
        let earliest =
            pass.bindings.iter().map(ready).fold(all.len().saturating_sub(reach), usize::max);
        let is_small = pass.groups <= commands.tuning.merged;
        let suits = |&place: &usize| is_small && all[place].admits(pass, commands.buffers);
        let place = (earliest..all.len()).find(suits).unwrap_or(all.len());
        all.resize_with(all.len().max(place + 1), Gathering::default);
        let own = &mut all[place];
        own.passes.push(index);
        own.parameters += pass.parameters.len() + 1;
        own.is_closed = !is_small || own.passes.len() == MOST_PASSES;
        for binding in &pass.bindings {
            binding.join(&mut own.bindings);
            used[binding.buffer] = used[binding.buffer].max(place + 1);
            if binding.writes {
                written[binding.buffer] = written[binding.buffer].max(place + 1);
            }
        }
    }
    all.into_iter().map(|gathering| gathering.passes).collect()
}

/// Gives each temporary a whole buffer, which no other has while it lives: a buffer cannot be both
/// read-only and writable in one dispatch, so there is no arena. Returns the place of each slot, and the
/// words of each place with whether it is uploaded to.
pub(super) fn assign(
    commands: &CommandList,
    dispatches: &[Vec<usize>],
) -> (Vec<usize>, Vec<(usize, bool)>) {
    let (mut places, mut needs) = (vec![usize::MAX; commands.slots.len()], Vec::new());
    let bound = dispatches.iter().map(|passes| {
        passes.iter().flat_map(|&pass| commands.passes[pass].bindings.iter().map(|it| it.buffer))
    });
    let last_uses = last_uses(commands.slots.len(), bound.clone());
    for (place, slot) in places.iter_mut().zip(&commands.slots) {
        if matches!(slot.home, Home::Uploaded(_)) || (slot.home == Home::Status && slot.words > 0) {
            *place = needs.len();
            needs.push((slot.words, slot.home != Home::Status));
        }
    }
    let mut free = BTreeSet::<(usize, usize)>::new();
    for (index, buffers) in bound.enumerate() {
        let temporaries = buffers.filter(|&buffer| commands.slots[buffer].home == Home::Temporary);
        for buffer in temporaries.clone() {
            if places[buffer] == usize::MAX {
                // The smallest that fits, or else the largest, which grows.
                let words = commands.slots[buffer].words;
                let found = free.range((words, 0)..).next().or(free.last()).copied();
                places[buffer] = found.and_then(|it| free.take(&it)).map_or(needs.len(), |it| it.1);
                needs.resize(needs.len().max(places[buffer] + 1), (0, false));
                needs[places[buffer]].0 = needs[places[buffer]].0.max(words);
            }
        }
        let dying = temporaries.filter(|&buffer| last_uses[buffer] == index);
        free.extend(dying.map(|buffer| (needs[places[buffer]].0, places[buffer])));
    }
    (places, needs)
}
