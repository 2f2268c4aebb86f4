//! The tensor that users hold: a storage, the views that lead from it, and a history.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::{GradSlot, History, stand_in};
use crate::base::{DType, Device, Layout, Result, Shape, Type, View, ensure, lock};
use crate::memory::Array;
use crate::value::autodiff::{self, Edge, Holder};
use crate::value::recorder::{self, TraceId};
use crate::value::{Content, Counter, Data, Stamp, Storage, Value, Watch};

/// The parts of a signature: the kind of history, whether the gradient has ever had an observer, and
/// above those the count of other changes that a plan must notice.
const KIND: u64 = 0b11;
const OBSERVED: u64 = 0b100;
const CHANGE: u64 = 0b1000;

pub(crate) struct State {
    pub storage: Arc<Storage>,
    pub views: Vec<View>,
    /// The strides that PyTorch would give this tensor if the storage were row-major.
    pub logical: Layout,
    pub counter: Counter,
    pub history: History,
    /// Its edge as a leaf, which it keeps while `requires_grad` is off.
    pub accumulator: Option<Edge>,
    pub grad: GradSlot,
    pub retains_grad: bool,
    /// It was taken under `no_grad` from a result with a history, which its writes cannot reach.
    pub hides_history: bool,
    /// How often a value with a history has been wholly overwritten in it.
    pub overwrites: u8,
}

struct Inner {
    /// The trace that made it. Outside that trace it is unusable.
    birth: Option<TraceId>,
    /// Plans guard on it.
    signature: AtomicU64,
    state: Mutex<State>,
}

/// A mutable tensor with PyTorch's semantics: views see writes, and gradients gather in leaves.
/// Cloning gives another handle to the same tensor.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

/// A handle that does not keep its tensor alive.
#[derive(Clone)]
pub(crate) struct WeakTensor(Weak<Inner>);

impl WeakTensor {
    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }
}

impl Holder for Inner {
    fn is_at(self: Arc<Self>, edge: &Edge) -> bool {
        Tensor(self).last_edge().is_some_and(|own| own.is(edge))
    }
}

impl Tensor {
    /// The handle by which the tape knows it, which does not keep it alive.
    pub(crate) fn as_holder(&self) -> Weak<dyn Holder> {
        Arc::downgrade(&self.0) as Weak<Inner>
    }

    pub(crate) fn of_holder(holder: Arc<dyn Holder>) -> Self {
        let holder: Arc<dyn Any + Send + Sync> = holder;
        Self(holder.downcast().expect("only tensors hold gradients"))
    }

    pub(crate) fn assemble(storage: Arc<Storage>, views: Vec<View>, logical: Layout) -> Self {
        let state = State {
            storage,
            views,
            logical,
            counter: Counter::default(),
            history: History::None,
            accumulator: None,
            grad: GradSlot::Empty,
            retains_grad: false,
            hides_history: false,
            overwrites: 0,
        };
        let (birth, signature) = (recorder::current(), AtomicU64::new(0));
        Self(Arc::new(Inner { birth, signature, state: Mutex::new(state) }))
    }

    pub(crate) fn of_storage(storage: Storage) -> Self {
        Self::on_all_of(Arc::new(storage))
    }

    pub(crate) fn on_all_of(storage: Arc<Storage>) -> Self {
        let logical = Layout::row_major(&storage.layout.shape);
        Self::assemble(storage, Vec::new(), logical)
    }

