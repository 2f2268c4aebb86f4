//! The mutable, versioned cell that a tensor and all its views share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Array, Buffer, DType, Data, Device, Layout, Value};
use crate::error::Result;
use crate::graph::recorder;

/// The version of a storage at the time when a value was read from it.
#[derive(Clone)]
pub(crate) struct Stamp {
    counter: Arc<AtomicU64>,
    seen: u64,
    /// No storage has the counter yet: the tensor that is made of the value will take it.
    unclaimed: bool,
}

impl Stamp {
    /// The stamp of an op's result that the tape saves.
    pub fn unclaimed() -> Self {
        Self { counter: Arc::default(), seen: 0, unclaimed: true }
    }

    /// The same version, for a copy that no tensor is to take the counter from.
    pub fn watcher(&self) -> Self {
        Self { unclaimed: false, ..self.clone() }
    }

    pub fn is_unclaimed(&self) -> bool {
        self.unclaimed
    }

    pub fn is_current(&self) -> bool {
        self.counter.load(Relaxed) == self.seen
    }
}

pub(crate) enum Content {
    /// Fills the buffer, in the storage's layout.
    Memory(Arc<Buffer>),
    /// Belongs to a trace, where the compiler picks layouts.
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
    /// If writes are refused, the mend to offer.
    pub read_only: Option<&'static str>,
    /// See [`super::Tensor::mark_as_state`].
    pub is_state: AtomicBool,
    /// See [`super::Tensor::mirror`].
    pub mirrored: Mutex<Option<Stamp>>,
    version: Arc<AtomicU64>,
    content: RwLock<Content>,
}

impl Storage {
    /// Holds `value` in a dense `layout`, or in the order that it has.
    pub fn new(value: &Value, layout: Option<&Layout>) -> Result<Self> {
        let layout = match (layout, &value.data) {
            (Some(layout), _) => layout.clone(),
            (None, Data::Concrete(array)) => array.layout().compact(),
            (None, Data::Traced(_)) => Layout::row_major(value.shape()),
        };
        let content = if recorder::is_tracing() {
            Content::Symbolic(value.data.clone())
        } else {
            Content::Memory(value.array()?.owned_as(&layout)?.into_buffer())
        };
        let mut storage = Self::of(value.dtype(), value.device, layout, content);
        if let Some(stamp) = value.stamp.as_ref().filter(|stamp| stamp.unclaimed) {
            storage.version = stamp.counter.clone();
        }
        Ok(storage)
    }

    pub fn of(dtype: DType, device: Option<Device>, layout: Layout, content: Content) -> Self {
        let content = RwLock::new(content);
        Self {
            dtype,
            device,
            layout,
            read_only: None,
            is_state: false.into(),
            mirrored: Mutex::default(),
            version: Arc::default(),
            content,
        }
    }

    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { counter: self.version.clone(), seen: self.version(), unclaimed: false }
    }

    /// Notes a write. The caller holds the write lock, so a plain store is enough.
    pub fn bump(&self) {
        self.version.store(self.version() + 1, Relaxed);
    }

    pub fn shared(&self) -> RwLockReadGuard<'_, Content> {
        self.content.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn exclusive(&self) -> RwLockWriteGuard<'_, Content> {
        self.content.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn load(&self) -> Value {
        let data = match &*self.shared() {
            Content::Memory(buffer) => {
                Data::Concrete(Array::new(buffer.clone(), self.dtype, self.layout.clone()))
            }
            Content::Symbolic(data) => data.clone(),
        };
        Value::on(data, self.device)
    }

    /// Whether the memory is shared with its outside owner.
    pub fn is_foreign(&self) -> bool {
        matches!(&*self.shared(), Content::Memory(buffer) if buffer.is_foreign())
    }

    /// Swaps buffers, if this is an ordinary storage of that dtype and layout, beside the buffer.
    pub fn refill(&mut self, dtype: DType, layout: &Layout, buffer: &mut Arc<Buffer>) -> bool {
        let fits = self.dtype == dtype
            && self.layout == *layout
            && self.read_only.is_none()
            && (self.device == Some(Device::Gpu)) == buffer.resident().is_some();
        match self.content.get_mut() {
            Ok(Content::Memory(old)) if fits && !old.is_foreign() => std::mem::swap(old, buffer),
            _ => return false,
        }
        true
    }

    /// Replaces the whole contents by a value of the same type and device.
    pub fn replace(&self, value: &Value) -> Result<()> {
        match &mut *self.exclusive() {
            Content::Symbolic(data) => *data = value.data.clone(),
            Content::Memory(buffer) => {
                Buffer::exchange(buffer, &mut value.array()?.owned_as(&self.layout)?.into_buffer());
            }
        }
        self.bump();
        Ok(())
    }
}
