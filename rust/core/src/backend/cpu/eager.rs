//! Running one op at once, on buffers from the pool.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Address, Kernel, Operand, Request, Target, copy_kernel, select};
use crate::error::Result;
use crate::ops::Op;
use crate::tensor::{Array, Buffer, Layout, Type};

/// The most choices that a thread remembers. A training step makes a few hundred.
const REMEMBERED: usize = 2048;

/// The kernel that was chosen for an op and the layouts of its inputs.
struct Choice {
    op: Op,
    given: SmallVec<[Operand; 4]>,
    settled: Request,
    kernel: Box<dyn Kernel>,
}

thread_local! {
    static CHOICES: RefCell<FxHashMap<u64, Rc<Choice>>> = RefCell::default();
}

fn operand(array: &Array) -> Operand {
    Operand { dtype: array.dtype(), layout: array.layout().rebased() }
}

fn choose(op: &Op, inputs: &[&Array]) -> Result<Rc<Choice>> {
    let target = Target::current()?;
    let given: SmallVec<[Operand; 4]> = inputs.iter().map(|&input| operand(input)).collect();
    let key = FxBuildHasher.hash_one((target, op, &given));
    if let Some(choice) = CHOICES.with_borrow(|choices| choices.get(&key).cloned())
        && (choice.settled.target, &choice.op, &choice.given) == (target, op, &given)
    {
        return Ok(choice);
    }
    let types: SmallVec<[Type; 4]> = given.iter().map(Operand::ty).collect();
    let mut settled = Request::new(target, given.clone(), &op.primitive().infer(&types)?);
    let kernel = select(op, &mut settled)?;
    let choice = Rc::new(Choice { op: op.clone(), given, settled, kernel });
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
    let choice = choose(op, inputs)?;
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
    let allocate = |output: &Operand| Array::unfilled(output.dtype, output.layout.clone());
    let outputs: SmallVec<[Array; 1]> =
        choice.settled.outputs.iter().map(allocate).collect::<Result<_>>()?;
    addresses.extend(outputs.iter().map(|output| Address(output.start())));
    let bytes = choice.kernel.scratch_bytes();
    let scratch = (bytes > 0).then(|| Buffer::unfilled(bytes)).transpose()?;
    addresses.push(scratch.as_ref().map_or(Address::NULL, |scratch| Address(scratch.start())));
    // SAFETY: each array has the settled layout, inside its buffer. Outputs and scratch are new.
    unsafe { choice.kernel.run(&addresses)? };
    Ok(outputs)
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
    let kernel = copy_kernel(Target::current()?, &operand(source), &region.rebased());
    let to = Address(buffer.start().wrapping_add(region.offset * size));
    // SAFETY: both layouts lie inside their buffers, which are distinct.
    unsafe { kernel.run(&[Address(source.start()), to, Address::NULL]) }
}
