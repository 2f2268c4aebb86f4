//! In-place writes. A write changes the part of the storage that the tensor sees, and gives the
//! tensor's base a history that holds the write.

use std::sync::Arc;

use super::{History, Tensor};
use crate::backend::eager;
use crate::base::{Device, Error, Layout, Result, Tuple, View, bail, ensure};
use crate::ir::{Op, Update};
use crate::value::autodiff::{self, Edge};
use crate::value::recorder::misplaced;
use crate::value::{Content, Data, Value};

/// PyTorch keeps the history of a value that is wholly overwritten, and sends zeros back along it.
/// A tensor does so this many times. After that it is a buffer, which would keep every step's tape.
const LINKED_OVERWRITES: u8 = 4;

impl Tensor {
    /// Overwrites every element. `value` is broadcast and converted to this tensor's type and device,
    /// and its gradient flows through the tensor from now on.
    pub fn write(&self, value: &Value) -> Result<()> {
        self.local()?.write_local(value, true)
    }

    fn write_local(&self, value: &Value, replaces: bool) -> Result<()> {
        let ty = self.ty();
        let value =
            value.converted(ty.dtype, self.device())?.broadcast_to(&ty.shape).map_err(|_| {
                Error::Value(format!(
                    "cannot write a value of shape {} into a tensor of shape {}; reshape the value",
                    Tuple(value.shape()),
                    Tuple(&ty.shape)
                ))
            })?;
        let value = self.align_with(value)?;
        self.write_by(&value, replaces, || self.store(&value.detach()))
    }

    /// Runs `store`, which gives this local tensor the numbers of `new`, and notes that on the tape.
    /// If `replaces`, then `new` does not derive from the old value.
    pub(super) fn write_by(
        &self,
        new: &Value,
        replaces: bool,
        store: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.check_writable()?;
        let base = self.base();
        ensure!(
            !(autodiff::is_grad_enabled() && base.state().hides_history),
            Autograd,
            "this view was taken under no_grad() from a tensor that requires grad, so backward would \
             miss a write into it; take the view and write it both inside no_grad(), or both outside"
        );
        if !autodiff::is_grad_enabled() || !(new.requires_grad() || base.requires_grad()?) {
            return store();
        }
        self.check_not_leaf()?;
        let (views, old) = (self.views_of_base(), base.placeholder()?);
        let is_whole = !views.iter().any(|view| matches!(view, View::Slice(_)));
        let written = embed(old.clone(), &views, new.placeholder()?, |region, whole, part| {
            Op::Update(Update { region: region.clone() }).record_only(&[whole, part])
        })?;
        store()?;
        let replaced = old.edge.filter(|edge| {
            is_whole && (replaces || !new.requires_grad()) && !edge.is_any_barrier() && {
                let count = &mut base.state().overwrites;
                *count = count.saturating_add(1);
                *count <= LINKED_OVERWRITES
            }
        });
        let edge = Edge::overwrite(written.edge, replaced);
        base.set_history(edge.map_or(History::None, History::Computed));
        // A view that retains its gradient moves to its new edge at once.
        self.edge().map(drop)
    }

    pub(crate) fn check_not_leaf(&self) -> Result<()> {
        ensure!(
            !matches!(self.base().state().history, History::Leaf(_)),
            Autograd,
            "a leaf tensor that requires grad, or a view of one, cannot be changed in place; \
             do it under no_grad(), or on a clone()"
        );
        Ok(())
    }

    /// The edge through which an in-place op reads this local tensor. As in PyTorch, that of a view
    /// leads straight to the base.
    fn edge_for_update(&self) -> Result<Option<Edge>> {
        let (base, views) = (self.base(), self.views_of_base());
        match base.edge()? {
            Some(edge) if !views.is_empty() => {
                autodiff::record_views(edge, base.ty(), &views).map(Some)
            }
            edge => Ok(edge),
        }
    }

    /// What an in-place op reads of this local tensor, without the numbers.
    pub(super) fn placeholder(&self) -> Result<Value> {
        Value::placeholder_of(&self.ty(), self.device(), self.edge_for_update()?)
    }

    /// Replaces the value by `change` of it, as PyTorch's methods with a trailing underscore do.
    pub fn update<E: From<Error>>(
        &self,
        change: impl FnOnce(&Value) -> std::result::Result<Value, E>,
    ) -> std::result::Result<(), E> {
        let this = self.local()?;
        let new = change(&this.read_for_update()?)?;
        Ok(this.write_update(&new)?)
    }

    fn read_for_update(&self) -> Result<Value> {
        // The tape may save the old value, which must not count as changed by this very write.
        let mut old = Value { stamp: None, edge: self.edge_for_update()?, ..self.read_detached()? };
        if let Data::Concrete(array) = &mut old.data
            && array.buffer().is_foreign()
            && autodiff::is_grad_enabled()
        {
            *array = array.owned_as(&array.layout().compact())?;
        }
        Ok(old)
    }

    pub(super) fn write_update(&self, new: &Value) -> Result<()> {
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
        self.write_local(new, false)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let state = self.state();
        if let Some(fix) = state.storage.read_only {
            bail!(Value, "this tensor is a read-only snapshot; {fix}");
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

    /// Puts a value of this local tensor's type and device into the storage, and leaves the history
    /// alone.
    pub(crate) fn store(&self, value: &Value) -> Result<()> {
        let (storage, views) = {
            let state = self.state();
            (state.storage.clone(), state.views.clone())
        };
        if views.is_empty() {
            storage.replace(value)?;
        } else {
            let is_stored = match (View::trace_layout(&views, &storage.layout), &value.data) {
                (Some(region), Data::Concrete(array)) => storage
                    .write_in_place([array], |buffer, sources| {
                        eager::copy_into(&sources[0], buffer, &region)
                    })?,
                _ => false,
            };
            if !is_stored {
                storage.replace(&embed(storage.load(), &views, value.clone(), View::invert)?)?;
            }
        }
        self.count_write();
        Ok(())
    }

    pub(super) fn count_write(&self) {
        let state = self.state();
        state.counter.bump(&state.storage);
    }

    /// `value`, as a copy if it is a part of this tensor's memory. A value is a snapshot, so while it
    /// lives a write has to copy all of that memory.
    #[doc(hidden)]
    pub fn unaliased(&self, mut value: Value) -> Result<Value> {
        let storage = self.state().storage.clone();
        if let (Data::Concrete(array), Content::Memory(buffer)) =
            (&mut value.data, &*storage.shared())
            && Arc::ptr_eq(array.buffer(), buffer)
        {
            *array = array.disjoint_from(buffer)?;
        }
        Ok(value)
    }
}

/// `whole`, with the part that `views` show replaced by `part`. `update` does that for one slice.
fn embed(
    whole: Value,
    views: &[View],
    part: Value,
    update: impl Fn(&View, &Value, &Value) -> Result<Value>,
) -> Result<Value> {
    let mut outer = vec![whole];
    for view in &views[..views.len().saturating_sub(1)] {
        outer.push(outer[outer.len() - 1].view(view)?);
    }
    views.iter().zip(&outer).rev().try_fold(part, |part, (view, outer)| match view {
        View::Slice(_) => update(view, outer, &part),
        _ => view.invert(outer, &part),
    })
}
