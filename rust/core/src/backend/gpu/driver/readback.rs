//! Words on their way from the GPU to the CPU.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use wgpu::BufferUsages;

use super::{Allocation, Gpu};
use crate::backend::gpu::counters::count;
use crate::base::{Error, Result};

/// A buffer that commands copy into. Nothing is waited for, nor downloaded, until it is read.
pub(crate) struct Readback {
    buffer: Allocation,
    words: OnceLock<Result<Vec<u32>>>,
}

impl Gpu {
    pub fn readback(&'static self, words: usize) -> Result<Readback> {
        let buffer = self.take(BufferUsages::MAP_READ | BufferUsages::COPY_DST, words, u64::MAX)?;
        Ok(Readback { buffer, words: OnceLock::new() })
    }
}

impl Readback {
    pub(super) fn buffer(&self) -> &Allocation {
        &self.buffer
    }

    /// Waits for the words, whose copies must have been submitted.
    pub fn words(&self) -> Result<&[u32]> {
        let gpu = Gpu::get()?;
        let download = || {
            let words = gpu.read(self.buffer.buffer(), self.buffer.words(), None)?;
            count(|counters| {
                counters.downloads += 1;
                counters.downloaded_bytes += 4 * words.len() as u64;
            });
            Ok(words)
        };
        self.words.get_or_init(download).as_deref().map_err(Error::clone)
    }
}

impl Gpu {
    /// The first `len` words of a buffer, once a submission is done, or once all are.
    pub(super) fn read(
        &self,
        buffer: &wgpu::Buffer,
        len: usize,
        after: Option<wgpu::SubmissionIndex>,
    ) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        words.try_reserve_exact(len).map_err(|_| {
            Error::Memory(format!("cannot allocate {} bytes for a download; read a slice", 4 * len))
        })?;
        let (sender, receiver) = mpsc::channel();
        self.call(|| buffer.map_async(wgpu::MapMode::Read, .., move |done| _ = sender.send(done)))?;
        // It may be another thread's wait that calls back, a moment after ours has ended.
        let mapped = loop {
            self.wait(after.clone())?;
            match receiver.recv_timeout(Duration::from_millis(10)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => break answer.is_ok_and(|done| done.is_ok()),
            }
        };
        let copy = || {
            let view = buffer.get_mapped_range(..).ok()?;
            words.extend_from_slice(bytemuck::cast_slice(&view[..4 * len]));
            drop(view);
            buffer.unmap();
            Some(())
        };
        if !mapped || self.call(copy)?.is_none() {
            self.failure.get_or_init(|| "a buffer could not be read".into());
        }
        self.check()?;
        Ok(words)
    }
}
