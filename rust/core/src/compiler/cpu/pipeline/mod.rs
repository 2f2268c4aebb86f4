//! Gathers batch-independent calls into pipelines, which take a slab, a few rows of the batch,
//! through all of them before the next. Temporaries then stay in one core's cache, and the threads
//! meet once for the pipeline and not once for each call.
//!
//! One pipeline is open at a time. A call that cannot join it runs before it if it can, and else
//! after it. A call that must wait for the whole batch, as batch normalisation does, starts the next.

mod build;
mod cost;
mod cut;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::cost::cycles;
use self::cut::Cut;
use super::program::{Call, Home, Program};
use crate::backend::Located;
use crate::backend::cpu::{Path, Target};
use crate::base::Result;
use crate::ir::Output;
use crate::memory::headroom;
use crate::plan::Pipeline;

/// The most calls of one pipeline, which keeps the planning of its memory quick.
const MAX_MEMBERS: usize = 256;

struct Member {
    call: Call,
    cut: Cut,
}

/// What a buffer holds that is written after the open pipeline has started.
#[derive(Clone, Copy, PartialEq)]
enum Written {
    /// Each slab writes its own stretch of it.
    Rows,
    /// Each slab gives a partial sum, and the whole is known only after the pipeline.
    PartialSum,
    /// By a call that runs after the pipeline.
    Later,
}

#[derive(Default)]
struct Open {
    members: Vec<Member>,
    /// The batch in equal parts, of which each member's extent is a multiple.
    units: usize,
    /// The cycles of other calls that may still overtake it. Members earn them mostly by reading
    /// from one another, which is what a pipeline gains by.
    credit: usize,
    written: FxHashMap<usize, Written>,
    later: Vec<Call>,
}

struct Grouping<'a> {
    program: &'a mut Program,
    target: Target,
    /// As [`CompileOptions::forced_slabs`](crate::compiler::CompileOptions::forced_slabs).
    forced: Option<[usize; 2]>,
    /// Whether any product rounds its factors.
    rounds: bool,
    /// How often each buffer is read.
    reads: Vec<usize>,
    open: Open,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

pub(super) fn run(
    program: &mut Program,
    outputs: &[Output],
    target: Target,
    forced: Option<[usize; 2]>,
) -> Result<()> {
    if target.path() != Path::Tuned {
        return Ok(());
    }
    let calls = std::mem::take(&mut program.calls);
    let mut reads = vec![0; program.buffers.len()];
    calls.iter().flat_map(|call| &call.inputs).for_each(|input| reads[input.buffer] += 1);
    let replaces = |home: &Home| matches!(*home, Home::Output(i) if outputs[i].replaces.is_some());
    let state: FxHashSet<usize> =
        (0..program.buffers.len()).filter(|&i| replaces(&program.buffers[i].home)).collect();
    let rounds = calls.iter().any(|call| call.conversions.iter().any(Option::is_some));
    let mut grouping = Grouping { program, target, forced, rounds, reads, open: Open::default() };
    for call in calls {
        headroom::check()?;
        // An update stays behind every check and every read of the old state, to be made in place.
        let is_update = call.outputs.iter().any(|output| state.contains(&output.buffer));
        grouping.place(call, is_update)?;
    }
    grouping.close()
}

impl Grouping<'_> {
    /// Puts a call into the open pipeline, before it or after it, or starts the next one with it.
    ///
    /// For `conv → sum over the batch → sub`, as in batch normalisation: the convolution starts a
    /// pipeline. The sum joins it, with a partial sum from each slab. The division of that sum into a
    /// mean `depends` on the pipeline and is too small to start another, so it runs `later`. The
    /// subtraction `waits` for the mean, so it closes the pipeline and starts the next.
    fn place(&mut self, call: Call, is_update: bool) -> Result<()> {
        let written = |input: &Located| self.open.written.get(&input.buffer).copied();
        let depends = call.inputs.iter().any(|input| written(input).is_some());
        let waits =
            call.inputs.iter().any(|input| written(input).is_some_and(|w| w != Written::Rows));
        let may_start = self.forced.is_some() || cost::may_start(&call);
        let may_join = (depends || may_start)
            && !is_update
            && call.inputs.len() + call.outputs.len() < Pipeline::MAX_OPERANDS;
        let mut cuts = if may_join { cut::candidates(&call) } else { Default::default() };
        cuts.sort_by_key(|cut| cost::per_slab(&call, cut));
        let ahead = if depends && !waits { self.open.credit } else { 0 };
        cuts.retain(|cut| self.forced.is_some() || cost::is_worth_cutting(&call, cut, ahead));

        let is_full = self.open.members.len() >= MAX_MEMBERS;
        let mut chosen = cuts.iter().find(|cut| !is_full && self.admits(&call, cut, depends));
        if chosen.is_none() && may_start && (waits || !depends || is_full) {
            // A sum can take the partial sums of an addend only from its own pipeline.
            chosen = cuts.iter().find(|cut| cut.output.is_some() || call.inputs.len() <= 2);
            if chosen.is_some() {
                self.close()?;
            }
        }
        let open = &mut self.open;
        if let Some(cut) = chosen {
            let state = if cut.output.is_some() { Written::Rows } else { Written::PartialSum };
            open.written.extend(call.outputs.iter().map(|output| (output.buffer, state)));
            open.credit = match depends {
                true => open.credit.saturating_add(cost::cycles(&call)),
                false => open.credit.max(cost::cycles(&call) / 2),
            };
            open.units = gcd(open.units, cut.extent);
            open.members.push(Member { cut: cut.clone(), call });
        } else if depends
            || is_update && !open.members.is_empty()
            || call.can_fail && open.later.iter().any(|call| call.can_fail)
        {
            open.written.extend(call.outputs.iter().map(|output| (output.buffer, Written::Later)));
            open.later.push(call);
        } else {
            // Members that wait behind much other work keep their inputs alive, and find them cold.
            match open.credit.checked_sub(cost::cycles(&call)) {
                Some(credit) => open.credit = credit,
                None => self.close()?,
            }
            self.program.calls.push(call);
        }
        Ok(())
    }

    /// Whether each slab of a call reads only what the same slab of the open pipeline has written.
    fn admits(&self, call: &Call, cut: &Cut, depends: bool) -> bool {
        let (units, shared) = (self.open.units, gcd(self.open.units, cut.extent));
        let least = if depends { units.min(cost::FEWEST_TASKS) } else { units.min(cut.extent) };
        let is_ready = |(index, input): (usize, &Located)| {
            let is_addend = cut.output.is_none() && index >= 2;
            match (self.open.written.get(&input.buffer), cut.inputs[index]) {
                (None, _) => !is_addend,
                (Some(Written::Rows), Some(axis)) => {
                    cut::partitions(input, axis, self.program.buffers[input.buffer].bytes)
                }
                (Some(Written::PartialSum), None) => is_addend,
                _ => false,
            }
        };
        shared >= least.max(2) && call.inputs.iter().enumerate().all(is_ready)
    }

    fn close(&mut self) -> Result<()> {
        let Open { members, units, later, .. } = std::mem::take(&mut self.open);
        let is_built = match cost::divide(&members, units, self.forced, self.rounds) {
            Some(division) => {
                build::run(self.program, &members, division, &self.reads, self.target)?
            }
            None => false,
        };
        if !is_built {
            self.program.calls.extend(members.into_iter().map(|member| member.call));
        }
        self.program.calls.extend(later);
        Ok(())
    }
}
