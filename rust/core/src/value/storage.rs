//! The mutable, versioned cell that a tensor and all its views share.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;

use super::{Data, Value, Watch, autodiff, mapped, recorder};
use crate::base::{DType, Device, Error, Layout, Result, ensure, lock};
use crate::memory::{Array, Buffer};
use crate::plan::PackedCopies;

/// How a trace has used a storage. Its plan needs that to tell which sharing of memory would matter.
#[derive(Default)]
pub(crate) struct Uses {
    /// Times from [`Uses::now`], or 0 for never.
    pub last_read: AtomicU64,
    pub first_write: AtomicU64,
    /// Strides have decided something, such as whether a reshape is a view or a copy.
    pub strides_matter: AtomicBool,
    /// The trace has read numbers that depend on it.
    pub contents_matter: AtomicBool,
}

impl Uses {
    /// A number above all that it has given.
    pub fn now() -> u64 {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        CLOCK.fetch_add(1, Relaxed)
    }
}

pub(crate) enum Content {
    /// Fills the buffer, in the storage's layout.
    Memory(Arc<Buffer>),
    /// Belongs to a trace or to a `vmap`, where the compiler picks layouts.
    Symbolic(Data),
}

impl Content {
    /// The memory of a storage that was made outside any trace.
    pub fn buffer(&self) -> &Arc<Buffer> {
        let Self::Memory(buffer) = self else { unreachable!("only a trace's storage has none") };
        buffer
    }

    pub fn buffer_mut(&mut self) -> &mut Arc<Buffer> {
        let Self::Memory(buffer) = self else { unreachable!("only a trace's storage has none") };
        buffer
    }
}

pub(crate) struct Storage {
    pub dtype: DType,
    pub device: Option<Device>,
    /// Dense, and fixed for life: writes keep it, so plans can rely on it.
    pub layout: Layout,
    /// If writes are refused, the fix to offer.
    pub read_only: Option<&'static str>,
    /// See [`crate::Tensor::mark_as_state`].
    pub is_state: AtomicBool,
    /// See [`crate::Tensor::mirror`].
    pub mirrored: Mutex<Option<Watch>>,
    /// Counts writes from the first [`Watch`] on.
    pub(super) watched_writes: OnceLock<Arc<AtomicU64>>,
    /// The addresses of its memory, if that is shared with an outside owner.
    pub foreign: Option<Range<usize>>,
    /// The addresses of the outside memory of which it is a copy, for one call.
    pub copied_from: OnceLock<Range<usize>>,
    /// It stands for an outside storage during a trace.
    pub is_proxy: bool,
    /// The [`mapped::opening`] at which it was made, or 0 once it has tensors whose histories are
    /// apart, since a write could then map only one of those.
    pub opening: AtomicU64,
    pub uses: Uses,
    pub packed: PackedCopies,
    /// The usual [`super::Counter`] of its tensors.
    pub(super) version: AtomicU64,
    writes: AtomicU64,
    content: RwLock<Content>,
}

impl Storage {
    /// Holds `value` in a dense `layout`, or in the order that it has.
    pub fn new(value: &Value, layout: Option<&Layout>) -> Result<Self> {
        let layout = match (layout, &value.data) {
            (Some(layout), _) => layout.clone(),
            (None, Data::Concrete(array)) => array.layout().compact(),
            (None, _) => Layout::row_major(value.shape()),
        };
        let is_noted = recorder::is_tracing() || recorder::is_being_fused(value);
        let content = if is_noted || value.is_mapped() {
            Content::Symbolic(value.data.clone())
        } else {
            Content::Memory(value.array()?.owned_as(&layout)?.into_buffer())
        };
        Ok(Self::of(value.dtype(), value.device, layout, content))
    }

    pub fn of(dtype: DType, device: Option<Device>, layout: Layout, content: Content) -> Self {
        let foreign = match &content {
            Content::Memory(buffer) if buffer.is_foreign() => {
                Some(buffer.start().addr()..buffer.start().addr() + buffer.len())
            }
            _ => None,
        };
        Self {
            dtype,
            device,
            layout,
            read_only: None,
            is_state: false.into(),
            mirrored: Mutex::default(),
            watched_writes: OnceLock::new(),
            foreign,
            copied_from: OnceLock::new(),
            is_proxy: false,
            opening: mapped::opening().into(),
            uses: Uses::default(),
            packed: PackedCopies::default(),
            version: 0.into(),
            writes: 0.into(),
            content: RwLock::new(content),
        }
    }