    pub(crate) fn with_layout(value: &Value, layout: Option<&Layout>) -> Result<Self> {
        let tensor = Self::of_storage(Storage::new(value, layout)?);
        if let Some(stamp) = &value.stamp {
            stamp.claim(&tensor.state().storage);
        }
        if let Some(edge) = value.edge.clone().filter(|_| autodiff::is_grad_enabled()) {
            let is_copy = value.stamp.as_ref().is_some_and(|stamp| !stamp.is_unclaimed());
            tensor.set_history(History::Computed(if is_copy { edge.copy() } else { edge }));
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
        Self::sharing_unless(array, None)
    }

    /// As [`Tensor::sharing`]. With a `refusal`, it only reads shared memory, and offers that text
    /// instead of a write.
    #[doc(hidden)]
    pub fn sharing_unless(array: Array, refusal: Option<&'static str>) -> Result<Self> {
        let whole = array.layout().is_dense() && array.buffer().len() == array.ty().bytes();
        if !whole || array.is_on_gpu() {
            return Self::new(&array.into());
        }
        let layout = match array.layout() {
            layout if layout.is_row_major() => Layout::row_major(array.shape()),
            layout if array.buffer().is_foreign() => layout.compact(),
            _ => return Self::new(&array.into()),
        };
        let dtype = array.dtype();
        let content = Content::Memory(array.into_buffer());
        // Shared memory outlives a trace, so a trace captures it as state.
        Ok(recorder::untraced(|| {
            let mut storage = Storage::of(dtype, Some(Device::Cpu), layout, content);
            storage.read_only = refusal;
            Self::of_storage(storage)
        }))
    }

    /// The addresses of the outside memory that it shares, if it does.
    #[doc(hidden)]
    pub fn foreign_addresses(&self) -> Option<Range<usize>> {
        self.state().storage.foreign.clone()
    }

    /// Notes that it is a copy of the outside memory at `addresses`, which a function that takes it may
    /// write through another tensor.
    #[doc(hidden)]
    pub fn note_copy_of(&self, addresses: Range<usize>) {
        self.state().storage.copied_from.get_or_init(|| addresses);
    }

    /// The tensor that a gradient rule sees for a value that was kept for it: it shares the memory
    /// that the value was read from, and has the value's own place on the tape.
    pub fn of_kept(value: &Value) -> Result<Self> {
        let on_storage = |stamp: &Stamp| {
            let (storage, views) = (stamp.storage()?.clone(), stamp.views());
            let logical = View::trace_layout(&views, &Layout::row_major(&storage.layout.shape));
            let logical = logical.filter(|it| &it.shape[..] == value.shape())?;
            Some(Self::assemble(storage, views, logical).counting_by(stamp.counter.clone()))
        };
        let tensor = match value.stamp.as_ref().and_then(on_storage) {
            Some(tensor) => tensor,
            None => Self::new(&value.detach())?,
        };
        tensor.set_history(value.edge.clone().map_or(History::None, History::Computed));
        Ok(tensor)
    }

    pub(crate) fn counting_by(self, counter: Counter) -> Self {
        self.state().counter = counter;
        self
    }

    /// A copy, off the tape, that refuses writes and offers `fix` instead.
    pub fn snapshot(&self, fix: &'static str) -> Result<Self> {
        let mut storage = Storage::new(&self.read_detached()?, None)?;
        storage.read_only = Some(fix);
        Ok(Self::of_storage(storage))
    }

    /// The state. No storage may be locked, nor any other tensor, while it is held.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn try_state(&self) -> Option<MutexGuard<'_, State>> {
        self.0.state.try_lock().ok()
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

    /// Brings the signature up to date with a history that is about to be set, under the lock.
    pub(super) fn note_history(&self, history: &History) {
        let kind = match history {
            History::None => 0,
            History::Leaf(_) => 1,
            History::Computed(_) => 2,
            History::View { .. } => 3,
        };
        // A result's hooks stay with its old edge.
        let change = if self.was_observed() && kind == 2 { CHANGE } else { 0 };
        self.0.signature.store((self.signature() & !KIND | kind) + change, Relaxed);
    }

    /// Notes that the observers of its gradient, or of that of a view of it, have changed.
    pub(super) fn note_observers(&self) {
        let _state = self.state();
        self.0.signature.store((self.signature() | OBSERVED) + CHANGE, Relaxed);
    }

    pub(super) fn was_observed(&self) -> bool {
        self.signature() & OBSERVED != 0
    }

    /// The tensor that stands for this one here: under a trace, an outside tensor has a proxy, which
    /// takes the reads and writes so that tracing changes nothing.
    pub(crate) fn local(&self) -> Result<Cow<'_, Self>> {
        match (self.0.birth, recorder::current()) {
            (birth, now) if birth == now => Ok(Cow::Borrowed(self)),
            (None, _) => stand_in::proxy_of(self).map(Cow::Owned),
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

    /// Whether a trace made it, on the storage of an argument or of a captured tensor.
    #[doc(hidden)]
    pub fn aliases_outside(&self) -> bool {
        self.is_traced() && self.state().storage.is_proxy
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
        Ok(self.local()?.state().storage.writes())
    }

    /// Notes that this tensor is a copy where PyTorch has a view of `source`. It cannot be read once
    /// `source` has changed, because the two would then differ.
    pub fn mirror(&self, source: &Self) -> Result<()> {
        let watch = Watch::on(&source.local()?.state().storage);
        let storage = self.local()?.state().storage.clone();
        *lock(&storage.mirrored) = Some(watch);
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
            return state.storage.layout.compact();
        }
        View::trace_layout(&state.views, &state.storage.layout)
            .map_or_else(|| Layout::row_major(&state.logical.shape), |layout| layout.compact())
    }

    /// Whether the views that lead to it keep row-major order, whatever the layout in memory.
    pub fn is_contiguous(&self) -> bool {
        self.local().as_deref().unwrap_or(self).note_strides();
        self.state().logical.is_row_major()
    }

    pub(super) fn note_strides(&self) {
        if self.is_traced() {
            self.state().storage.uses.strides_matter.store(true, Relaxed);
        }
    }

    /// Whether a write through one can be seen through the other.
    pub fn shares_storage(&self, other: &Self) -> bool {
        let storage = self.state().storage.clone();
        Arc::ptr_eq(&storage, &other.state().storage)
    }

    /// The present value, cut off from the tape.
    pub fn read_detached(&self) -> Result<Value> {
        let this = self.local()?;
        let (storage, views, counter) = {
            let state = this.state();
            (state.storage.clone(), state.views.clone(), state.counter.clone())
        };
        storage.check_mirror()?;
        let stamp = Some(Stamp::of(storage.clone(), counter));
        let whole = Value { stamp, ..storage.load() };
        views.iter().try_fold(whole, |value, view| value.view(view))
    }

    /// The present value.
    pub fn read(&self) -> Result<Value> {
        let this = self.local()?;
        Ok(Value { edge: this.edge()?, ..this.read_detached()? })
    }

    /// The numbers. A trace can read only those that depend on no argument, and on nothing that the
    /// function writes. Its plan then holds while the captured tensors behind them are unchanged.
    pub fn array(&self) -> Result<Array> {
        stand_in::evaluate(&self.read_detached()?)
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
        ensure!(
            !storage.is_mapped() && !this.is_mapped(),
            Value,
            "vmap: a tensor's data cannot be replaced by that of each example; pass the new tensor \
             with func.functional_call"
        );
        let retyped = this.ty() != other.ty() || this.device() != other.device();
        this.leave_base()?;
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
        // Parameters that are moved into one flat buffer must not count each other's writes.
        state.counter = Counter::separate();
        this.0.signature.fetch_add(CHANGE, Relaxed);
        // A tape that was made for the old type must not meet a view of the new one.
        let old = state.accumulator.take_if(|_| retyped);
        if let Some(old) = &old {
            state.accumulator.insert(Edge::leaf(Some(this.as_holder()))).inherit_observers(old);
        }
        let is_leaf = matches!(state.history, History::Leaf(_));
        drop(state);
        if is_leaf {
            this.make_leaf();
        }
        Ok(())
    }
}
