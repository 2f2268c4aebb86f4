//! A command list made ready to run: its pipelines are compiled, and its temporaries share buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use smallvec::SmallVec;

use super::commands::{CommandList, Home, NUMBERS, STATUS};
use super::driver::{Allocation, Batch, Dispatch, Gpu, Provenance, Readback};
use super::info::STORAGE_BUFFERS;
use super::{Resident, settings, transfer};
use crate::backend::{Located, last_uses, profile};
use crate::base::{Phase, PlanStats, Result, lock};
use crate::memory::{Array, Buffer};

pub(crate) struct Routine {
    /// Without its sources.
    commands: CommandList,
    dispatches: Vec<Dispatch>,
    /// For each slot that is neither an input on the GPU nor an output, its place in a [`Memory`].
    places: Vec<usize>,
    /// The words of each such place, and whether it is uploaded to.
    needs: Vec<(usize, bool)>,
    /// The small inputs of the latest run, which need not go up again while they stay the same.
    numbers: Mutex<Option<Numbers>>,
    /// That of the parameters of the dispatches.
    prepared: Provenance,
}

struct Numbers {
    words: Vec<u32>,
    buffer: Allocation,
    provenance: Provenance,
}

/// The buffers that routines work in. Runs that are given the same ones reuse their bind groups.
#[derive(Default)]
pub(crate) struct Memory(Vec<Allocation>);

/// When a run is submitted.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// Once enough has gathered, or something is read.
    Eager,
    /// When the caller reads the results, as it is about to.
    Batched,
    /// At once, and the run ends with proof that it ran. The listed outputs have one element, and
    /// are sent ahead of a read.
    Plan(&'a [usize]),
}

