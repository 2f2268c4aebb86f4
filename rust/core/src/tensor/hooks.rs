//! Watching a tensor's gradient: hooks, and `retain_grad`.

use std::sync::Arc;

use super::{History, Tensor, Tracking, WeakTensor};
use crate::base::{Error, Result, ensure};
use crate::value::autodiff::{Edge, Hook, Observer, Ticket};
use crate::value::recorder;

/// Removes a hook. Dropping it leaves the hook where it is.
pub struct HookHandle {
    ticket: Ticket,
    /// The tensor's base, on whose signature plans guard.
    base: WeakTensor,
    is_traced: bool,
}

impl HookHandle {
    /// Removes the hook, if it is still there.
    pub fn remove(&self) -> Result<()> {
        ensure!(
            self.is_traced || !recorder::is_tracing(),
            Trace,
            "the function removes a hook that was registered outside it, which a replay would not \
             do; remove it outside the function"
        );
        if self.ticket.cancel()
            && let Some(base) = self.base.upgrade()
        {
            base.note_observers();
        }
        Ok(())
    }
}

impl Tensor {
    fn edge_to_observe(&self, method: &str) -> Result<Edge> {
        self.edge()?.ok_or_else(|| {
            Error::Autograd(format!(
                "{method}: this tensor does not require grad; compute it from a tensor with \
                 requires_grad=True, outside no_grad()"
            ))
        })
    }

    /// Passes this tensor's gradient through `hook` in every backward pass. The hook of a tensor
    /// that is later written in place sees the gradient of the value that it has now.
    pub fn register_hook(&self, hook: Arc<dyn Hook>) -> Result<HookHandle> {
        let this = self.local()?;
        let (ticket, base) =
            (this.edge_to_observe("register_hook")?.observe(Observer::Hook(hook)), this.base());
        this.note_observers();
        base.note_observers();
        Ok(HookHandle { ticket, base: base.downgrade(), is_traced: this.is_traced() })
    }

    /// Makes a tensor that is not a leaf gather its gradient in `grad`, as a leaf does.
    pub fn retain_grad(&self) -> Result<()> {
        let this = self.local()?;
        let edge = this.edge_to_observe("retain_grad")?;
        if this.tracking() == Tracking::Computed
            && !std::mem::replace(&mut this.state().retains_grad, true)
        {
            edge.observe(Observer::Retainer(this.as_holder()));
            this.note_observers();
            this.base().note_observers();
        }
        Ok(())
    }

    /// Whether [`Tensor::retain_grad`] has had an effect on it.
    pub fn retains_grad(&self) -> Result<bool> {
        Ok(self.local()?.state().retains_grad)
    }

    /// Its hooks. A leaf keeps them while it does not require grad.
    pub(crate) fn hooks(&self) -> Vec<Arc<dyn Hook>> {
        let state = self.state();
        let edge = state.history.last_edge().or(state.accumulator.as_ref());
        edge.iter().flat_map(|edge| edge.hooks()).collect()
    }

    /// Whether it has a hook, or retains its gradient.
    pub(crate) fn is_observed(&self) -> bool {
        self.was_observed() && (!self.hooks().is_empty() || self.state().retains_grad)
    }

    /// Visits the hooks that nothing but this handle keeps alive, for a garbage collector.
    #[doc(hidden)]
    pub fn visit_own_hooks(&self, visit: &mut dyn FnMut(&dyn Hook)) {
        if !self.was_observed() || !self.is_unique() {
            return;
        }
        let Some(state) = self.try_state() else { return };
        let is_leaf = matches!(state.history, History::Leaf(_));
        if let Some(edge) = &state.accumulator {
            edge.visit_own_hooks(1 + usize::from(is_leaf), visit);
        }
        if let Some(edge) = state.history.last_edge().filter(|_| !is_leaf) {
            edge.visit_own_hooks(1, visit);
        }
    }
}
