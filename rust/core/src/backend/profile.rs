//! The profiler: the time of each kernel that this thread runs, eager or replayed.
//!
//! While it is off, a replay or an eager op pays for one test of a thread-local flag.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Located, Operand};
use crate::base::{Error, Phase, Result, Type, ensure};
use crate::ir::{Op, describe};

/// The most runs that a profile lists one by one, in 24 MB. Its totals cover all of them.
pub const MAX_EVENTS: usize = 1_000_000;

/// What a kernel computes in one run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Work {
    /// The kind of instruction, as [`crate::PlanStats`] counts it.
    pub kind: &'static str,
    /// The op, with all that was fused into it.
    pub title: String,
    /// The types of the inputs.
    pub inputs: Vec<Type>,
    /// The types of the outputs.
    pub outputs: Vec<Type>,
    /// Arithmetic operations. An elementary function counts as one.
    pub flops: u64,
    /// The bytes of the operands, each counted once: the least that must move.
    pub bytes: u64,
}

impl Work {
    /// That of packing a weight, or of converting a value to bfloat16.
    pub(crate) fn of_packing(from: &Located, to: &[Located]) -> Self {
        let outputs: Vec<Operand> = to.iter().map(Located::operand).collect();
        Self { kind: "pack", title: "pack".into(), ..Self::of(None, &[from.operand()], &outputs) }
    }

    /// That of `op`, or of a copy if there is none.
    pub(crate) fn of(op: Option<&Op>, inputs: &[Operand], outputs: &[Operand]) -> Self {
        let bytes = inputs.iter().chain(outputs).map(|operand| operand.bytes() as u64).sum();
        let [inputs, outputs]: [Vec<Type>; 2] =
            [inputs, outputs].map(|operands| operands.iter().map(Operand::ty).collect());
        let (kind, title, flops) = match op {
            Some(op) => (op.kind(), describe(op), op.description().flops(&inputs, &outputs)),
            None => ("copy", "copy".into(), 0),
        };
        Self { kind, title, inputs, outputs, flops: flops as u64, bytes }
    }

    /// That of several runs.
    pub(crate) fn repeated(&self, times: usize) -> Self {
        Self { flops: self.flops * times as u64, bytes: self.bytes * times as u64, ..self.clone() }
    }
}

/// All runs of one instruction of a plan, or of one eager op on operands of one layout.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Total {
    /// What it computes.
    pub work: Arc<Work>,
    /// Where in the step it is.
    pub phase: Phase,
    /// How often it ran.
    pub calls: u64,
    /// How long those runs took together.
    pub time: Duration,
}

/// One run of a kernel.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Event {
    /// Its place in [`Profile::totals`].
    pub total: usize,
    /// Nanoseconds from the start of the profile to its own.
    pub start: u64,
    /// The nanoseconds that it took.
    pub duration: u64,
}

/// What this thread ran between [`start`] and [`stop`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Profile {
    /// In the order of their first runs.
    pub totals: Vec<Total>,
    /// The first [`MAX_EVENTS`] runs.
    pub events: Vec<Event>,
    /// The time between the two calls.
    pub elapsed: Duration,
}

struct Recording {
    profile: Profile,
    started: Instant,
    /// Places in the totals, by the address of the work, which the totals keep alive.
    places: FxHashMap<(usize, Phase), usize>,
}

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Starts to profile this thread.
pub fn start() -> Result<()> {
    ensure!(!is_on(), Value, "this thread is already being profiled; end that profile first");
    let (profile, places) = Default::default();
    RECORDING.set(Some(Recording { profile, started: Instant::now(), places }));
    IS_ON.set(true);
    Ok(())
}

/// Ends this thread's profile.
pub fn stop() -> Result<Profile> {
    IS_ON.set(false);
    let Recording { profile, started, .. } = RECORDING.take().ok_or_else(|| {
        Error::Value("this thread is not being profiled; end a profile where it began".into())
    })?;
    Ok(Profile { elapsed: started.elapsed(), ..profile })
}

#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.get()
}

/// Notes one run of a kernel.
pub(crate) fn note(work: &Arc<Work>, phase: Phase, [start, end]: [Instant; 2]) {
    RECORDING.with_borrow_mut(|recording| {
        let Some(Recording { profile, started, places }) = recording else { return };
        let total = *places.entry((Arc::as_ptr(work).addr(), phase)).or_insert_with(|| {
            profile.totals.push(Total {
                work: work.clone(),
                phase,
                calls: 0,
                time: Duration::ZERO,
            });
            profile.totals.len() - 1
        });
        profile.totals[total].calls += 1;
        profile.totals[total].time += end - start;
        if profile.events.len() < MAX_EVENTS {
            let [start, duration] = [start - *started, end - start].map(|t| t.as_nanos() as u64);
            profile.events.push(Event { total, start, duration });
        }
    });
}