/// Gives each temporary a whole buffer, which no other has while it lives: a buffer cannot be both
/// read-only and writable in one dispatch, so there is no arena.
fn assign(commands: &CommandList) -> (Vec<usize>, Vec<(usize, bool)>) {
    let (mut places, mut needs) = (vec![usize::MAX; commands.slots.len()], Vec::new());
    let bound = commands.passes.iter().map(|pass| pass.bindings.iter().map(|it| it.buffer));
    let last_uses = last_uses(commands.slots.len(), bound);
    for (place, slot) in places.iter_mut().zip(&commands.slots) {
        if matches!(slot.home, Home::Uploaded(_)) || (slot.home == Home::Status && slot.words > 0) {
            *place = needs.len();
            needs.push((slot.words, slot.home != Home::Status));
        }
    }
    let mut free = BTreeSet::<(usize, usize)>::new();
    for (index, pass) in commands.passes.iter().enumerate() {
        let buffers = pass.bindings.iter().map(|binding| binding.buffer);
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

impl Routine {
    pub fn new(mut commands: CommandList) -> Result<Self> {
        let gpu = Gpu::get()?;
        let first = gpu.epoch();
        let dispatches =
            commands.passes.iter().map(|pass| gpu.prepare(pass)).collect::<Result<_>>()?;
        commands.passes.iter_mut().for_each(|pass| pass.source = String::new());
        let (places, needs) = assign(&commands);
        let prepared = gpu.batch().work_since(first);
        Ok(Self { commands, dispatches, places, needs, numbers: Mutex::default(), prepared })
    }

    /// Whether the GPU has dropped the uploads that made it ready.
    pub(super) fn is_lost(&self, gpu: &Gpu) -> bool {
        gpu.is_lost(self.prepared)
    }

    pub fn outputs(&self) -> &[Located] {
        &self.commands.outputs
    }

    /// Runs on inputs of the command list's layouts, into buffers that nothing else reads or writes. If
    /// there are checks, it waits for their status words.
    pub fn run(
        &self,
        inputs: &[&Array],
        outputs: &[&Buffer],
        memory: &mut Memory,
        mode: Mode<'_>,
    ) -> Result<()> {
        let (gpu, commands, caps) = (Gpu::get()?, &self.commands, settings::caps()?);
        let (cap, ahead) = match mode {
            Mode::Eager => (caps.eager, &[][..]),
            Mode::Batched => (caps.plan, &[][..]),
            Mode::Plan(ahead) => (caps.plan, ahead),
        };
        let first = gpu.epoch();
        self.refuse_lost(gpu, inputs, outputs)?;
        self.provide(gpu, memory)?;
        let numbers = &mut *lock(&self.numbers);
        self.upload(gpu, inputs, memory, numbers)?;
        let buffer = |slot: usize| match commands.slots[slot].home {
            Home::Resident(index) => &Resident::of(inputs[index].buffer()).allocation,
            Home::Output(index) => &Resident::of(outputs[index]).allocation,
            Home::Numbers => {
                &numbers.as_ref().expect("a command list that binds it has numbers").buffer
            }
            Home::Status | Home::Uploaded(_) | Home::Temporary => &memory.0[self.places[slot]],
        };
        outputs.iter().for_each(|output| drop(lock(&Resident::of(output).ahead).take()));
        let status_words = commands.slots[STATUS].words;
        let words = status_words + ahead.len();
        let readback = (words > 0).then(|| gpu.readback(words).map(Arc::new)).transpose()?;

        let mut batch = gpu.batch();
        if status_words > 0 {
            batch.clear(buffer(STATUS));
        }
        batch = self.queue(gpu, batch, cap, buffer, matches!(mode, Mode::Plan(_)))?;
        if let Some(readback) = &readback {
            if status_words > 0 {
                batch.fetch(buffer(STATUS), 0..status_words, readback, 0);
            }
            for (&output, at) in ahead.iter().zip(status_words..) {
                let resident = Resident::of(outputs[output]);
                batch.fetch(&resident.allocation, 0..1, readback, at);
                *lock(&resident.ahead) = Some((readback.clone(), at));
            }
        }
        let is_due = batch.dispatches() >= cap || (matches!(mode, Mode::Eager) && batch.is_heavy());
        let (waits, work) =
            (status_words > 0 || matches!(mode, Mode::Plan(_)), batch.work_since(first));
        outputs.iter().for_each(|output| *lock(&Resident::of(output).provenance) = Some(work));
        if is_due || waits {
            batch.submit()?;
        }
        drop(batch);
        if waits {
            gpu.confirm(work)?;
        }
        readback.map_or(Ok(()), |readback| self.check_status(&readback))
    }

    /// Fails if a run would build on lost data: an input, or an output that it only partly writes.
    fn refuse_lost(&self, gpu: &Gpu, inputs: &[&Array], outputs: &[&Buffer]) -> Result<()> {
        gpu.refuse_lost(self.prepared)?;
        let read = inputs.iter().filter_map(|input| input.buffer().resident());
        let written = outputs.iter().map(|output| Resident::of(output)).zip(self.outputs());
        let kept = written.filter(|(whole, part)| part.layout.numel() < whole.elements());
        read.chain(kept.map(|pair| pair.0)).try_for_each(|resident| resident.refuse_lost(gpu))
    }

    /// Gives `memory` all the buffers that a run needs.
    fn provide(&self, gpu: &'static Gpu, Memory(buffers): &mut Memory) -> Result<()> {
        for (place, &(words, is_uploaded)) in self.needs.iter().enumerate() {
            if buffers.get(place).is_none_or(|buffer| buffer.words() < words) {
                let buffer =
                    if is_uploaded { gpu.allocate_idle(words) } else { gpu.allocate(words) }?;
                buffers.splice(place..buffers.len().min(place + 1), [buffer]);
            }
        }
        Ok(())
    }

    fn upload(
        &self,
        gpu: &'static Gpu,
        inputs: &[&Array],
        memory: &Memory,
        latest: &mut Option<Numbers>,
    ) -> Result<()> {
        let mut words = Vec::with_capacity(self.commands.slots[NUMBERS].words);
        for &index in &self.commands.numbers {
            words.extend_from_slice(&transfer::encode(inputs[index])?);
        }
        let is_there =
            latest.as_ref().is_some_and(|it| it.words == words && !gpu.is_lost(it.provenance));
        if !self.commands.numbers.is_empty() && !is_there {
            let idle = latest.take().map(|it| it.buffer).filter(|buffer| !buffer.is_queued());
            let buffer = idle.map_or_else(|| gpu.allocate_idle(words.len()), Ok)?;
            let provenance = gpu.batch().write(&buffer, &words)?;
            *latest = Some(Numbers { words, buffer, provenance });
        }
        for (slot, &place) in self.commands.slots.iter().zip(&self.places) {
            if let Home::Uploaded(index) = slot.home {
                let words = transfer::encode(inputs[index])?;
                gpu.batch().write(&memory.0[place], &words)?;
            }
        }
        Ok(())
    }

    /// Queues the dispatches. The last is left unsubmitted, for the caller to add its reads to.
    /// Under a profile, each instruction is waited for, which is the only way to time it.
    fn queue<'a>(
        &self,
        gpu: &'static Gpu,
        mut batch: Batch,
        cap: usize,
        buffer: impl Fn(usize) -> &'a Allocation,
        is_planned: bool,
    ) -> Result<Batch> {
        let finish = |batch: Batch| {
            drop(batch);
            gpu.synchronize().map(|()| (gpu.batch(), Instant::now()))
        };
        for instruction in &self.commands.instructions {
            let mut start = None;
            if profile::is_on() {
                let (next, now) = finish(batch)?;
                (batch, start) = (next, Some(now));
            }
            for index in instruction.passes.clone() {
                if batch.dispatches() >= cap {
                    batch.submit()?;
                }
                let bindings = self.commands.passes[index].bindings.iter();
                let buffers: SmallVec<[_; STORAGE_BUFFERS]> =
                    bindings.map(|binding| buffer(binding.buffer)).collect();
                batch.dispatch(&self.dispatches[index], &buffers)?;
            }
            if let Some(start) = start {
                let (next, end) = finish(batch)?;
                let phase = if is_planned { instruction.phase } else { Phase::current() };
                profile::note(&instruction.work, phase, [start, end]);
                batch = next;
            }
        }
        Ok(batch)
    }

    /// The error of the first check that has failed.
    fn check_status(&self, readback: &Readback) -> Result<()> {
        let mut checks = self.commands.checks.iter();
        checks.try_for_each(|check| (check.check_status)(&readback.words()?[check.words.clone()]))
    }

    pub fn stats(&self) -> PlanStats {
        let mut instructions = BTreeMap::new();
        for instruction in &self.commands.instructions {
            *instructions.entry(instruction.work.kind).or_default() += 1;
        }
        let slots = self.commands.slots.iter().zip(&self.places);
        let used =
            slots.filter(|(slot, place)| slot.home == Home::Temporary && **place != usize::MAX);
        let places: BTreeSet<usize> = used.clone().map(|pair| *pair.1).collect();
        PlanStats {
            instructions,
            allocations: used.clone().count(),
            buffers: places.len(),
            unpooled_bytes: used.map(|pair| 4 * pair.0.words).sum(),
            arena_bytes: places.iter().map(|&place| 4 * self.needs[place].0).sum(),
            constant_bytes: 0,
            code_bytes: self.commands.instructions.len() * PlanStats::INSTRUCTION_BYTES,
        }
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, instruction) in self.commands.instructions.iter().enumerate() {
            let (work, passes) =
                (&instruction.work, &self.commands.passes[instruction.passes.clone()]);
            let outputs: Vec<String> = work.outputs.iter().map(ToString::to_string).collect();
            let arrow = if outputs.is_empty() { "" } else { " -> " };
            let groups: Vec<u32> =
                passes.iter().map(|it| it.workgroups[0] * it.workgroups[1]).collect();
            writeln!(
                f,
                "  {number:3} {}{arrow}{}  # workgroups {groups:?}",
                work.title,
                outputs.join(", ")
            )?;
        }
        Ok(())
    }
}
