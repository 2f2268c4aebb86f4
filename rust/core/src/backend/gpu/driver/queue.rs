//! Commands, which gather until they are submitted together.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::SeqCst;

use super::memory::out_of_memory;
use super::receipts::Submission;
use super::{Allocation, Dispatch, Gpu, Provenance, Readback};
use crate::backend::gpu::counters::count;
use crate::base::{Result, lock};

/// The most submissions that the CPU runs ahead by. Each holds the memory of its uploads.
pub(super) const IN_FLIGHT: usize = 8;
/// The driver keeps a copy of each upload until its submission is done. This many bytes of them, or
/// this many uploads, are worth a submission of their own.
const HEAVY: [usize; 2] = [256 << 20, 4096];

enum Command {
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        group: wgpu::BindGroup,
        workgroups: [u32; 2],
        /// Two timestamps to take around it, and the buffer for their values.
        stamps: Option<(wgpu::QuerySet, wgpu::Buffer)>,
    },
    Clear(wgpu::Buffer),
    /// In words.
    Copy {
        from: wgpu::Buffer,
        range: Range<usize>,
        to: wgpu::Buffer,
        at: usize,
    },
}

#[derive(Default)]
pub(super) struct Commands {
    queued: Vec<Command>,
    dispatches: usize,
    /// The bytes and the number of the writes that the next submission starts with.
    written: [usize; 2],
    in_flight: VecDeque<Submission>,
}

/// The queue, for as long as no other thread may add to it.
pub(crate) struct Batch {
    gpu: &'static Gpu,
    commands: MutexGuard<'static, Commands>,
}

impl Gpu {
    pub fn batch(&'static self) -> Batch {
        Batch { gpu: self, commands: lock(&self.commands) }
    }

    /// The number of the submission that commands now gather for.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }
}

impl Batch {
    /// The dispatches that are queued.
    pub fn dispatches(&self) -> usize {
        self.commands.dispatches
    }

    fn is_empty(&self) -> bool {
        self.commands.queued.is_empty() && self.commands.written[1] == 0
    }

    /// Stands for all that has been queued since the epoch `first`. That must have been read before
    /// the inputs of the work were found not to be lost.
    pub fn work_since(&self, first: u64) -> Provenance {
        Provenance::Work(first, self.gpu.epoch() - u64::from(self.is_empty()))
    }

    /// Whether the queued uploads hold so much memory that they should be submitted.
    pub fn is_heavy(&self) -> bool {
        self.commands.written.iter().zip(HEAVY).any(|(&written, limit)| written >= limit)
    }

    /// Uploads to the start of a buffer.
    pub fn write(&mut self, to: &Allocation, words: &[u32]) -> Result<Provenance> {
        self.fill(to, words)?;
        count(|counters| {
            counters.uploads += 1;
            counters.uploaded_bytes += size_of_val(words) as u64;
        });
        Ok(Provenance::Upload(self.gpu.epoch()))
    }

    /// [`Batch::write`], for what is no tensor's data.
    pub(super) fn fill(&mut self, to: &Allocation, words: &[u32]) -> Result<()> {
        // A write comes before all commands of its submission, even those that were queued earlier.
        if to.is_queued() {
            self.submit()?;
        }
        let (gpu, bytes) = (self.gpu, bytemuck::cast_slice(words));
        let write = || gpu.queue.write_buffer(to.enlist(), 0, bytes);
        gpu.attempt(wgpu::ErrorFilter::OutOfMemory, write)?
            .map_err(|_| out_of_memory(bytes.len() as u64))?;
        self.commands.written[0] += bytes.len();
        self.commands.written[1] += 1;
        Ok(())
    }

    pub fn clear(&mut self, buffer: &Allocation) {
        self.commands.queued.push(Command::Clear(buffer.enlist().clone()));
    }

    pub fn copy(&mut self, from: &Allocation, to: &Allocation, words: usize) {
        self.push_copy(from, 0..words, to, 0);
    }

    /// Copies words to where the CPU can read them once they are submitted, from word `at` on.
    pub fn fetch(&mut self, from: &Allocation, range: Range<usize>, to: &Readback, at: usize) {
        self.push_copy(from, range, to.buffer(), at);
    }

    fn push_copy(&mut self, from: &Allocation, range: Range<usize>, to: &Allocation, at: usize) {
        let (from, to) = (from.enlist().clone(), to.enlist().clone());
        self.commands.queued.push(Command::Copy { from, range, to, at });
    }

    /// Queues a dispatch, with one buffer for each of its bindings.
    pub fn dispatch(&mut self, dispatch: &Dispatch, buffers: &[&Allocation]) -> Result<()> {
        self.push_dispatch(None, dispatch, buffers)
    }

