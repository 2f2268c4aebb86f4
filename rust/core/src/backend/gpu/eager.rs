//! Queueing one op, on buffers from the pool.

use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{CommandList, Gpu, Located, Memory, Mode, Resident, Routine, transfer};
use crate::base::{DType, Layout, Phase, Result, lock};
use crate::ir::Op;
use crate::memory::{Array, Buffer};

/// The most routines that are remembered. A training step makes a few hundred.
const REMEMBERED: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Op(Op),
    /// To this region of the output's buffer.
    Copy(Layout),
}

/// The dtype and layout of an input, and whether it is on the GPU.
type Given = SmallVec<[(DType, Layout, bool); 4]>;

static ROUTINES: Mutex<FxHashMap<(Task, Given), Arc<Routine>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

fn routine(task: Task, inputs: &[&Array]) -> Result<Arc<Routine>> {
    // This also keeps the child of a fork from a lock that one of its parent's threads held.
    let gpu = Gpu::get()?;
    let describe = |input: &&Array| match input.is_on_gpu() {
        true => (input.dtype(), input.layout().clone(), true),
        false => (input.dtype(), input.layout().rebased(), false),
    };
    let key = (task, inputs.iter().map(describe).collect::<Given>());
    if let Some(known) = lock(&ROUTINES).get(&key).filter(|known| !known.is_lost(gpu)) {
        return Ok(known.clone());
    }
    let (mut commands, phase) = (CommandList::new()?, Phase::current());
    let operands: Vec<Located> = key.1.iter().map(|it| commands.input(it.0, &it.1, it.2)).collect();
    match &key.0 {
        Task::Op(op) => {
            for output in commands.op(op, &operands, None, phase)? {
                commands.deliver(output);
            }
        }
        Task::Copy(region) => commands.deliver_into(&operands[0], region, phase)?,
    }
    let (routine, mut routines) = (Arc::new(Routine::new(commands)?), lock(&ROUTINES));
    if routines.len() >= REMEMBERED {
        routines.clear();
    }
    routines.insert(key, routine.clone());
    Ok(routine)
}

/// Runs any op but a view. Inputs that are on the host go up with it.
pub(crate) fn run(op: &Op, inputs: &[&Array], mode: Mode<'_>) -> Result<SmallVec<[Array; 1]>> {
    let ready = inputs.iter().map(|&input| match input.is_on_gpu() {
        true => Ok(std::borrow::Cow::Borrowed(input)),
        false => transfer::tight(input),
    });
    let ready = ready.collect::<Result<SmallVec<[_; 4]>>>()?;
    let inputs: SmallVec<[&Array; 4]> = ready.iter().map(AsRef::as_ref).collect();
    let routine = routine(Task::Op(op.clone()), &inputs)?;
    let allocate = |output: &Located| unfilled(output.dtype, &output.layout);
    let outputs: SmallVec<[Array; 1]> =
        routine.outputs().iter().map(allocate).collect::<Result<_>>()?;
    let buffers: SmallVec<[&Buffer; 4]> = outputs.iter().map(|output| &**output.buffer()).collect();
    routine.run(&inputs, &buffers, &mut Memory::default(), mode)?;
    drop(buffers);
    Ok(outputs)
}

fn unfilled(dtype: DType, layout: &Layout) -> Result<Array> {
    Ok(Array::new(Resident::unfilled(dtype, layout.numel())?, dtype, layout.clone()))
}

/// Copies an array on the GPU into a new buffer there, in a dense layout.
pub(crate) fn copy(source: &Array, layout: &Layout) -> Result<Array> {
    let result = unfilled(source.dtype(), layout)?;
    copy_into(source, result.buffer(), layout)?;
    Ok(result)
}

/// Copies an array on the GPU into a region of a buffer there that nobody else is using.
pub(crate) fn copy_into(source: &Array, buffer: &Buffer, region: &Layout) -> Result<()> {
    let routine = routine(Task::Copy(region.clone()), &[source])?;
    routine.run(&[source], &[buffer], &mut Memory::default(), Mode::Eager)
}
