//! How a tensor's gradient flows: its edge on the tape, and that of a view as its base changes.
//!
//! The graph is PyTorch's. A view's edge leads to the tensor that it was taken from, so a gradient
//! with respect to a view includes the views of that view. Once the storage has been written, each
//! view gets a new edge straight to the base, whose history now holds the write.

use super::Tensor;
use crate::base::{Result, View};
use crate::value::autodiff::{self, Edge, Observer};

#[derive(Clone)]
pub(crate) enum History {
    None,
    /// It gathers its gradient in its own `grad`.
    Leaf(Edge),
    Computed(Edge),
    /// It is `base`, which is no view, seen through `views`.
    View {
        base: Tensor,
        views: Vec<View>,
        derived: Option<Derived>,
    },
}

/// A view's edge, which holds while its base has the edge `source` and its version stands.
#[derive(Clone)]
pub(crate) struct Derived {
    pub edge: Edge,
    pub source: Edge,
    pub version: u64,
}

impl History {
    /// The edge that was made last. That of a view may be out of date.
    pub fn last_edge(&self) -> Option<&Edge> {
        match self {
            Self::None => None,
            Self::Leaf(edge) | Self::Computed(edge) => Some(edge),
            Self::View { derived, .. } => derived.as_ref().map(|derived| &derived.edge),
        }
    }
}

/// What a plan needs to know of a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tracking {
    Off,
    Leaf,
    Computed,
}

impl Tensor {
    pub(crate) fn set_history(&self, history: History) {
        let mut state = self.state();
        self.note_history(&history);
        let is_new = |edge: &&Edge| !state.history.last_edge().is_some_and(|old| old.is(edge));
        let retained = history.last_edge().filter(|_| state.retains_grad).filter(is_new).cloned();
        let old = std::mem::replace(&mut state.history, history);
        drop(state);
        drop(old);
        if let Some(edge) = retained {
            edge.observe(Observer::Retainer(self.as_holder()));
        }
    }

    /// Its edge as a leaf, which is the same however often `requires_grad` is switched.
    pub(crate) fn accumulator(&self) -> Edge {
        self.state().accumulator.get_or_insert_with(|| Edge::leaf(Some(self.as_holder()))).clone()
    }

    pub(crate) fn make_leaf(&self) {
        self.state().retains_grad = false;
        self.set_history(History::Leaf(self.accumulator()));
    }

    pub(crate) fn last_edge(&self) -> Option<Edge> {
        self.state().history.last_edge().cloned()
    }

    /// The tensor whose history it follows: the base of a view, and else itself.
    pub(crate) fn base(&self) -> Self {
        match &self.state().history {
            History::View { base, .. } => base.clone(),
            _ => self.clone(),
        }
    }

    /// The views that lead to it from its [`Tensor::base`].
    pub(crate) fn views_of_base(&self) -> Vec<View> {
        match &self.state().history {
            History::View { views, .. } => views.clone(),
            _ => Vec::new(),
        }
    }

    /// The count of the writes that autograd knows of.
    pub(crate) fn counted_writes(&self) -> u64 {
        let state = self.state();
        state.counter.get(&state.storage)
    }

    pub(crate) fn tracking(&self) -> Tracking {
        let base = match &self.state().history {
            History::None => return Tracking::Off,
            History::Leaf(_) => return Tracking::Leaf,
            History::Computed(_) => return Tracking::Computed,
            History::View { base, .. } => base.clone(),
        };
        if base.tracking() == Tracking::Off { Tracking::Off } else { Tracking::Computed }
    }

    /// Where the gradient of this local tensor flows now.
    pub(crate) fn edge(&self) -> Result<Option<Edge>> {
        let (base, derived) = match &self.state().history {
            History::View { base, derived, .. } => (base.clone(), derived.clone()),
            history => return Ok(history.last_edge().cloned()),
        };
        let Some(source) = base.edge()? else { return Ok(None) };
        let version = self.counted_writes();
        if let Some(derived) = derived.filter(|it| it.version == version && it.source.is(&source)) {
            return Ok(Some(derived.edge));
        }
        let views = self.views_of_base();
        let edge = autodiff::record_views(source.clone(), base.ty(), &views)?;
        let derived = Some(Derived { edge: edge.clone(), source, version });
        self.set_history(History::View { base, views, derived });
        Ok(Some(edge))
    }

    /// The history of a new view of this local tensor.
    pub(super) fn history_of_view(&self, view: &View) -> Result<History> {
        let (base, mut views) = (self.base(), self.views_of_base());
        let source = base.edge()?;
        if source.is_some() && !autodiff::is_grad_enabled() {
            return Ok(History::None);
        }
        let derived = match source.zip(self.edge()?) {
            None => None,
            Some((source, parent)) => {
                let edge = autodiff::record_views(parent, self.ty(), std::slice::from_ref(view))?;
                Some(Derived { edge, source, version: self.counted_writes() })
            }
        };
        view.clone().append_to(&mut views, &base.state().logical.shape);
        Ok(History::View { base, views, derived })
    }

    /// Whether its history follows that of a base.
    #[doc(hidden)]
    pub fn is_view(&self) -> bool {
        matches!(self.state().history, History::View { .. })
    }

    /// Makes a view the base of its own views, as the result of an op is. It is for a view whose base
    /// nothing else can reach, because a write into either no longer changes the other's history.
    #[doc(hidden)]
    pub fn leave_base(&self) -> Result<()> {
        let this = self.local()?;
        if this.is_view() {
            this.set_history(this.edge()?.map_or(History::None, History::Computed));
        }
        Ok(())
    }
}
