//! In-place ops that write over the old numbers as they read them, and so need no second buffer.

use std::sync::Arc;

use super::Tensor;
use crate::backend::{Operand, cpu};
use crate::base::{Device, Layout, Result, View};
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
        if is_tracked || !can_fuse(&operands) || this.device() == Some(Device::Gpu) {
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

    /// Zeroes the matrices `above` a diagonal, or else below it, and touches no other element. It
    /// returns false, and does nothing, unless that is a plain write into the CPU's memory.
    #[doc(hidden)]
    pub fn zero_triangle(&self, diagonal: i64, above: bool) -> Result<bool> {
        if recorder::is_open() || (autodiff::is_grad_enabled() && self.base().requires_grad()?) {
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
