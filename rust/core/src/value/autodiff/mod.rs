//! Reverse-mode differentiation: a tape of ops, and the walk back over it.

mod compiled;
mod custom;
mod hooks;
mod passes;
mod rule;
mod sum;
mod tape;
mod walk;

use std::cell::Cell;

pub(crate) use compiled::{CompiledCall, Reach, RootSet, are_spoilt, check_not_in_trial, trial};
pub(crate) use custom::Custom;
pub use custom::{Kept, Rule, attach_rule};
pub use hooks::Hook;
pub(crate) use hooks::{Observer, Ticket};
pub(crate) use passes::{BackwardPass, differentiate, or_zeros, vector_jacobian_product};
pub use passes::{Options, Root};
pub(crate) use rule::{Differentiable, Gradients, Saves};
pub(crate) use tape::{
    Barrier, Edge, Holder, next_entry_id, record, record_crossing, record_views,
};
pub(crate) use walk::{Backward, Found};

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Whether ops on this thread are noted on the tape.
pub fn is_grad_enabled() -> bool {
    ENABLED.get()
}

/// Turns the tape on or off for this thread, and returns the earlier setting.
pub fn set_grad_enabled(enabled: bool) -> bool {
    ENABLED.replace(enabled)
}

/// Runs `body` with the tape on or off.
pub fn with_grad<R>(enabled: bool, body: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            set_grad_enabled(self.0);
        }
    }
    let _restore = Restore(set_grad_enabled(enabled));
    body()
}
