//! Running one op, or one copy, at once on the device that is to do it.

use smallvec::{SmallVec, smallvec};

use super::{cpu, gpu};
use crate::base::{Device, Layout, Result};
use crate::ir::Op;
use crate::memory::{Array, Buffer};

/// Runs any op but a view.
#[inline]
pub(crate) fn run(op: &Op, inputs: &[&Array], device: Device) -> Result<SmallVec<[Array; 1]>> {
    match (op, device) {
        (Op::Transfer(_), _) => Ok(smallvec![inputs[0].to_device(device)?]),
        (_, Device::Cpu) => cpu::eager::run(op, inputs),
        (_, Device::Gpu) => gpu::eager::run(op, inputs, gpu::Mode::Eager),
    }
}

/// Runs a matmul op on each pair of factors on the host, with small ones sharing one dispatch.
pub(crate) fn run_products(op: &Op, pairs: &[[&Array; 2]]) -> Result<Vec<Array>> {
    cpu::run_products(op, pairs)
}

/// Copies an array into a new buffer beside it, in a dense layout.
pub(crate) fn copy(source: &Array, layout: &Layout) -> Result<Array> {
    if source.is_on_gpu() {
        gpu::eager::copy(source, layout)
    } else {
        cpu::eager::copy(source, layout)
    }
}

/// Copies an array into a region of a buffer beside it that nobody else is using.
pub(crate) fn copy_into(source: &Array, buffer: &Buffer, region: &Layout) -> Result<()> {
    match source.is_on_gpu() {
        true => gpu::eager::copy_into(source, buffer, region),
        false => cpu::eager::copy_into(source, buffer, region),
    }
}
