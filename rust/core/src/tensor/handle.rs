//! The tensor that users hold: a storage, the views that lead from it, and a history.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::{
    Array, Content, DType, Data, Device, GradSlot, Layout, Shape, Stamp, Storage, Tuple, Type,
    Value,
};
use crate::autodiff::{self, Edge};
use crate::capture;
use crate::error::{Result, ensure};
use crate::graph::recorder::{self, TraceId};
use crate::ops::View;
use crate::sync::lock;

/// How a tensor's gradient flows.
#[derive(Clone)]
pub(crate) enum History {
    None,
    /// It gathers its gradient in its own `grad`.
    Leaf(Edge),
    Computed(Edge),
    /// It is `base` seen through the views from index `first` on. `derived` holds the edge that was
    /// last made for it, beside the edge of the base that it was made from.
    View {
        base: Tensor,
        first: usize,
        derived: Option<(Edge, Edge)>,
    },
}

/// What a plan needs to know of a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tracking {
    Off,
    Leaf,
    Computed,
}

pub(crate) struct State {
    pub storage: Arc<Storage>,
    pub views: Vec<View>,
    /// The strides that PyTorch would give this tensor if the storage were row-major.
    pub logical: Layout,
    pub history: History,
    pub grad: GradSlot,
}

struct Inner {
    /// The trace that made it. Outside that trace it is unusable.
    birth: Option<TraceId>,
    /// The count of rebindings, above two bits for the kind of history. Plans guard on it.
    signature: AtomicU64,
    state: Mutex<State>,
}

/// A mutable tensor with PyTorch's semantics: views see writes, and gradients gather in leaves.
/// Cloning gives another handle to the same tensor.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

/// A handle that does not keep its tensor alive.
pub(crate) struct WeakTensor(Weak<Inner>);

impl WeakTensor {
    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }
}

impl Tensor {
    pub(crate) fn assemble(storage: Arc<Storage>, views: Vec<View>, logical: Layout) -> Self {
        let state =
            State { storage, views, logical, history: History::None, grad: GradSlot::Empty };
        let (birth, signature) = (recorder::current(), AtomicU64::new(0));
        Self(Arc::new(Inner { birth, signature, state: Mutex::new(state) }))
    }

    pub(crate) fn of_storage(storage: Storage) -> Self {
        let logical = Layout::row_major(&storage.layout.shape);
        Self::assemble(Arc::new(storage), Vec::new(), logical)
    }

    pub(crate) fn with_layout(value: &Value, layout: Option<&Layout>) -> Result<Self> {
        let tensor = Self::of_storage(Storage::new(value, layout)?);
        if let Some(edge) = value.edge.as_ref().filter(|_| autodiff::is_grad_enabled()) {
            let is_copy = value.stamp.as_ref().is_some_and(|stamp| !stamp.is_unclaimed());
            let edge = if is_copy { edge.clone().alias(value.ty())? } else { edge.clone() };
            tensor.set_history(History::Computed(edge));
        }
        Ok(tensor)
    }

    /// A tensor that holds `value`, in a storage of its own.
    pub fn new(value: &Value) -> Result<Self> {
        Self::with_layout(value, None)
    }

    /// As [`Tensor::new`], with the axes laid out in memory in `order`, outermost first. The order
    /// changes speed and nothing else.
    pub fn with_order(value: &Value, order: &[usize]) -> Result<Self> {
        View::permutation(value.rank(), order)?;
        Self::with_layout(value, Some(&Layout::ordered(value.shape(), order.iter().copied())))
    }

    /// A tensor that reads and writes the memory of an array from [`Array::from_foreign`]. Any
    /// other array is held as [`Tensor::new`] holds it.
    pub fn sharing(array: Array) -> Result<Self> {
        let whole = array.layout().is_row_major() && array.buffer().len() == array.ty().bytes();
        if !whole || array.is_on_gpu() {
            return Self::new(&array.into());
        }
        let (dtype, layout) = (array.dtype(), Layout::row_major(array.shape()));
        let content = Content::Memory(array.into_buffer());
        // Shared memory outlives a trace, so a trace captures it as state.
        Ok(recorder::untraced(|| {
            Self::of_storage(Storage::of(dtype, Some(Device::Cpu), layout, content))
        }))
    }

    /// A copy, off the tape, that refuses writes and offers `mend` instead.
    pub fn snapshot(&self, mend: &'static str) -> Result<Self> {
        let mut storage = Storage::new(&self.read_detached()?, None)?;
        storage.read_only = Some(mend);
        Ok(Self::of_storage(storage))
    }

