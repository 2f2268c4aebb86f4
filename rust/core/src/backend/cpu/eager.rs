//! Running one op at once, on buffers from the pool.
#![allow(unsafe_code)]

use std::cell::{OnceCell, RefCell};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::kernels::select_in_place;
use super::{Address, Converter, Kernel, Operand, Request, Target, copy_kernel, select};
use crate::backend::FUSED_FROM;
use crate::backend::profile::{self, Work};
use crate::base::{Layout, Phase, Result, Type};
use crate::ir::Op;
use crate::memory::{Array, Buffer};

/// The most choices that a thread remembers. A training step makes a few hundred.
const REMEMBERED: usize = 2048;

type Operands = SmallVec<[Operand; 4]>;

/// The kernel that was chosen for an op and the layouts of its inputs.
struct Choice {
    /// `None` for a copy, which is given its source and its destination.
    op: Option<Op>,
    given: Operands,
    settled: Request,
    kernel: Box<dyn Kernel>,
    /// Made when a profile first needs it.
    work: OnceCell<Arc<Work>>,
}

impl Choice {
    fn new(op: Option<&Op>, given: Operands, target: Target) -> Result<Self> {
        let (settled, kernel) = match op {
            Some(op) => {
                let types: SmallVec<[Type; 4]> = given.iter().map(Operand::ty).collect();
                let outputs = op.description().infer(&types)?;
                let mut settled = Request::new(target, given.clone(), &outputs);
                let kernel = select(&super::settled(op, &types, target)?, &mut settled)?;
                let kernel = Converter::before(kernel, &mut settled);
                (settled, kernel)
            }
            None => (
                Request::new(target, given[..1].into(), &[given[1].ty()]),
                copy_kernel(target, &given[0], &given[1].layout),
            ),
        };
        Ok(Self { op: op.cloned(), given, settled, kernel, work: OnceCell::new() })
    }

    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn run(&self, addresses: &[Address]) -> Result<()> {
        let start = profile::is_on().then(Instant::now);
        // SAFETY: the caller's contract.
        unsafe { self.kernel.run(addresses)? };
        if let Some(start) = start {
            let (span, Request { inputs, outputs, .. }) = ([start, Instant::now()], &self.settled);
            let describe = || Arc::new(Work::of(self.op.as_ref(), inputs, outputs));
            profile::note(self.work.get_or_init(describe), Phase::current(), span);
        }
        Ok(())
    }
}

thread_local! {
    static CHOICES: RefCell<FxHashMap<u64, Rc<Choice>>> = RefCell::default();
}

fn operand(array: &Array) -> Operand {
    Operand { dtype: array.dtype(), layout: array.layout().rebased() }
}

fn choose(op: Option<&Op>, given: Operands) -> Result<Rc<Choice>> {
    let target = Target::current()?;
    let key = FxBuildHasher.hash_one((target, op, &given));
    if let Some(choice) = CHOICES.with_borrow(|choices| choices.get(&key).cloned())
        && (choice.settled.target, choice.op.as_ref(), &choice.given) == (target, op, &given)
    {
        return Ok(choice);
    }
    let choice = Rc::new(Choice::new(op, given, target)?);
    CHOICES.with_borrow_mut(|choices| {
        if choices.len() >= REMEMBERED {
            choices.clear();
        }
        choices.insert(key, choice.clone());
    });
    Ok(choice)
}

/// Runs any op but a view.
pub(crate) fn run(op: &Op, inputs: &[&Array]) -> Result<SmallVec<[Array; 1]>> {
    let choice = choose(Some(op), inputs.iter().map(|&input| operand(input)).collect())?;
    if let Some(result) = run_over_copy(op, inputs, &choice)? {
        return Ok(smallvec![result]);
    }
    run_choice(&choice, inputs, 0)
}

/// Runs an op whose first `count` outputs replace as many first inputs, whose buffers nobody else is
/// using. If its kernel cannot do that, it does nothing and returns `None`.
pub(crate) fn run_over_inputs(
    op: &Op,
    inputs: &[&Array],
    count: usize,
) -> Result<Option<SmallVec<[Array; 1]>>> {
    let choice = choose(Some(op), inputs.iter().map(|&input| operand(input)).collect())?;
    let fits = |index: usize| {
        let Request { inputs, outputs, .. } = &choice.settled;
        [&inputs[index], &outputs[index]] == [&choice.given[index]; 2]
            && choice.kernel.may_overwrite(index, index)
    };
    (0..count).all(fits).then(|| run_choice(&choice, inputs, count)).transpose()
}