    /// The count of all writes, whether autograd knows of them or not.
    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    /// The caller holds the write lock, so a plain store is enough.
    pub fn note_write(&self) {
        self.writes.store(self.writes() + 1, Relaxed);
        if let Some(watched) = self.watched_writes.get() {
            watched.fetch_add(1, Relaxed);
        }
    }

    /// Fails if it stands in for a view of another storage, and that has been written.
    pub fn check_mirror(&self) -> Result<()> {
        if lock(&self.mirrored).as_ref().is_none_or(Watch::is_untouched) {
            return Ok(());
        }
        let kind = if recorder::is_tracing() { Error::Trace } else { Error::Value };
        Err(kind(
            "this tensor is a copy that a tensor index, unfold or as_strided made, and its source \
             has changed since; clone() it to keep the old values, or unfold or index the source again"
                .into(),
        ))
    }

    pub fn note_read(&self) {
        if recorder::is_tracing() {
            self.uses.last_read.store(Uses::now(), Relaxed);
        }
    }

    pub fn shared(&self) -> RwLockReadGuard<'_, Content> {
        self.content.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exclusive(&self) -> RwLockWriteGuard<'_, Content> {
        self.content.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_mapped(&self) -> bool {
        matches!(*self.shared(), Content::Symbolic(Data::Mapped(_)))
    }

    pub fn load(&self) -> Value {
        let data = match &*self.shared() {
            Content::Memory(buffer) => {
                Data::Concrete(Array::new(buffer.clone(), self.dtype, self.layout.clone()))
            }
            Content::Symbolic(data) => {
                self.note_read();
                data.clone()
            }
        };
        Value::on(data, self.device)
    }

    /// Swaps buffers, if this is an ordinary storage of that dtype and layout, beside the buffer.
    pub fn refill(&mut self, dtype: DType, layout: &Layout, buffer: &mut Arc<Buffer>) -> bool {
        let fits = self.dtype == dtype
            && self.layout == *layout
            && self.read_only.is_none()
            && (self.device == Some(Device::Gpu)) == buffer.is_on_gpu();
        match self.content.get_mut() {
            Ok(Content::Memory(old)) if fits && !old.is_foreign() => std::mem::swap(old, buffer),
            _ => return false,
        }
        true
    }

    /// Lets `write` change some of the memory, which no snapshot then shares, and counts that. It is
    /// given `sources` in memory of their own. Returns false if the storage has no memory.
    pub fn write_in_place<const N: usize>(
        &self,
        sources: [&Array; N],
        write: impl FnOnce(&Buffer, &[Array]) -> Result<()>,
    ) -> Result<bool> {
        let Content::Memory(buffer) = &mut *self.exclusive() else { return Ok(false) };
        let sources = sources.iter().map(|source| source.disjoint_from(buffer));
        let sources = sources.collect::<Result<SmallVec<[Array; N]>>>()?;
        Buffer::unshare(buffer)?;
        write(buffer, &sources)?;
        self.note_write();
        Ok(true)
    }

    /// Replaces the whole contents by a value of the same type and device.
    pub fn replace(&self, value: &Value) -> Result<()> {
        if self.is_proxy {
            autodiff::check_not_in_trial(
                "writes into a tensor from outside, or draws random numbers",
            )?;
            ensure!(
                !self.uses.contents_matter.load(Relaxed),
                Trace,
                "the function has read numbers that depend on this tensor, by item(), `if tensor:` \
                 or a mask, and now writes into it, so each call would need a new trace; use \
                 where(), or write it outside the function"
            );
        }
        let content = &mut *self.exclusive();
        match content {
            Content::Symbolic(data) => {
                *data = value.data.clone();
                if self.writes() == 0 {
                    self.uses.first_write.store(Uses::now(), Relaxed);
                }
            }
            Content::Memory(buffer) => {
                Buffer::exchange(buffer, &mut value.array()?.owned_as(&self.layout)?.into_buffer());
            }
        }
        self.note_write();
        Ok(())
    }
}