    /// The state. No storage may be locked, nor any other tensor, while it is held.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.0))
    }

    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub(crate) fn signature(&self) -> u64 {
        self.0.signature.load(Relaxed)
    }

    pub(crate) fn set_history(&self, history: History) {
        let kind = match history {
            History::None => 0,
            History::Leaf(_) => 1,
            History::Computed(_) => 2,
            History::View { .. } => 3,
        };
        let mut state = self.state();
        self.0.signature.store(self.signature() & !3 | kind, Relaxed);
        let old = std::mem::replace(&mut state.history, history);
        drop(state);
        drop(old);
    }

    /// The tensor that stands for this one here: under a trace, an outside tensor has a twin, which
    /// takes the reads and writes so that tracing changes nothing.
    pub(crate) fn local(&self) -> Result<Cow<'_, Self>> {
        match (self.0.birth, recorder::current()) {
            (birth, now) if birth == now => Ok(Cow::Borrowed(self)),
            (None, _) => capture::twin_of(self).map(Cow::Owned),
            (Some(_), _) => Err(recorder::escaped()),
        }
    }

    /// A number that no other live tensor has.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether a trace made it, so that it has no numbers.
    pub fn is_traced(&self) -> bool {
        self.0.birth.is_some()
    }

    /// Whether it is from [`Tensor::snapshot`], or is a view of one that is.
    pub fn is_snapshot(&self) -> bool {
        self.state().storage.read_only.is_some()
    }

    /// Notes that the storage holds a model's state, so that a binding can refuse a write into an
    /// exported copy, which would never reach the model.
    pub fn mark_as_state(&self) {
        self.state().storage.is_state.store(true, Relaxed);
    }

    /// Whether the storage has been marked by [`Tensor::mark_as_state`].
    pub fn is_state(&self) -> bool {
        self.state().storage.is_state.load(Relaxed)
    }

    /// The count of writes to the storage. Under a trace it counts from the start of the trace.
    pub fn version(&self) -> Result<u64> {
        Ok(self.local()?.state().storage.version())
    }

    /// Notes that this traced tensor is a copy where eager mode has a view of `source`. It cannot be
    /// read once `source` has changed, because the two modes would then differ.
    pub fn mirror(&self, source: &Self) -> Result<()> {
        let stamp = source.local()?.state().storage.stamp();
        let storage = self.local()?.state().storage.clone();
        *lock(&storage.mirrored) = Some(stamp);
        Ok(())
    }

    /// The dtype and shape.
    pub fn ty(&self) -> Type {
        // A plan depends on the type that its trace saw. An escaped tensor may still be described.
        let _ = self.local();
        let state = self.state();
        Type { dtype: state.storage.dtype, shape: state.logical.shape.clone() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    /// Its [`Device`], if it has been given one.
    pub fn device(&self) -> Option<Device> {
        // A plan depends on the device that its trace saw.
        let _ = self.local();
        self.state().storage.device
    }

    /// The extent of each axis.
    pub fn shape(&self) -> Shape {
        self.ty().shape
    }

    /// The axes from outermost to innermost in memory, for [`Tensor::with_order`].
    pub fn order(&self) -> Shape {
        self.memory_layout().order()
    }

    /// The dense layout nearest to the way in which the elements lie in memory.
    pub(crate) fn memory_layout(&self) -> Layout {
        let state = self.state();
        if state.views.is_empty() {
            return state.storage.layout.clone();
        }
        View::trace_layout(&state.views, &state.storage.layout)
            .map_or_else(|| Layout::row_major(&state.logical.shape), |layout| layout.compact())
    }

    /// Whether the views that lead to it keep row-major order, whatever the layout in memory.
    pub fn is_contiguous(&self) -> bool {
        self.state().logical.is_row_major()
    }

    /// Whether a write through one can be seen through the other.
    pub fn shares_storage(&self, other: &Self) -> bool {
        let storage = self.state().storage.clone();
        Arc::ptr_eq(&storage, &other.state().storage)
    }

    /// The present value, cut off from the tape.
    pub fn read_detached(&self) -> Result<Value> {
        let this = self.local()?;
        let (storage, views) = {
            let state = this.state();
            (state.storage.clone(), state.views.clone())
        };
        ensure!(
            !this.is_traced() || lock(&storage.mirrored).as_ref().is_none_or(Stamp::is_current),
            Trace,
            "this tensor was selected by a tensor index, and its source has changed since; clone() \
             it to keep the old values, or index the source again"
        );
        let stamp = Some(storage.stamp());
        let whole = Value { stamp, ..storage.load() };
        views.iter().try_fold(whole, |value, view| value.view(view))
    }

    /// The present value.
    pub fn read(&self) -> Result<Value> {
        let this = self.local()?;
        Ok(Value { edge: this.edge()?, ..this.read_detached()? })
    }

    /// The numbers. While tracing there are none to read, unless the trace itself gave them.
    pub fn array(&self) -> Result<Array> {
        self.read_detached()?.array().cloned()
    }

    /// Where the gradient of this local tensor flows now.
    pub(crate) fn edge(&self) -> Result<Option<Edge>> {
        let history = self.state().history.clone();
        let (base, first, derived) = match history {
            History::None => return Ok(None),
            History::Leaf(edge) | History::Computed(edge) => return Ok(Some(edge)),
            History::View { base, first, derived } => (base, first, derived),
        };
        let Some(source) = base.edge()? else { return Ok(None) };
        if let Some((_, edge)) = derived.filter(|(from, _)| from.is(&source)) {
            return Ok(Some(edge));
        }
        let views = self.state().views[first..].to_vec();
        let edge = autodiff::record_views(source.clone(), base.ty(), &views)?;
        self.set_history(History::View { base, first, derived: Some((source, edge.clone())) });
        Ok(Some(edge))
    }

    /// A tensor that shares this one's storage, and sees it through `view`.
    pub fn view(&self, view: View) -> Result<Self> {
        let this = self.local()?;
        let state = this.state();
        view.output_type(&Type { dtype: state.storage.dtype, shape: state.logical.shape.clone() })?;
        let logical = view.apply(&state.logical).ok_or_else(|| {
            crate::Error::Value(format!(
                "view: the elements of this {} tensor are not evenly spaced in the new shape; \
                 use reshape, which copies when it must",
                Tuple(&state.logical.shape)
            ))
        })?;
        let (base, first) = match &state.history {
            History::View { base, first, .. } => (base.clone(), *first),
            _ => (Self::clone(&this), state.views.len()),
        };
        let (storage, mut views) = (state.storage.clone(), state.views.clone());
        drop(state);
        view.append_to(&mut views, first, &storage.layout.shape);
        let tensor = Self::assemble(storage, views, logical);
        if autodiff::is_grad_enabled() || !base.requires_grad()? {
            tensor.set_history(History::View { base, first, derived: None });
        }
        Ok(tensor)
    }

    /// A view with another shape where PyTorch would give one, and a copy elsewhere.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let view = View::Reshape(Shape::from_slice(shape));
        view.output_type(&self.ty())?;
        let is_view = self.state().logical.reshape(shape).is_some();
        if is_view { self.view(view) } else { Self::new(&self.read()?.view(&view)?) }
    }

    /// A tensor that shares this one's storage, and has no history.
    pub fn detach(&self) -> Result<Self> {
        let this = self.local()?;
        let state = this.state();
        Ok(Self::assemble(state.storage.clone(), state.views.clone(), state.logical.clone()))
    }

    /// Makes this tensor share the storage of `other`, as assigning to PyTorch's `.data` does.
    pub fn rebind(&self, other: &Self) -> Result<()> {
        let (this, other) = (self.local()?, other.local()?);
        let (storage, views, logical) = {
            let state = other.state();
            (state.storage.clone(), state.views.clone(), state.logical.clone())
        };
        let same_views = this.state().views == views;
        if same_views && this.shares_storage(&other) {
            return Ok(());
        }
        ensure!(
            !recorder::is_tracing(),
            Trace,
            "a compiled function cannot replace a tensor's storage; write into it with \
             t.data.copy_(value), or convert the model before the call"
        );
        ensure!(
            storage.dtype.is_float() || !this.requires_grad()?,
            Type,
            "a tensor that requires grad cannot take {} data; convert it to a float dtype",
            storage.dtype
        );
        let retyped = this.ty() != other.ty() || this.device() != other.device();
        let is_view = matches!(this.state().history, History::View { .. });
        if is_view {
            this.set_history(this.edge()?.map_or(History::None, History::Computed));
        }
        // A snapshot stays as it is: the tensor takes its numbers and not its refusal of writes.
        let storage = match (storage.read_only, storage.load()) {
            (Some(_), value @ Value { data: Data::Concrete(_), .. }) => {
                Arc::new(Storage::new(&value, None)?)
            }
            _ => storage,
        };
        storage.is_state.fetch_or(this.is_state(), Relaxed);
        let mut state = this.state();
        (state.storage, state.views, state.logical) = (storage, views, logical);
        this.0.signature.fetch_add(4, Relaxed);
        let is_leaf = matches!(state.history, History::Leaf(_));
        drop(state);
        if retyped && is_leaf {
            this.set_history(History::Leaf(Edge::leaf(&this)));
        }
        Ok(())
    }
}
