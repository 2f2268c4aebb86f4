//! Whether a pipeline pays, and into how many slabs it cuts its batch. Costs are rough cycles on
//! one core. They follow from shapes alone, so the threads change no bit of a result.

use rustc_hash::FxHashMap;

use super::Member;
use super::cut::Cut;
use crate::backend::Located;
use crate::backend::cpu::{Converter, task_count};
use crate::base::Precision;
use crate::compiler::cpu::program::Call;
use crate::ir::Op;
use crate::plan::Action;

/// Calls that would have this many tasks by themselves get at least as many in a pipeline.
pub(super) const FEWEST_TASKS: usize = 8;
/// The tasks that a pipeline gets if it can afford them. Each has its own copy of every sum.
const USUAL_TASKS: usize = 16;
/// The live temporaries of a slab, which should stay in an L2 cache beside the weights.
const SLAB_BYTES: usize = 192 << 10;
const LARGE_WEIGHT_BYTES: usize = 128 << 10;
/// The cost of calling a kernel.
const CALL: usize = 250;
/// The same for a product that rounds, with its conversions, and with the configuring of the tiles.
const ROUNDED_CALL: usize = 1000;
/// The share of its work, in percent, that a pipeline may spend on being cut into slabs.
const OVERHEAD: usize = 3;
/// The same, for slabs that only give more than [`USUAL_TASKS`] threads a task.
const SPARE_OVERHEAD: usize = 1;
/// The same, for the slabs that give each thread a task. By themselves, the calls would spend more
/// on meeting and on moving rows between cores.
const MOST_OVERHEAD: usize = 60;
/// With less work, about 40 µs, a second core loses more by fetching the weights than it gains.
const LEAST_WORK: usize = 120_000;

/// How a batch of `units` is cut.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub units: usize,
    /// The units of each slab but the last.
    pub height: usize,
    pub slabs: usize,
    pub tasks: usize,
}

fn bytes(value: &Located) -> usize {
    value.operand().bytes()
}

/// Factors of bfloat16 have half the bytes, and are multiplied at least twice as fast.
fn narrowing(call: &Call) -> usize {
    if call.op.as_ref().is_some_and(|op| op.precision() == Precision::Medium) { 2 } else { 1 }
}

pub(in crate::compiler::cpu) fn cycles(call: &Call) -> usize {
    let flops_a_cycle = if call.is_product() { 128 * narrowing(call) } else { 32 };
    let size = call.outputs.first().map_or(4, |output| output.dtype.size());
    (call.work.flops as usize / flops_a_cycle).saturating_mul(size) + call.work.bytes as usize / 32
}

/// What each further slab adds: a call, and a pass over each operand that is not cut.
pub(super) fn per_slab(call: &Call, cut: &Cut) -> usize {
    let whole = call.inputs.iter().zip(&cut.inputs).filter(|pair| pair.1.is_none());
    let summed = if cut.output.is_none() { bytes(&call.outputs[0]) } else { 0 };
    let own = if let Action::Kernel(kernel) = &call.action { kernel.overhead_bytes() } else { 0 };
    let rounds = call.op.as_ref().is_some_and(|op| op.precision() != Precision::Highest);
    (if rounds { ROUNDED_CALL } else { CALL })
        + (whole.map(|pair| bytes(pair.0)).sum::<usize>() / narrowing(call) + own) / 16
        + summed / 8
}

/// It is not, where a few rows meet a large weight: threads then do better to share out the weight.
/// `ahead` is the work of the pipeline that the call would continue, and would otherwise end.
pub(super) fn is_worth_cutting(call: &Call, cut: &Cut, ahead: usize) -> bool {
    let tasks = task_count(cycles(call)).min(FEWEST_TASKS);
    // A large weight does not stay in the cache from one slab to the next. By itself a convolution has
    // partial sums too, where a matrix product has blocks of the weight.
    let share = match call.op {
        _ if ahead / 3 > cycles(call) => 6,
        _ if per_slab(call, cut)
            < LARGE_WEIGHT_BYTES / if cut.output.is_some() { 16 } else { 8 } =>
        {
            6
        }
        Some(Op::Matmul(_)) => 32,
        _ => 10,
    };
    let allowed = cycles(call) / share + 16 * CALL;
    cut.extent >= tasks && per_slab(call, cut) * tasks <= allowed
}

