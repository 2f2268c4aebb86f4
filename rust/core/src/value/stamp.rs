//! Where a value was read from, and when. With that, a backward pass refuses a saved value that has
//! been changed in place, and sees one that has been changed through `.data`, as PyTorch does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{Data, Storage, Value};
use crate::backend::eager;
use crate::base::{Result, View};

/// A version counter: the count of the writes that autograd knows of. A tensor shares its storage's
/// with its views and with `detach()`. `.data` has one of its own.
#[derive(Clone, Default)]
pub(crate) struct Counter(Option<Arc<AtomicU64>>);

impl Counter {
    pub fn separate() -> Self {
        Self(Some(Arc::default()))
    }

    /// What tells a separate counter from the others.
    pub fn id(&self) -> Option<usize> {
        self.0.as_ref().map(|count| Arc::as_ptr(count).addr())
    }

    pub fn get(&self, storage: &Storage) -> u64 {
        self.0.as_deref().unwrap_or(&storage.version).load(Relaxed)
    }

    pub fn bump(&self, storage: &Storage) {
        self.0.as_deref().unwrap_or(&storage.version).fetch_add(1, Relaxed);
    }
}

#[derive(Clone)]
enum Source {
    Read(Arc<Storage>),
    /// An op's result. Its storage is that of the tensor which is made of it, if one ever is.
    Result(Arc<OnceLock<Arc<Storage>>>),
}

/// The last of the views that lead from a storage to a value.
struct ViewPath {
    view: View,
    before: Option<Arc<ViewPath>>,
}

impl Drop for ViewPath {
    /// A loop, as a long path would overflow the stack.
    fn drop(&mut self) {
        let mut before = self.before.take();
        while let Some(mut step) = before.and_then(Arc::into_inner) {
            before = step.before.take();
        }
    }
}

/// Tells whether a storage has been written since a moment, and does not keep it alive.
pub(crate) struct Watch {
    writes: Arc<AtomicU64>,
    seen: u64,
}

impl Watch {
    pub fn on(storage: &Storage) -> Self {
        let writes = storage.watched_writes.get_or_init(Arc::default).clone();
        Self { seen: writes.load(Relaxed), writes }
    }

    pub fn is_untouched(&self) -> bool {
        self.writes.load(Relaxed) == self.seen
    }
}

#[derive(Clone)]
pub(crate) struct Stamp {
    source: Source,
    path: Option<Arc<ViewPath>>,
    pub counter: Counter,
    version: u64,
    writes: u64,
    /// The value is the result itself, so the tensor that is made of it is to claim the stamp.
    unclaimed: bool,
    /// Whether a write that autograd knows of spoils the value for backward.
    is_guarded: bool,
}

impl Stamp {
    /// The stamp of all that `storage` holds now.
    pub fn of(storage: Arc<Storage>, counter: Counter) -> Self {
        let (version, writes) = (counter.get(&storage), storage.writes());
        let source = Source::Read(storage);
        Self { source, path: None, counter, version, writes, unclaimed: false, is_guarded: true }
    }

    /// The stamp of an op's result that the tape saves.
    pub fn unclaimed() -> Self {
        let (source, counter) = (Source::Result(Arc::default()), Counter::default());
        Self {
            source,
            path: None,
            counter,
            version: 0,
            writes: 0,
            unclaimed: true,
            is_guarded: true,
        }
    }

    pub fn is_unclaimed(&self) -> bool {
        self.unclaimed
    }

    /// Names the new storage that holds the value, if that is an op's result.
    pub fn claim(&self, storage: &Arc<Storage>) {
        if let (Source::Result(slot), true) = (&self.source, self.unclaimed) {
            slot.get_or_init(|| storage.clone());
        }
    }

    /// The same stamp, for a copy that is not to claim it.
    pub fn watcher(&self) -> Self {
        Self { unclaimed: false, ..self.clone() }
    }

