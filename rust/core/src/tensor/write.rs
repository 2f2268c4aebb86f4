//! In-place writes. A write makes a new value of the base, which its views then derive from.

use super::{Buffer, Content, Data, Device, History, Layout, Storage, Tensor, Tuple, Value};
use crate::autodiff;
use crate::backend::eager;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::recorder::misplaced;
use crate::ops::View;

impl Tensor {
    /// Overwrites every element. `value` is broadcast and converted to this tensor's type and device,
    /// and its gradient flows through the tensor from now on.
    pub fn write(&self, value: &Value) -> Result<()> {
        let this = self.local()?;
        let ty = this.ty();
        let value =
            value.converted(ty.dtype, this.device())?.broadcast_to(&ty.shape).map_err(|_| {
                Error::Value(format!(
                    "cannot write a value of shape {} into a tensor of shape {}; reshape the value",
                    Tuple(value.shape()),
                    Tuple(&ty.shape)
                ))
            })?;
        this.check_writable()?;
        let (base, first) = match &this.state().history {
            History::View { base, first, .. } => (base.clone(), Some(*first)),
            _ => (Self::clone(&this), None),
        };
        if !autodiff::is_grad_enabled() || !(value.requires_grad() || base.requires_grad()?) {
            return this.store(&value.detach());
        }
        if matches!(base.state().history, History::Leaf(_)) {
            bail!(
                Autograd,
                "a leaf tensor that requires grad, or a view of one, cannot be changed in place; \
                 do it under no_grad(), or on a clone()"
            );
        }
        let views = first.map_or_else(Vec::new, |first| this.state().views[first..].to_vec());
        let whole = if views.is_empty() { value } else { embed(base.read()?, &views, value)? };
        base.store(&whole.detach())?;
        let edge = whole.edge.map(|edge| edge.alias(base.ty())).transpose()?;
        base.set_history(edge.map_or(History::None, History::Computed));
        Ok(())
    }

    /// Replaces the value by `change` of it, as PyTorch's methods with a trailing underscore do.
    pub fn update<E: From<Error>>(
        &self,
        change: impl FnOnce(&Value) -> std::result::Result<Value, E>,
    ) -> std::result::Result<(), E> {
        let new = change(&self.read_for_update()?)?;
        Ok(self.write_update(&new)?)
    }

    fn read_for_update(&self) -> Result<Value> {
        // The tape may save the old value, which must not count as changed by this very write.
        let mut old = Value { stamp: None, ..self.read()? };
        if let Data::Concrete(array) = &mut old.data
            && array.buffer().is_foreign()
            && autodiff::is_grad_enabled()
        {
            *array = array.owned_as(&array.layout().compact())?;
        }
        Ok(old)
    }

    fn write_update(&self, new: &Value) -> Result<()> {
        let old = self.ty();
        ensure!(
            new.dtype().category() <= old.dtype().category(),
            Type,
            "an in-place op gave {}, which a tensor of {} cannot hold; convert the tensor first",
            new.dtype(),
            old.dtype()
        );
        ensure!(
            new.shape() == old.shape(),
            Value,
            "an in-place op gave shape {}, but the tensor has shape {}; use the out-of-place op",
            Tuple(new.shape()),
            Tuple(old.shape())
        );
        if new.is_on_gpu() && self.device() != new.device {
            return Err(misplaced(format!(
                "an in-place op has an operand on the GPU, but its {old} tensor is on the CPU; \
                 move that with to('gpu'), or use the out-of-place op"
            )));
        }
        self.write(new)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let state = self.state();
        if let Some(mend) = state.storage.read_only {
            bail!(Value, "this tensor is a read-only snapshot; {mend}");
        }
        let mut shape = state.storage.layout.shape.clone();
        for view in &state.views {
            let next = view.output_shape(&shape);
            ensure!(
                !matches!(view, View::Expand(_))
                    || next.iter().product::<usize>() <= shape.iter().product(),
                Value,
                "cannot write into an expanded tensor, whose elements share memory; clone() it first"
            );
            shape = next;
        }
        Ok(())
    }

    /// The sizes of the buffers that [`Tensor::store`] may allocate for a value in `layout`.
    pub(crate) fn copies_to_store(&self, layout: &Layout) -> impl Iterator<Item = usize> + use<> {
        let state = self.state();
        let count = match state.views.len() {
            _ if state.storage.device == Some(Device::Gpu) => 0,
            0 => usize::from(!layout.same_strides(&state.storage.layout)),
            _ if View::trace_layout(&state.views, &state.storage.layout).is_some() => 1,
            views => 2 * views + 1,
        };
        std::iter::repeat_n(state.storage.layout.numel() * state.storage.dtype.size(), count)
    }

    /// Puts a value of this local tensor's type and device into the storage, and leaves the history alone.
    pub(crate) fn store(&self, value: &Value) -> Result<()> {
        let (storage, views) = {
            let state = self.state();
            (state.storage.clone(), state.views.clone())
        };
        if views.is_empty() {
            return storage.replace(value);
        }
        if let Some(region) = View::trace_layout(&views, &storage.layout)
            && store_region(&storage, &region, value)?
        {
            return Ok(());
        }
        storage.replace(&embed(storage.load(), &views, value.clone())?)
    }
}

/// Writes into memory without touching the rest of it. Returns false if the storage has no memory.
fn store_region(storage: &Storage, region: &Layout, value: &Value) -> Result<bool> {
    let Content::Memory(buffer) = &mut *storage.exclusive() else { return Ok(false) };
    let mut source = value.array()?.clone();
    if source.buffer().is_foreign() {
        // It may overlap the region.
        source = source.owned_as(&source.layout().compact())?;
    }
    Buffer::unshare(buffer)?;
    eager::copy_into(&source, buffer, region)?;
    storage.bump();
    Ok(true)
}

/// `whole`, with the part that `views` show replaced by `part`.
fn embed(whole: Value, views: &[View], part: Value) -> Result<Value> {
    let mut outer = vec![whole];
    for view in &views[..views.len() - 1] {
        outer.push(outer[outer.len() - 1].view(view)?);
    }
    views.iter().zip(&outer).rev().try_fold(part, |part, (view, outer)| view.invert(outer, &part))
}
