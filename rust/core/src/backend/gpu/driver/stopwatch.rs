//! The time of one dispatch, for the profiler.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::{Allocation, Dispatch, Gpu};
use crate::base::Result;

impl Gpu {
    /// Runs a dispatch alone, and returns the time between the GPU's timestamps around it. On an adapter
    /// that has none, that is the time which the CPU waited.
    pub fn time(&'static self, dispatch: &Dispatch, buffers: &[&Allocation]) -> Result<Duration> {
        self.synchronize()?;
        if !self.info.has_timestamps {
            let start = Instant::now();
            self.batch().dispatch(dispatch, buffers)?;
            return self.synchronize().map(|()| start.elapsed());
        }
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let stamps = self.call(|| self.device.create_query_set(&descriptor))?;
        let resolved =
            self.take(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC, 4, u64::MAX)?;
        let (readback, mut batch) = (self.readback(4)?, self.batch());
        batch.dispatch_between(&stamps, &resolved, dispatch, buffers)?;
        batch.fetch(&resolved, 0..4, &readback, 0);
        drop(batch);
        self.synchronize()?;
        let words = self.read(readback.buffer().buffer(), 4, None)?;
        let [start, end] = [0, 2].map(|at| u64::from(words[at]) | u64::from(words[at + 1]) << 32);
        let nanoseconds =
            end.saturating_sub(start) as f64 * f64::from(self.queue.get_timestamp_period());
        Ok(Duration::from_nanos(nanoseconds as u64))
    }
}