    /// The same stamp, for a value that a write spoils again.
    pub fn guarded(&self) -> Self {
        Self { is_guarded: true, ..self.clone() }
    }

    /// The stamp of a view of the value.
    pub fn viewed(&self, view: &View) -> Self {
        let step = ViewPath { view: view.clone(), before: self.path.clone() };
        Self { path: Some(Arc::new(step)), ..self.watcher() }
    }

    pub fn storage(&self) -> Option<&Arc<Storage>> {
        match &self.source {
            Source::Read(storage) => Some(storage),
            Source::Result(slot) => slot.get(),
        }
    }

    /// The views that lead from the storage to the value.
    pub fn views(&self) -> Vec<View> {
        let steps = std::iter::successors(self.path.as_deref(), |step| step.before.as_deref());
        let mut views: Vec<View> = steps.map(|step| step.view.clone()).collect();
        views.reverse();
        views
    }

    /// Whether no write that autograd knows of has come since.
    fn is_current(&self) -> bool {
        self.storage().is_none_or(|storage| self.counter.get(storage) == self.version)
    }

    /// Whether backward may use the value.
    pub fn is_usable(&self) -> bool {
        !self.is_guarded || self.is_current()
    }

    /// Whether no write at all has come since.
    pub fn is_untouched(&self) -> bool {
        self.storage().is_none_or(|storage| storage.writes() == self.writes)
    }
}

/// A value is a small part of its storage below this share of it.
const SMALL_SHARE: usize = 4;

impl Value {
    /// Whether it is a small part of a storage in memory. While a value lives, a write into its
    /// buffer has to copy all of that.
    fn is_small_part(&self) -> bool {
        let storage = self.stamp.as_ref().and_then(Stamp::storage);
        matches!(self.data, Data::Concrete(_))
            && storage.is_some_and(|storage| self.numel() < storage.layout.numel() / SMALL_SHARE)
    }

    /// What the tape keeps of it. Of a small part, such as a row of a replay buffer, that is only the
    /// stamp, and backward reads the storage.
    pub(crate) fn saved(&self) -> Self {
        let mut saved = Self { stamp: self.stamp.as_ref().map(Stamp::watcher), ..self.detach() };
        if let Some(stamp) = saved.stamp.as_mut().filter(|stamp| stamp.is_guarded)
            && self.is_small_part()
            && let Ok(placeholder) = self.placeholder()
        {
            stamp.writes = u64::MAX;
            saved.data = placeholder.data;
        }
        saved
    }

    /// The same value, which backward will use even if its tensor is written meanwhile. A write
    /// through `.data` still reaches it.
    pub(crate) fn unguarded(&self) -> Self {
        let mut kept = self.clone();
        // A write into shared memory copies nothing, so there the old numbers would be lost.
        if let Data::Concrete(array) = &mut kept.data
            && (array.buffer().is_foreign() || (self.is_small_part() && !array.is_on_gpu()))
        {
            let copy =
                array.map_distinct(|distinct| eager::copy(distinct, &distinct.layout().compact()));
            let Ok(copy) = copy else { return kept };
            *array = copy;
        }
        kept.stamp.iter_mut().for_each(|stamp| stamp.is_guarded = false);
        kept
    }

    /// What is now in the place that this value was read from, unless autograd knows of a write there.
    pub(crate) fn reread(&self) -> Result<Self> {
        let found = self.stamp.as_ref().and_then(|stamp| Some((stamp, stamp.storage()?)));
        let Some((stamp, storage)) = found else { return Ok(self.clone()) };
        if stamp.is_untouched() || !stamp.is_current() {
            storage.note_read();
            return Ok(self.clone());
        }
        let now = stamp.views().iter().try_fold(storage.load(), |value, view| value.view(view))?;
        // A reduction saves its result with the axes that its tensor has dropped.
        Ok(Self { data: now.reshape(self.shape())?.data, ..self.clone() })
    }
}
