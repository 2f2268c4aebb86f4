//! In-place ops that write over the old numbers as they read them, and so need no second buffer.

use std::sync::Arc;

use super::Tensor;
use crate::backend::{Operand, cpu};
use crate::base::{Device, Layout, Result, View};
use crate::ir::Op;
use crate::memory::{Array, Buffer};
use crate::value::fusion::{LastStep, run_to_last_step};
use crate::value::{Content, Fusable, Value, autodiff, can_fuse, noted, recorder};

impl Tensor {
    /// [`Tensor::update`] by `change([old, operands..])`. If no tape is kept, eager mode fuses the ops
    /// of `change` on the CPU, and the last of them writes straight into this tensor.
    #[doc(hidden)]
    pub fn update_fused(&self, change: &Fusable, mut operands: Vec<Value>) -> Result<()> {
        let this = self.local()?;
        let is_tracked = autodiff::is_grad_enabled()
            && (this.base().state().hides_history
                || this.base().requires_grad()?
                || operands.iter().any(Value::requires_grad));
        let is_plain = this.device() != Some(Device::Gpu) && !this.is_mapped();
        if is_tracked || !can_fuse(&operands) || !is_plain {
            return this.update(|old| {
                operands.insert(0, old.clone());
                Result::Ok(change(&operands)?.remove(0))
            });
        }
        operands.insert(0, this.read_detached()?);
        let mut step = run_to_last_step(|| Ok(noted(change, &operands)?.remove(0)))?;
        drop(operands);
        if this.check_writable().is_ok() && this.overwrite(&mut step)? {
            this.count_write();
            return Ok(());
        }
        this.write_update(&step.finish()?)
    }

    /// Applies an op to some tensors and then to `others`, and its first outputs write straight into those
    /// tensors. Returns the other outputs. It does nothing, and returns `None`, unless this is eager and on
    /// the CPU, each tensor is a whole storage, and nothing else can see their memory.
    pub(super) fn overwrite_all<const N: usize>(
        op: &Op,
        tensors: [&Self; N],
        others: &[Value],
    ) -> Result<Option<Vec<Value>>> {
        let is_plain = |it: &&Self| it.state().views.is_empty() && it.device() != Some(Device::Gpu);
        if !can_fuse(others) || !tensors.iter().all(is_plain) {
            return Ok(None);
        }
        let storages = tensors.map(|tensor| tensor.state().storage.clone());
        // A replay locks its storages in this order too.
        let mut order: [usize; N] = std::array::from_fn(|index| index);
        order.sort_by_key(|&index| Arc::as_ptr(&storages[index]));
        if order.windows(2).any(|pair| Arc::ptr_eq(&storages[pair[0]], &storages[pair[1]])) {
            return Ok(None);
        }
        let mut locks = order.map(|index| (index, storages[index].exclusive()));
        locks.sort_by_key(|lock| lock.0);
        let mut arrays = Vec::new();
        for ((_, content), storage) in locks.iter_mut().zip(&storages) {
            let Content::Memory(buffer) = &mut **content else { return Ok(None) };
            if !Buffer::is_exclusive(buffer) {
                return Ok(None);
            }
            arrays.push(Array::new(buffer.clone(), storage.dtype, storage.layout.clone()));
        }
        let inputs = arrays.iter().map(Ok).chain(others.iter().map(Value::array));
        let Some(outputs) =
            cpu::eager::run_over_inputs(op, &inputs.collect::<Result<Vec<_>>>()?, N)?
        else {
            return Ok(None);
        };
        storages.iter().for_each(|storage| storage.note_write());
        let rest = outputs.into_iter().skip(N).map(Value::from).collect();
        drop((arrays, locks));
        tensors.iter().for_each(|tensor| tensor.count_write());
        Ok(Some(rest))
    }

    /// Zeroes the matrices `above` a diagonal, or else below it, and touches no other element. It
    /// returns false, and does nothing, unless that is a plain write into the CPU's memory.
    #[doc(hidden)]
    pub fn zero_triangle(&self, diagonal: i64, above: bool) -> Result<bool> {
        let is_tracked = autodiff::is_grad_enabled() && self.base().requires_grad()?;
        if recorder::is_open() || is_tracked || self.is_mapped() {
            return Ok(false);
        }
        let storage = self.local()?.state().storage.clone();
        let region = View::trace_layout(&self.state().views, &storage.layout)
            .filter(|it| it.rank() >= 2 && it.numel() > 0 && storage.device != Some(Device::Gpu));
        let Some(region) = region else { return Ok(false) };
        self.write_by(&self.placeholder()?.detach(), false, || {
            storage.write_in_place([], |buffer, _| {
                cpu::zero_triangle(buffer, &region, storage.dtype.size(), diagonal, above);
                Ok(())
            })?;
            self.count_write();
            Ok(())
        })?;
        Ok(true)
    }

    /// Runs the step into this local tensor's memory, if nothing else can see that and the step
    /// reads each element of it only for its own place. Otherwise it returns false.
    fn overwrite(&self, step: &mut LastStep) -> Result<bool> {
        let (storage, views) = {
            let state = self.state();
            (state.storage.clone(), state.views.clone())
        };
        let (Some(op), Some(layout)) = (&step.op, View::trace_layout(&views, &storage.layout))
        else {
            return Ok(false);
        };
        let Content::Memory(buffer) = &mut *storage.exclusive() else { return Ok(false) };
        let is_region = |input: &Array, layout: &Layout| {
            Arc::ptr_eq(input.buffer(), buffer)
                && input.layout().same_strides(layout)
                && input.layout().offset == layout.offset
        };
        let inputs = step.inputs.drain(..).map(|it| (!is_region(&it, &layout)).then_some(it));
        let inputs: Vec<Option<Array>> = inputs.collect();
        let region = Operand { dtype: storage.dtype, layout };
        if Buffer::is_exclusive(buffer) && cpu::eager::run_in_place(op, &inputs, buffer, &region)? {
            storage.note_write();
            return Ok(true);
        }
        let own = || Array::new(buffer.clone(), region.dtype, region.layout.clone());
        step.inputs = inputs.into_iter().map(|input| input.unwrap_or_else(own)).collect();
        Ok(false)
    }
}
