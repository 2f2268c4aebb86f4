//! The GPU's description and counters.

use pyo3::prelude::*;
use replaygrad::gpu;

use crate::errors::Outcome;

/// The name, kind, API and driver of the adapter, and its limits as `_core.pyi` lists them.
#[pyfunction]
pub fn gpu_info() -> Outcome<([&'static str; 4], [usize; 4])> {
    let gpu::Info { name, kind, api, driver, limits, .. } = gpu::info()?;
    Ok((
        [name, kind.name(), api, driver],
        [
            limits.buffer_bytes,
            limits.binding_bytes,
            limits.storage_buffers,
            limits.workgroups_per_dimension,
        ],
    ))
}

/// In the order of the fields of Python's `Counters`.
#[pyfunction]
pub fn gpu_counters() -> [u64; 9] {
    let c = gpu::counters();
    [
        c.dispatches,
        c.submissions,
        c.uploads,
        c.downloads,
        c.uploaded_bytes,
        c.downloaded_bytes,
        c.pipelines,
        c.bind_groups,
        c.buffers,
    ]
}

#[pyfunction]
pub fn gpu_synchronize(py: Python<'_>) -> Outcome<()> {
    Ok(py.detach(gpu::synchronize)?)
}
