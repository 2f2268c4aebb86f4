//! The phases of a training step, by which a profile groups its ops.

use std::cell::Cell;

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Forward) };
}

/// The part of a training step that an op belongs to. A fused instruction has that of its product,
/// or of its last op.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Phase {
    /// The model, and all that no other phase claims.
    #[default]
    Forward,
    /// The loss function.
    Loss,
    /// Differentiation.
    Backward,
    /// Checking and clipping gradients, and the update.
    Optimizer,
}

impl Phase {
    /// Makes this the phase of this thread's ops, and returns the earlier one.
    pub fn enter(self) -> Self {
        PHASE.replace(self)
    }

    /// Runs `body` in this phase.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Phase);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.enter();
            }
        }
        let _restore = Restore(self.enter());
        body()
    }

    pub(crate) fn current() -> Self {
        PHASE.get()
    }
}
