//! All that touches wgpu: the device, its memory, its pipelines and its queue.

mod adapter;
mod memory;
mod pipelines;
mod queue;
mod readback;
mod receipts;
mod stopwatch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use memory::Allocation;
pub(crate) use pipelines::Dispatch;
pub(crate) use readback::Readback;
pub(crate) use receipts::Provenance;

use super::tuning::Tuning;
use super::{Info, settings};
use crate::base::{Error, Result, ensure};

/// The device. It lives as long as the process.
pub(crate) struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    info: Info,
    /// Why the device can do no more, once it cannot.
    failure: Arc<OnceLock<String>>,
    /// The number of the submission that commands now gather for.
    epoch: AtomicU64,
    // A thread that holds several of these took them in this order.
    commands: Mutex<queue::Commands>,
    pipelines: Mutex<pipelines::Cache>,
    pool: Mutex<memory::BufferPool>,
    receipts: receipts::Receipts,
}

/// The process that loaded the driver, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Whether this is a copy of the process that loaded the driver. It lacks the driver's threads, so
/// any call into the driver may hang, even one that frees something.
fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(SeqCst))
}

/// Runs `body`, and turns a panic into its message: that is how wgpu reports some faults of a driver.
fn shielded<R>(body: impl FnOnce() -> R) -> std::result::Result<R, String> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().map(ToString::to_string);
        literal.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

impl Gpu {
    /// The device, which is started on the first call, if it can take work.
    pub fn get() -> Result<&'static Self> {
        static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
        ensure!(
            !is_forked(),
            Device,
            "the GPU was started before this process was forked, and cannot be used in the child; \
             start processes with the 'spawn' method, or first use the GPU after the fork"
        );
        settings::caps()?;
        Tuning::get()?;
        let gpu = GPU.get_or_init(Self::start).as_ref().map_err(Error::clone)?;
        gpu.check()?;
        Ok(gpu)
    }

    /// Whether this very process has loaded the driver.
    pub fn is_started() -> bool {
        OWNER.load(SeqCst) == std::process::id()
    }

    fn start() -> Result<Self> {
        OWNER.store(std::process::id(), SeqCst);
        let (device, queue, info) = shielded(adapter::open).map_err(|cause| {
            Error::Device(format!("the GPU's driver failed to start: {cause}; update the driver"))
        })??;
        let failure = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (failure.clone(), failure.clone());
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("{reason:?}. {message}"));
        });
        // Work that was refused leaves results unwritten, so nothing after it can be trusted.
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string());
        }));
        let (commands, pipelines, pool) = Default::default();
        let (epoch, receipts) = (1.into(), receipts::Receipts::new(&device));
        Ok(Self { device, queue, info, failure, epoch, commands, pipelines, pool, receipts })
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| {
            Err(Error::Device(format!(
                "the GPU is lost, and its tensors with it ({}); restart the process, and resume \
                 from a checkpoint",
                cause.trim()
            )))
        })
    }

    /// Calls into the driver, where any fault is the loss of the device.
    fn call<R>(&self, body: impl FnOnce() -> R) -> Result<R> {
        let result = shielded(body).map_err(|cause| self.failure.get_or_init(|| cause));
        self.check()?;
        Ok(result.expect("a panic is a failure"))
    }

    /// As [`Gpu::call`], for making something. A refusal of this kind harms nothing else.
    fn attempt<R>(
        &self,
        kind: wgpu::ErrorFilter,
        body: impl FnOnce() -> R,
    ) -> Result<std::result::Result<R, wgpu::Error>> {
        self.call(|| {
            let scope = self.device.push_error_scope(kind);
            let made = body();
            pollster::block_on(scope.pop()).map_or(Ok(made), Err)
        })
    }

    /// Waits for a submission, or for all.
    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        if let Err(error) = self.call(poll)? {
            self.failure.get_or_init(|| error.to_string());
        }
        self.check()
    }

    /// Fails if work was lost, and no other call has said so.
    pub fn synchronize(&'static self) -> Result<()> {
        self.batch().submit()?;
        self.wait(None)?;
        self.batch().settle(u64::MAX)?;
        self.receipts.report()
    }

    /// Loses the device, as a fault of the driver would.
    #[cfg(feature = "internals")]
    pub fn lose(&self) {
        self.device.destroy();
    }
}
