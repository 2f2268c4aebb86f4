//! Counts of what has been asked of the GPU.

use std::sync::Mutex;

use crate::base::lock;

/// What this process has asked of the GPU so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Runs of a shader.
    pub dispatches: u64,
    /// Batches of commands that were handed to the driver.
    pub submissions: u64,
    /// Transfers to the GPU.
    pub uploads: u64,
    /// Transfers from the GPU.
    pub downloads: u64,
    /// The bytes of the uploads.
    pub uploaded_bytes: u64,
    /// The bytes of the downloads.
    pub downloaded_bytes: u64,
    /// Shaders that were compiled.
    pub pipelines: u64,
    /// Bind groups that were made.
    pub bind_groups: u64,
    /// Buffers that were made.
    pub buffers: u64,
}

static COUNTERS: Mutex<Option<Counters>> = Mutex::new(None);

/// Reads the counters. It does not start the GPU.
pub fn counters() -> Counters {
    lock(&COUNTERS).unwrap_or_default()
}

#[cfg(feature = "gpu")]
pub(super) fn count(change: impl FnOnce(&mut Counters)) {
    change(lock(&COUNTERS).get_or_insert_default());
}
