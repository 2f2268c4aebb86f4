//! A tensor's part in differentiation: whether it requires grad, and its `grad`.

use std::sync::Arc;

use super::{History, Tensor, Tracking, stand_in};
use crate::backend::cpu;
use crate::base::{DType, Device, Layout, Result, Tuple, Type, View, ensure};
use crate::ir::{Gather, Op, Scatter};
use crate::memory::{Array, Buffer};
use crate::value::autodiff::{self, Options};
use crate::value::{Content, Data, Storage, Value};

#[derive(Clone)]
pub(crate) enum GradSlot {
    Empty,
    Filled(Tensor),
    /// It becomes a tensor when it is first asked for.
    Rows(Arc<GradRows>),
    /// The tensor stands for one outside the trace, whose `grad` the trace has not asked about.
    Outside,
}

/// A gradient whose row `i` is row `slots[i]` of `sums`, whose last row is zeros.
pub(crate) struct GradRows {
    pub sums: Array,
    pub slots: Array,
    pub device: Option<Device>,
}

impl GradRows {
    fn whole(&self) -> Result<Tensor> {
        let layout = Layout::row_major(&[self.slots.shape()[0], self.sums.shape()[1]]);
        let (slots, of_zeros) = (self.slots.to_vec::<i64>()?, self.sums.shape()[0] as i64 - 1);
        let (rows, slots): (Vec<i64>, Vec<i64>) =
            (0..).zip(slots).filter(|it| it.1 != of_zeros).unzip();
        let index = |places: &[i64]| {
            let shape = [places.len(), layout.shape[1]];
            Array::from_slice(&[places.len(), 1], places)?.view(&View::Expand(shape[..].into()))
        };
        let sums =
            cpu::eager::run(&Op::Gather(Gather { axis: 0 }), &[&self.sums, &index(&slots)?])?;
        let zeros = Value::zeros(&Type::new(self.sums.dtype(), &layout.shape)?)?;
        let scatter = Op::Scatter(Scatter { axis: 0, add: false });
        let whole =
            cpu::eager::run(&scatter, &[zeros.array()?, &index(&rows)?, &sums[0]])?.remove(0);
        let content = Content::Memory(whole.owned_as(&layout)?.into_buffer());
        Ok(Tensor::of_storage(Storage::of(self.sums.dtype(), self.device, layout, content)))
    }
}

impl Tensor {
    /// Whether a gradient flows back through it.
    pub fn requires_grad(&self) -> Result<bool> {
        Ok(self.local()?.tracking() != Tracking::Off)
    }

    /// Whether it was made directly, and not computed from a tensor that requires grad.
    pub fn is_leaf(&self) -> Result<bool> {
        Ok(self.local()?.tracking() != Tracking::Computed)
    }

    /// Whether reading its numbers would cut off a gradient that a backward pass could compute. What
    /// follows from the results of compiled functions alone does not count, as those serve inference.
    pub fn is_differentiable(&self) -> Result<bool> {
        Ok(self.local()?.edge()?.is_some_and(|edge| edge.has_eager_leaf()))
    }

    /// Makes a leaf gather gradients, or stop.
    pub fn set_requires_grad(&self, required: bool) -> Result<()> {
        let this = self.local()?;
        match (this.tracking(), required) {
            (Tracking::Off, true) => {
                let dtype = this.dtype();
                ensure!(
                    dtype.is_float(),
                    Type,
                    "only float tensors can require grad, and this one is {dtype}; use float()"
                );
                this.make_leaf();
            }
            (Tracking::Leaf, false) => this.set_history(History::None),
            (tracking, _) => {
                ensure!(
                    required || tracking == Tracking::Off,
                    Autograd,
                    "requires_grad can be turned off only on a leaf; use detach() on a result"
                );
            }
        }
        Ok(())
    }

    /// Makes it a tensor that does not require grad, whatever it was computed from.
    #[doc(hidden)]
    pub fn forget_history(&self) {
        self.set_history(History::None);
    }

    /// The gradient gathered so far.
    pub fn grad(&self) -> Result<Option<Self>> {
        let this = self.local()?;
        if matches!(this.state().grad, GradSlot::Outside) {
            stand_in::grad_of(&this)
        } else {
            this.own_grad()
        }
    }

    /// As [`Tensor::grad`], with no regard to traces.
    pub(crate) fn own_grad(&self) -> Result<Option<Self>> {
        let slot = &mut self.state().grad;
        if let GradSlot::Rows(rows) = slot {
            *slot = GradSlot::Filled(rows.whole()?);
        }
        Ok(if let GradSlot::Filled(grad) = slot { Some(grad.clone()) } else { None })
    }

    pub(crate) fn has_grad(&self) -> bool {
        !matches!(self.state().grad, GradSlot::Empty)
    }

