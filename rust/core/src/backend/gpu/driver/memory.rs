//! The GPU's buffers, in a bounded pool. One can be given out again as soon as it is dropped,
//! because commands run in the order in which they were queued.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use wgpu::BufferUsages as Usage;

use super::{Gpu, is_forked};
use crate::backend::gpu::counters::count;
use crate::base::{Error, Result, ensure, lock};
use crate::memory::size_class;

/// The most bytes that the pool keeps idle.
const CAPACITY: u64 = 512 << 20;
const STORAGE: Usage = Usage::STORAGE.union(Usage::COPY_SRC).union(Usage::COPY_DST);

struct PooledBuffer {
    buffer: wgpu::Buffer,
    /// No other block has had it.
    id: u64,
    /// That of the last submission that uses it.
    epoch: AtomicU64,
}

#[derive(Default)]
pub(super) struct BufferPool {
    /// The oldest block is last, and is given out first. So the steps of an eager loop meet the same
    /// buffers in whatever order they were dropped, and reuse their bind groups.
    idle: FxHashMap<(Usage, u64), Vec<PooledBuffer>>,
    idle_bytes: u64,
    /// Blocks to free, once no queued command needs them.
    doomed: Vec<PooledBuffer>,
}

impl BufferPool {
    fn clear(&mut self) {
        self.doomed.extend(self.idle.drain().flat_map(|(_, blocks)| blocks));
        self.idle_bytes = 0;
    }

    /// Frees the doomed blocks that were last used before `epoch`. Dropping them would not do, since
    /// a cached bind group keeps its buffers.
    pub fn bury(&mut self, epoch: u64) {
        for block in self.doomed.extract_if(.., |block| block.epoch.load(Relaxed) < epoch) {
            block.buffer.destroy();
        }
    }
}

/// A buffer from the pool, with unspecified contents.
pub(crate) struct Allocation {
    gpu: &'static Gpu,
    block: Option<PooledBuffer>,
    words: usize,
}

impl Allocation {
    fn block(&self) -> &PooledBuffer {
        self.block.as_ref().expect("only a drop takes it")
    }

    /// The words that were asked for.
    pub fn words(&self) -> usize {
        self.words
    }

    /// Whether a command that is not yet submitted uses it.
    pub fn is_queued(&self) -> bool {
        self.block().epoch.load(Relaxed) == self.gpu.epoch.load(Relaxed)
    }

    pub(super) fn id(&self) -> u64 {
        self.block().id
    }

    pub(super) fn buffer(&self) -> &wgpu::Buffer {
        &self.block().buffer
    }

    /// The buffer, for a command of the next submission.
    pub(super) fn enlist(&self) -> &wgpu::Buffer {
        self.block().epoch.store(self.gpu.epoch.load(Relaxed), Relaxed);
        self.buffer()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else { return };
        if is_forked() {
            return std::mem::forget(block);
        }
        let (pool, bytes) = (&mut *lock(&self.gpu.pool), block.buffer.size());
        // A full pool starts afresh, so that sizes no longer in use make way.
        if bytes > CAPACITY {
            pool.doomed.push(block);
        } else {
            if pool.idle_bytes + bytes > CAPACITY {
                pool.clear();
            }
            pool.idle_bytes += bytes;
            let blocks = pool.idle.entry((block.buffer.usage(), bytes)).or_default();
            blocks.insert(blocks.partition_point(|other| other.id > block.id), block);
        }
        pool.bury(self.gpu.epoch.load(Relaxed));
    }
}

impl Gpu {
    /// A buffer for shaders. No [`super::Batch`] may be held, here or in the other ways to allocate.
    pub fn allocate(&'static self, words: usize) -> Result<Allocation> {
        self.take(STORAGE, words, u64::MAX)
    }

    /// A buffer for shaders that no queued command uses, so that a write needs no submission first.
    pub fn allocate_idle(&'static self, words: usize) -> Result<Allocation> {
        self.take(STORAGE, words, self.epoch.load(Relaxed))
    }

    /// A buffer that was last used before the epoch `before`.
    pub(super) fn take(
        &'static self,
        usage: Usage,
        words: usize,
        before: u64,
    ) -> Result<Allocation> {
        let (bytes, limit) = (words.saturating_mul(4), self.info.limits.buffer_bytes);
        ensure!(
            bytes <= limit,
            Device,
            "out of GPU memory: a tensor of {bytes} bytes is past the {limit} that this adapter \
             gives one buffer; use a smaller batch or shape"
        );
        let size = size_class(bytes).min(limit) as u64;
        let found = {
            let pool = &mut *lock(&self.pool);
            let found = pool.idle.get_mut(&(usage, size)).and_then(|blocks| {
                let place = blocks.iter().rposition(|block| block.epoch.load(Relaxed) < before)?;
                Some(blocks.remove(place))
            });
            found.inspect(|_| pool.idle_bytes -= size)
        };
        let block = found.map_or_else(|| self.create(usage, size), Ok)?;
        Ok(Allocation { gpu: self, block: Some(block), words })
    }

    fn create(&'static self, usage: Usage, size: u64) -> Result<PooledBuffer> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let attempt = || {
            self.attempt(wgpu::ErrorFilter::OutOfMemory, || self.device.create_buffer(&descriptor))
        };
        let mut made = attempt()?;
        if made.is_err() {
            lock(&self.pool).clear();
            self.batch().submit()?;
            lock(&self.pool).bury(self.epoch.load(Relaxed));
            self.wait(None)?;
            made = attempt()?;
        }
        let buffer = made.map_err(|_| out_of_memory(size))?;
        count(|counters| counters.buffers += 1);
        Ok(PooledBuffer { buffer, id: NEXT.fetch_add(1, Relaxed), epoch: 0.into() })
    }
}

pub(super) fn out_of_memory(bytes: u64) -> Error {
    Error::Device(format!(
        "out of GPU memory: cannot allocate {bytes} bytes; use a smaller batch, or drop tensors \
         that are no longer needed"
    ))
}