/// Small calls, such as those on a layer's statistics, say nothing of where the batch is.
pub(super) fn may_start(call: &Call) -> bool {
    cycles(call) >= 4 * CALL
}

/// The most bytes that are live at once, of the rows that the members read and write.
fn footprint(members: &[Member]) -> usize {
    let mut spans: FxHashMap<usize, (usize, usize, usize)> = FxHashMap::default();
    for (index, Member { call, cut }) in members.iter().enumerate() {
        let inputs = call.inputs.iter().zip(&cut.inputs).filter_map(|(x, axis)| axis.map(|_| x));
        for value in inputs.chain(call.outputs.iter().filter(|_| cut.output.is_some())) {
            spans.entry(value.buffer).or_insert((index, index, bytes(value))).1 = index;
        }
    }
    let mut live = vec![0; members.len()];
    for (first, last, bytes) in spans.into_values() {
        live[first..=last].iter_mut().for_each(|total| *total += bytes);
    }
    live.into_iter().max().unwrap_or(0)
}

/// `None` if the members do better by themselves. In a program that `rounds`, slabs have whole tiles if they can.
pub(super) fn divide(
    members: &[Member],
    units: usize,
    forced: Option<[usize; 2]>,
    rounds: bool,
) -> Option<Division> {
    let division = |slabs: usize, tasks: usize| {
        let height = units.div_ceil(slabs);
        let taller = height.next_multiple_of(Converter::ROWS);
        let are_enough = units / taller >= slabs.min(FEWEST_TASKS) && 2 * (units / taller) > slabs;
        let height = if rounds && are_enough { taller } else { height };
        let slabs = units.div_ceil(height);
        Division { units, height, slabs, tasks: tasks.min(slabs) }
    };
    if members.len() < 2 {
        return None;
    }
    if let Some([slabs, tasks]) = forced {
        return Some(division(slabs, tasks));
    }
    let work = members.iter().map(|member| cycles(&member.call)).fold(0, usize::saturating_add);
    let each: usize = members.iter().map(|member| per_slab(&member.call, &member.cut)).sum();
    let alone = members.iter().map(|member| task_count(cycles(&member.call))).max()?;
    let fewest = alone.clamp(2, FEWEST_TASKS);
    if fewest > units || work < LEAST_WORK || fewest * each > work / 100 * MOST_OVERHEAD {
        return None;
    }
    let affordable = (work / 100 * OVERHEAD / each).max(fewest);
    let for_cache = footprint(members).div_ceil(SLAB_BYTES).next_power_of_two();
    let for_threads = task_count(work).min((work / 100 * SPARE_OVERHEAD / each).max(USUAL_TASKS));
    let slabs = for_cache.max(1 << for_threads.ilog2()).min(1 << affordable.ilog2());
    // Two units a slab would give 12 units only 6 tasks.
    let slabs = if slabs >= FEWEST_TASKS && units < 2 * slabs && units <= USUAL_TASKS {
        units
    } else {
        slabs
    };
    let sums = members.iter().filter(|member| member.cut.output.is_none());
    let summed: usize = sums.map(|member| bytes(&member.call.outputs[0])).sum();
    // The sums of a task go out to the shared cache and come back, at about 4 bytes a cycle.
    let tasks = 1
        << (work / 100 / (summed / 4).max(1))
            .clamp(FEWEST_TASKS, task_count(work).max(USUAL_TASKS))
            .ilog2();
    Some(division(slabs, tasks))
}
