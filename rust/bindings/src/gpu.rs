//! The GPU's description and counters.

use pyo3::prelude::*;
use replaygrad::gpu;

use crate::errors::Outcome;

/// The name, kind, API and driver of the adapter, its limits, and whether it has timestamps, as `_core.pyi` lists them.
#[pyfunction]
pub fn gpu_info() -> Outcome<([&'static str; 4], [usize; 6], bool)> {
    let gpu::Info { name, kind, api, driver, limits, has_timestamps, .. } = gpu::info()?;
    Ok((
        [name, kind.name(), api, driver],
        [
            limits.buffer_bytes,
            limits.binding_bytes,
            limits.storage_buffers,
            limits.workgroups_per_dimension,
            limits.workgroup_bytes,
            limits.subgroup_size,
        ],
        *has_timestamps,
    ))
}

/// The name of each size of `REPLAYGRAD_GPU_TUNING`, its default, and the values that it can take.
#[pyfunction]
pub fn gpu_tuned_sizes() -> Vec<(&'static str, usize, &'static [usize])> {
    gpu::TUNED_SIZES.to_vec()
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
