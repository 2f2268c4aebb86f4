//! Proof that submitted work ran. A driver can drop it and report success, as wgpu does when Metal
//! aborts a command buffer.
//!
//! The last upload of a submission writes its epoch and a count of 0 into the ledger, each dispatch
//! adds 1 to the count, and the last command copies both to a receipt. No earlier submission had that
//! epoch, so a stale receipt proves nothing. A wrong one loses that submission's results, and those of
//! all work up to the moment it is read, which may have used them. Other data is unharmed.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use wgpu::BufferUsages as Usage;

use super::Gpu;
use super::queue::IN_FLIGHT;
use crate::base::{Error, Result, lock};

/// The epoch, and the count of dispatches.
const LEDGER_BYTES: u64 = 8;

/// The submissions that some data is only as good as.
#[derive(Clone, Copy)]
pub(crate) enum Provenance {
    /// An upload of this epoch, which reads nothing on the GPU.
    Upload(u64),
    /// Commands of the epochs from the first to the last.
    Work(u64, u64),
}

/// A submission whose receipt has not been read.
pub(super) struct Submission {
    pub index: wgpu::SubmissionIndex,
    pub epoch: u64,
    pub dispatches: usize,
}

#[derive(Default)]
struct Losses {
    uploads: Vec<u64>,
    work: Vec<RangeInclusive<u64>>,
    /// No caller has had an error for the latest.
    is_unreported: bool,
}

pub(super) struct Receipts {
    pub ledger: wgpu::Buffer,
    /// One for each submission that can be unread, taken in turn.
    ring: [wgpu::Buffer; IN_FLIGHT + 1],
    losses: Mutex<Losses>,
}

impl Receipts {
    pub fn new(device: &wgpu::Device) -> Self {
        let create = |usage| {
            let (label, size, usage) = (None, LEDGER_BYTES, usage | Usage::COPY_DST);
            device.create_buffer(&wgpu::BufferDescriptor {
                label,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let ring = std::array::from_fn(|_| create(Usage::MAP_READ));
        Self { ledger: create(Usage::STORAGE | Usage::COPY_SRC), ring, losses: Mutex::default() }
    }

    fn of(&self, epoch: u64) -> &wgpu::Buffer {
        &self.ring[(epoch % self.ring.len() as u64) as usize]
    }

    /// Adds the last upload and the last command of a submission.
    pub fn request(&self, epoch: u64, queue: &wgpu::Queue, encoder: &mut wgpu::CommandEncoder) {
        queue.write_buffer(&self.ledger, 0, bytemuck::bytes_of(&[epoch as u32, 0]));
        encoder.copy_buffer_to_buffer(&self.ledger, 0, self.of(epoch), 0, LEDGER_BYTES);
    }

    /// Notes that the work of these epochs cannot be trusted.
    pub fn lose(&self, epochs: RangeInclusive<u64>) {
        let losses = &mut *lock(&self.losses);
        losses.work.push(epochs);
        losses.is_unreported = true;
    }

    /// Fails once for a loss that no other call has failed for.
    pub fn report(&self) -> Result<()> {
        if std::mem::take(&mut lock(&self.losses).is_unreported) {
            Err(lost_work())
        } else {
            Ok(())
        }
    }
}

impl Gpu {
    /// Waits for a submission, and says whether all of it ran.
    pub(super) fn read_receipt(&self, submission: Submission) -> Result<bool> {
        let Submission { index, epoch, dispatches } = submission;
        let words = self.read(self.receipts.of(epoch), 2, Some(index))?;
        if words[0] != epoch as u32 {
            lock(&self.receipts.losses).uploads.push(epoch);
        }
        Ok(words == [epoch as u32, dispatches as u32])
    }

    /// Whether data is known to be lost. If it is found to be later, so is all that reads it by then.
    pub fn is_lost(&self, provenance: Provenance) -> bool {
        let losses = lock(&self.receipts.losses);
        match provenance {
            Provenance::Upload(epoch) => losses.uploads.contains(&epoch),
            Provenance::Work(first, last) => {
                losses.work.iter().any(|lost| first.max(*lost.start()) <= last.min(*lost.end()))
            }
        }
    }

    /// Fails if data [is known to be lost](Self::is_lost).
    pub fn refuse_lost(&self, provenance: Provenance) -> Result<()> {
        if self.is_lost(provenance) {
            lock(&self.receipts.losses).is_unreported = false;
            return Err(lost_work());
        }
        Ok(())
    }

    /// Waits for submitted work, and fails unless it has proved that it ran.
    pub fn confirm(&'static self, provenance: Provenance) -> Result<()> {
        let (Provenance::Upload(last) | Provenance::Work(_, last)) = provenance;
        // Other threads can go on queueing during this wait, and not during the next.
        self.wait(None)?;
        self.batch().settle(last)?;
        self.refuse_lost(provenance)
    }
}

fn lost_work() -> Error {
    Error::Device(
        "the GPU dropped work without running it, as a driver may after a timeout or a fault. A \
         compiled call that fails so has changed nothing, and can be repeated; a tensor that eager \
         ops were computing or changing is lost, so compute it again or load it from a checkpoint"
            .into(),
    )
}