/// The first outputs are the `overwritten` first inputs.
#[inline]
fn run_choice(
    choice: &Choice,
    inputs: &[&Array],
    overwritten: usize,
) -> Result<SmallVec<[Array; 1]>> {
    let mut addresses: SmallVec<[Address; 16]> = SmallVec::new();
    let mut copies = Vec::new();
    for ((input, given), settled) in inputs.iter().zip(&choice.given).zip(&choice.settled.inputs) {
        if given == settled {
            addresses.push(Address(input.start()));
        } else {
            copies.push(copy(input, &settled.layout)?);
            addresses.push(Address(copies[copies.len() - 1].start()));
        }
    }
    let allocate = |(index, output): (usize, &Operand)| match index < overwritten {
        true => Ok(inputs[index].clone()),
        false => Array::unfilled(output.dtype, output.layout.clone()),
    };
    let outputs: SmallVec<[Array; 1]> =
        choice.settled.outputs.iter().enumerate().map(allocate).collect::<Result<_>>()?;
    addresses.extend(outputs.iter().map(|output| Address(output.start())));
    let bytes = choice.kernel.scratch_bytes();
    let scratch = (bytes > 0).then(|| Buffer::unfilled(bytes)).transpose()?;
    addresses.push(scratch.as_ref().map_or(Address::NULL, |scratch| Address(scratch.start())));
    // SAFETY: each array has the settled layout, inside its buffer. The scratch is new, and so is
    // each output but those that the kernel lets coincide with their inputs.
    unsafe { choice.run(&addresses)? };
    Ok(outputs)
}

/// If a large input of an elementwise op has to be copied into the layout of the one result, runs the
/// op in place on that copy.
fn run_over_copy(op: &Op, inputs: &[&Array], choice: &Choice) -> Result<Option<Array>> {
    let (Op::Map(_) | Op::Fused(_), [output]) = (op, &choice.settled.outputs[..]) else {
        return Ok(None);
    };
    let mut pairs = choice.given.iter().zip(&choice.settled.inputs);
    let is_copied = |(given, settled): (&Operand, &Operand)| {
        output.layout.numel() >= FUSED_FROM && given != settled && settled == output
    };
    let Some(copied) = pairs.position(is_copied) else { return Ok(None) };
    let result = copy(inputs[copied], &output.layout)?;
    let others =
        inputs.iter().enumerate().map(|(index, &it)| (index != copied).then(|| it.clone()));
    Ok(run_in_place(op, &others.collect::<Vec<_>>(), result.buffer(), output)?.then_some(result))
}

/// Runs an elementwise op whose one result replaces a region of a buffer that nobody else is using.
/// An input of `None` is that region. For any other op, it does nothing and returns false.
pub(crate) fn run_in_place(
    op: &Op,
    inputs: &[Option<Array>],
    buffer: &Buffer,
    region: &Operand,
) -> Result<bool> {
    let (size, layout) = (region.dtype.size(), region.layout.rebased());
    assert!(region.layout.end() * size <= buffer.len() && !layout.is_broadcast());
    let own = Operand { dtype: region.dtype, layout };
    let given: Operands =
        inputs.iter().map(|input| input.as_ref().map_or_else(|| own.clone(), operand)).collect();
    let types: SmallVec<[Type; 4]> = given.iter().map(Operand::ty).collect();
    if op.description().infer(&types)?[..] != [own.ty()] {
        return Ok(false);
    }
    let mut settled = Request::new(Target::current()?, given.clone(), &[own.ty()]);
    let is_region: Vec<bool> = inputs.iter().map(Option::is_none).collect();
    let Some(kernel) = select_in_place(op, &mut settled, &own.layout, &is_region)? else {
        return Ok(false);
    };
    let arrange = |(input, (given, settled)): (&Option<Array>, (&Operand, &Operand))| match input {
        Some(input) if given != settled => copy(input, &settled.layout).map(Some),
        _ => Ok(input.clone()),
    };
    let inputs = inputs.iter().zip(given.iter().zip(&settled.inputs)).map(arrange);
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let start = buffer.start().wrapping_add(region.layout.offset * size);
    let starts = inputs.iter().map(|input| input.as_ref().map_or(start, Array::start));
    let addresses: Vec<Address> =
        starts.map(Address).chain([Address(start), Address::NULL]).collect();
    let choice = Choice { op: Some(op.clone()), given, settled, kernel, work: OnceCell::new() };
    // SAFETY: each operand has the settled layout, inside its buffer. The kernel was told which
    // inputs are the region, and no other shares its buffer.
    unsafe { choice.run(&addresses)? };
    Ok(true)
}

/// Copies an array into a new buffer, in a dense layout.
pub(crate) fn copy(source: &Array, layout: &Layout) -> Result<Array> {
    let result = Array::unfilled(source.dtype(), layout.clone())?;
    copy_into(source, result.buffer(), layout)?;
    Ok(result)
}

/// Copies an array into a region of a buffer that nobody else is using.
pub(crate) fn copy_into(source: &Array, buffer: &Buffer, region: &Layout) -> Result<()> {
    let size = source.dtype().size();
    assert!(source.shape() == &region.shape[..] && region.end() * size <= buffer.len());
    assert!(!region.is_broadcast() && !std::ptr::eq(&**source.buffer(), buffer));
    let destination = Operand { dtype: source.dtype(), layout: region.rebased() };
    let choice = choose(None, [operand(source), destination].into_iter().collect())?;
    let to = Address(buffer.start().wrapping_add(region.offset * size));
    // SAFETY: both layouts lie inside their buffers, which are distinct.
    unsafe { choice.run(&[Address(source.start()), to, Address::NULL]) }
}
