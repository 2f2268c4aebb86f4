//! A command list made ready to run: its pipelines are compiled, and its temporaries share buffers.
//!
//! The shaders of single passes serve all routines, and are mostly compiled already. That of several passes
//! is its routine's own. So the first run takes the passes one by one, and only a routine that runs again
//! pays for linking them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::commands::{CommandList, Home, NUMBERS, STATUS};
use super::driver::{Allocation, Dispatch, Gpu, Provenance, Readback};
use super::link::link;
use super::{Resident, schedule, settings, transfer};
use crate::backend::{Located, profile};
use crate::base::{Error, Phase, PlanStats, Result, lock};
use crate::memory::{Array, Buffer};

pub(crate) struct Routine {
    /// Only the passes that share a dispatch keep their code.
    commands: CommandList,
    /// The passes of each dispatch.
    schedule: Vec<Vec<usize>>,
    /// A dispatch for each pass, in the order of the schedule.
    apart: Arc<Prepared>,
    /// The dispatches of the schedule, from the second run on.
    linked: Mutex<Option<Arc<Prepared>>>,
    has_run: AtomicBool,
    /// For each slot that is neither an input on the GPU nor an output, its place in a [`Memory`].
    places: Vec<usize>,
    /// The words of each such place, and whether it is uploaded to.
    needs: Vec<(usize, bool)>,
    /// The small inputs of the latest run, which need not go up again while they stay the same.
    numbers: Mutex<Option<Numbers>>,
}

struct Prepared {
    /// Each with the slot of each of its bindings.
    dispatches: Vec<Arc<(Dispatch, Vec<usize>)>>,
    /// That of their parameters.
    provenance: Provenance,
}

fn prepare(
    gpu: &'static Gpu,
    commands: &CommandList,
    passes: &[usize],
) -> Result<Arc<(Dispatch, Vec<usize>)>> {
    let linked = link(&passes.iter().map(|&pass| &commands.passes[pass]).collect::<Vec<_>>());
    Ok(Arc::new((gpu.prepare(&linked)?, linked.bindings.iter().map(|it| it.buffer).collect())))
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

impl Routine {
    pub fn new(mut commands: CommandList) -> Result<Self> {
        let gpu = Gpu::get()?;
        let first = gpu.epoch();
        let schedule = schedule::dispatches(&commands);
        let dispatches = schedule.iter().flatten().map(|&pass| prepare(gpu, &commands, &[pass]));
        let dispatches = dispatches.collect::<Result<_>>()?;
        for passes in schedule.iter().filter(|passes| passes.len() == 1) {
            let pass = &mut commands.passes[passes[0]];
            (pass.code, pass.parameters) = Default::default();
        }
        let (places, needs) = schedule::assign(&commands, &schedule);
        let apart = Arc::new(Prepared { dispatches, provenance: gpu.batch().work_since(first) });
        let (linked, has_run, numbers) = Default::default();
        Ok(Self { commands, schedule, apart, linked, has_run, places, needs, numbers })
    }

    /// Whether the GPU has dropped the uploads that made it ready.
    pub(super) fn is_lost(&self, gpu: &Gpu) -> bool {
        gpu.is_lost(self.apart.provenance)
    }

    /// The dispatches of this run.
    fn prepared(&self, gpu: &'static Gpu) -> Result<Arc<Prepared>> {
        if self.schedule.len() == self.apart.dispatches.len() || !self.has_run.swap(true, Relaxed) {
            return Ok(self.apart.clone());
        }
        let linked = &mut *lock(&self.linked);
        if let Some(known) = linked.as_ref().filter(|known| !gpu.is_lost(known.provenance)) {
            return Ok(known.clone());
        }
        let (first, mut dispatches, mut done) = (gpu.epoch(), Vec::new(), 0);
        for passes in &self.schedule {
            dispatches.push(match passes.len() {
                1 => self.apart.dispatches[done].clone(),
                _ => prepare(gpu, &self.commands, passes).map_err(|error| match error {
                    Error::Device(text) => Error::Device(format!(
                        "{text} (while linking passes, which REPLAYGRAD_GPU_TUNING=merged=0 turns off)"
                    )),
                    other => other,
                })?,
            });
            done += passes.len();
        }
        let provenance = gpu.batch().work_since(first);
        Ok(linked.insert(Arc::new(Prepared { dispatches, provenance })).clone())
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

        let prepared = (!profile::is_on()).then(|| self.prepared(gpu)).transpose()?;
        let mut batch = gpu.batch();
        if status_words > 0 {
            batch.clear(buffer(STATUS));
        }
        if let Some(prepared) = prepared {
            for (dispatch, slots) in prepared.dispatches.iter().map(AsRef::as_ref) {
                if batch.dispatches() >= cap {
                    batch.submit()?;
                }
                let buffers: SmallVec<[_; 8]> = slots.iter().map(|&slot| buffer(slot)).collect();
                batch.dispatch(dispatch, &buffers)?;
            }
        } else {
            drop(batch);
            self.profile(gpu, buffer, matches!(mode, Mode::Plan(_)))?;
            batch = gpu.batch();
        }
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
        gpu.refuse_lost(self.apart.provenance)?;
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

    /// Runs each pass alone, since a dispatch has only one time, and notes those of each instruction.
    fn profile<'a>(
        &self,
        gpu: &'static Gpu,
        buffer: impl Fn(usize) -> &'a Allocation,
        is_planned: bool,
    ) -> Result<()> {
        let (mut times, mut start) =
            (vec![Duration::ZERO; self.commands.passes.len()], Instant::now());
        for (&pass, prepared) in self.schedule.iter().flatten().zip(&self.apart.dispatches) {
            let buffers: Vec<_> = prepared.1.iter().map(|&slot| buffer(slot)).collect();
            times[pass] = gpu.time(&prepared.0, &buffers)?;
        }
        for instruction in &self.commands.instructions {
            let end = start + times[instruction.passes.clone()].iter().sum();
            let phase = if is_planned { instruction.phase } else { Phase::current() };
            profile::note(&instruction.work, phase, [std::mem::replace(&mut start, end), end]);
        }
        Ok(())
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
        let mut dispatch_of = vec![0; self.commands.passes.len()];
        for (dispatch, passes) in self.schedule.iter().enumerate() {
            passes.iter().for_each(|&pass| dispatch_of[pass] = dispatch);
        }
        for (number, instruction) in self.commands.instructions.iter().enumerate() {
            let (work, passes) =
                (&instruction.work, &self.commands.passes[instruction.passes.clone()]);
            let outputs: Vec<String> = work.outputs.iter().map(ToString::to_string).collect();
            let arrow = if outputs.is_empty() { "" } else { " -> " };
            let groups: Vec<usize> = passes.iter().map(|it| it.groups).collect();
            let dispatches = &dispatch_of[instruction.passes.clone()];
            writeln!(
                f,
                "  {number:3} {}{arrow}{}  # workgroups {groups:?} in dispatches {dispatches:?}",
                work.title,
                outputs.join(", ")
            )?;
        }
        Ok(())
    }
}