    /// Replaces or clears the gradient.
    pub fn set_grad(&self, grad: Option<&Self>) -> Result<()> {
        let this = self.local()?;
        autodiff::check_not_in_trial("sets a grad")?;
        let grad = grad.map(Self::local).transpose()?;
        if let Some(grad) = &grad {
            let (ty, given) = (this.ty(), grad.ty());
            ensure!(given.dtype == ty.dtype, Type, "a {ty} tensor cannot take a {given} gradient");
            ensure!(given.shape == ty.shape, Value, "a {ty} tensor cannot take a {given} gradient");
            let [own, given] = [&this, grad].map(|tensor| tensor.device().unwrap_or_default());
            ensure!(
                own == given,
                Device,
                "a tensor on the {own} cannot take a gradient on the {given}; move it with to('{own}')"
            );
            ensure!(
                grad.id() != this.id(),
                Value,
                "a tensor cannot be its own gradient; clone() it"
            );
        }
        this.put_grad(grad.map(std::borrow::Cow::into_owned));
        Ok(())
    }

    pub(crate) fn put_grad(&self, grad: Option<Self>) {
        let slot = grad.map_or(GradSlot::Empty, GradSlot::Filled);
        let old = std::mem::replace(&mut self.state().grad, slot);
        drop(old);
    }

    pub(crate) fn put_rows(&self, rows: GradRows) {
        let old = std::mem::replace(&mut self.state().grad, GradSlot::Rows(Arc::new(rows)));
        drop(old);
    }

    /// Makes `buffer` the contents of `grad` and leaves the old contents in its place, if `grad` has
    /// this layout and nothing else can see it. That spares a replay the making of a new tensor.
    pub(crate) fn refill_grad(
        &self,
        dtype: DType,
        layout: &Layout,
        buffer: &mut Arc<Buffer>,
    ) -> bool {
        let state = self.state();
        let GradSlot::Filled(grad) = &state.grad else { return false };
        if !grad.is_unique() {
            return false;
        }
        // Nobody else can reach `grad`, so nobody waits for these locks.
        let grad = &mut *grad.state();
        let is_plain = grad.views.is_empty()
            && matches!((&grad.history, &grad.grad), (History::None, GradSlot::Empty));
        is_plain
            && Arc::get_mut(&mut grad.storage)
                .is_some_and(|storage| storage.refill(dtype, layout, buffer))
    }

    /// Adds the gradient of this tensor, times `seed`, to the `grad` of every leaf that it depends
    /// on. If it fails, no `grad` has changed.
    pub fn backward(&self, seed: Option<&Value>, options: Options) -> Result<()> {
        let root = autodiff::Root::new(&self.read()?, seed)?;
        super::backward(&[root], options)
    }

    /// What `grad` is to become once `addend` is added: a new tensor, or a new value for the old.
    fn gathered(&self, addend: &Value) -> Result<Gathered> {
        ensure!(
            addend.ty() == self.ty(),
            Autograd,
            "a tensor of shape {} changed its type after the forward pass; run that again",
            Tuple(addend.shape())
        );
        let addend = &addend.placed(self.device())?;
        let new = |value: &Value| Self::with_layout(value, Some(&self.memory_layout()));
        Ok(match self.grad()? {
            // The gradients of joined tensors stay where they are, in that of the join.
            None => Gathered::New(match &addend.data {
                Data::Concrete(array) => {
                    let data = Data::Concrete(array.as_part().unwrap_or_else(|| array.clone()));
                    new(&Value { data, ..addend.clone() })?
                }
                _ => new(addend)?,
            }),
            Some(old) if autodiff::is_grad_enabled() => {
                Gathered::New(new(&old.read()?.add(addend)?)?)
            }
            Some(old) => {
                old.check_writable()?;
                let sum = old.read()?.add(addend)?.converted(old.dtype(), old.device())?;
                Gathered::Sum(old, sum)
            }
        })
    }
}

/// A change to a `grad` that is computed and not yet made.
enum Gathered {
    New(Tensor),
    Sum(Tensor, Value),
}

/// Adds each value to the `grad` of its tensor. All is computed before any `grad` changes.
pub(crate) fn accumulate(addends: &[(Tensor, Value)]) -> Result<()> {
    // What tells whether an earlier addition has changed a `grad`, as it does to one that is shared.
    let mark = |tensor: &Tensor| {
        let describe = |grad: Tensor| {
            let storage = grad.state().storage.clone();
            (grad.id(), storage.writes(), storage.foreign.is_some())
        };
        Result::Ok(tensor.grad()?.map(describe))
    };
    let changes =
        addends.iter().map(|(tensor, addend)| Ok((tensor.gathered(addend)?, mark(tensor)?)));
    for ((change, before), (tensor, addend)) in
        changes.collect::<Result<Vec<_>>>()?.into_iter().zip(addends)
    {
        let stands = before == mark(tensor)? && !before.is_some_and(|(.., is_foreign)| is_foreign);
        match if stands { change } else { tensor.gathered(addend)? } {
            Gathered::New(grad) => tensor.put_grad(Some(grad)),
            Gathered::Sum(grad, sum) => grad.store(&sum)?,
        }
    }
    Ok(())
}
