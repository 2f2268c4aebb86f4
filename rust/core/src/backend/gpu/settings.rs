//! The settings of the GPU that the environment gives.

use std::sync::OnceLock;

use crate::base::{Error, Result};

/// The dispatches that eager ops queue before they are submitted. The GPU is idle until then.
const EAGER_CAP: usize = 64;

/// The most dispatches of one submission.
#[derive(Clone, Copy)]
pub(super) struct Caps {
    pub eager: usize,
    pub plan: usize,
}

/// The caps, which are read once.
pub(super) fn caps() -> Result<Caps> {
    static CAPS: OnceLock<Result<Caps>> = OnceLock::new();
    let read = || {
        let text = std::env::var_os("REPLAYGRAD_BATCH_MAX").unwrap_or_default();
        let cap = match text.to_string_lossy().trim() {
            "" => return Ok(Caps { eager: EAGER_CAP, plan: usize::MAX }),
            "unlimited" => usize::MAX,
            number => number.parse().map_err(|_| {
                Error::Value(format!(
                    "REPLAYGRAD_BATCH_MAX is {number:?}; set it to a count of dispatches, such as \
                     64, or to unlimited"
                ))
            })?,
        };
        Ok(Caps { eager: cap.max(1), plan: cap.max(1) })
    };
    CAPS.get_or_init(read).clone()
}

#[cfg(feature = "gpu")]
pub(super) fn allows_software() -> bool {
    std::env::var_os("REPLAYGRAD_GPU_SOFTWARE").is_some_and(|value| value == "1")
}