    /// As [`Batch::dispatch`], between two `stamps`, whose values go to `resolved`.
    pub(super) fn dispatch_between(
        &mut self,
        stamps: &wgpu::QuerySet,
        resolved: &Allocation,
        dispatch: &Dispatch,
        buffers: &[&Allocation],
    ) -> Result<()> {
        self.push_dispatch(Some((stamps.clone(), resolved.enlist().clone())), dispatch, buffers)
    }

    fn push_dispatch(
        &mut self,
        stamps: Option<(wgpu::QuerySet, wgpu::Buffer)>,
        dispatch: &Dispatch,
        buffers: &[&Allocation],
    ) -> Result<()> {
        let ((pipeline, group), workgroups) =
            (dispatch.enlist(self.gpu, buffers)?, dispatch.workgroups);
        self.commands.queued.push(Command::Dispatch { pipeline, group, workgroups, stamps });
        self.commands.dispatches += 1;
        count(|counters| counters.dispatches += 1);
        Ok(())
    }

    /// Hands all that is queued to the driver, if there is anything.
    pub fn submit(&mut self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.send()?;
        self.settle(self.gpu.epoch().saturating_sub(IN_FLIGHT as u64 + 1))
    }

    fn send(&mut self) -> Result<()> {
        let (gpu, commands) = (self.gpu, &mut *self.commands);
        let submitted = gpu.call(|| gpu.queue.submit([encode(gpu, &commands.queued)]));
        commands.queued.clear();
        commands.written = [0; 2];
        let dispatches = std::mem::take(&mut commands.dispatches);
        let epoch = gpu.epoch.fetch_add(1, SeqCst);
        let Some(index) = submitted? else {
            gpu.failure.get_or_init(|| "a submission was refused".into());
            return gpu.check();
        };
        commands.in_flight.push_back(Submission { index, epoch, dispatches });
        count(|counters| counters.submissions += 1);
        lock(&gpu.pool).bury(epoch + 1);
        Ok(())
    }

    /// Waits for the submissions up to an epoch, and reads their receipts.
    pub(super) fn settle(&mut self, last: u64) -> Result<()> {
        while let Some(epoch) = self.commands.in_flight.front().map(|it| it.epoch)
            && epoch <= last
        {
            if !self.read_oldest_receipt()? {
                return self.write_off(epoch);
            }
        }
        Ok(())
    }

    /// Loses all work from an epoch on, and starts an epoch with nothing in flight. Uploads read
    /// nothing, so each is lost only if its own receipt says so.
    fn write_off(&mut self, first: u64) -> Result<()> {
        if !self.is_empty() {
            self.send()?;
        }
        while !self.commands.in_flight.is_empty() {
            self.read_oldest_receipt()?;
        }
        self.gpu.receipts.lose(first..=self.gpu.epoch());
        self.gpu.epoch.fetch_add(1, SeqCst);
        Ok(())
    }

    fn read_oldest_receipt(&mut self) -> Result<bool> {
        self.gpu.read_receipt(self.commands.in_flight.pop_front().expect("one is in flight"))
    }
}

fn encode(gpu: &Gpu, commands: &[Command]) -> wgpu::CommandBuffer {
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { stamps: None, .. });
    let bytes = |words: usize| 4 * words as u64;
    for run in commands.chunk_by(|a, b| is_dispatch(a) && is_dispatch(b)) {
        match &run[0] {
            Command::Clear(buffer) => encoder.clear_buffer(buffer, 0, None),
            Command::Copy { from, range, to, at } => {
                encoder.copy_buffer_to_buffer(
                    from,
                    bytes(range.start),
                    to,
                    bytes(*at),
                    bytes(range.len()),
                );
            }
            Command::Dispatch { stamps, .. } => {
                let timestamp_writes =
                    stamps.as_ref().map(|(query_set, _)| wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: Some(0),
                        end_of_pass_write_index: Some(1),
                    });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                let mut pass = encoder.begin_compute_pass(&descriptor);
                for command in run {
                    if let Command::Dispatch { pipeline, group, workgroups: [x, y], .. } = command {
                        pass.set_pipeline(pipeline);
                        pass.set_bind_group(0, group, &[]);
                        pass.dispatch_workgroups(*x, *y, 1);
                    }
                }
                drop(pass);
                if let Some((query_set, resolved)) = stamps {
                    encoder.resolve_query_set(query_set, 0..2, resolved, 0);
                }
            }
        }
    }
    gpu.receipts.request(gpu.epoch(), &gpu.queue, &mut encoder);
    encoder.finish()
}
