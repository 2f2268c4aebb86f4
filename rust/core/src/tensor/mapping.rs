//! Writes under `vmap`. A tensor that the mapped function has made becomes mapped when it takes a mapped
//! value, and stays so.

use std::sync::atomic::Ordering::Relaxed;

use super::{History, Tensor};
use crate::base::{Result, ensure};
use crate::value::autodiff::with_grad;
use crate::value::{Content, Value, mapped};

impl Tensor {
    /// Whether it stands for the examples of a `vmap`.
    #[doc(hidden)]
    pub fn is_mapped(&self) -> bool {
        let storage = self.state().storage.clone();
        storage.is_mapped()
    }

    /// Maps this local tensor wherever `value` is, and returns `value` mapped wherever the tensor is.
    pub(super) fn align_with(&self, value: Value) -> Result<Value> {
        if !value.is_mapped() && !self.is_mapped() {
            return Ok(value);
        }
        let base = self.base();
        let storage = self.state().storage.clone();
        let old = storage.load();
        let levels = mapped::levels_of([&old, &value]);
        let mut added = levels.iter().filter(|&&level| !old.data.levels().any(|it| it == level));
        let is_new = added.clone().next().is_some();
        let made = storage.opening.load(Relaxed);
        ensure!(
            added.all(|&level| !storage.is_proxy && mapped::may_map(made, level)),
            Value,
            "vmap: the function writes a value for each example into a {} tensor that the examples \
             share; use the out-of-place op, or pass the tensor with a dimension of examples. Batch \
             normalization needs that for its buffers, or else eval() or track_running_stats=False",
            self.ty()
        );
        if is_new {
            self.check_writable()?;
            let history = base.state().history.clone();
            if let History::Computed(edge) = history {
                let before = Value { edge: Some(edge), ..base.read_detached()? };
                let edge = with_grad(true, || before.lifted(&levels))?.edge;
                base.set_history(edge.map_or(History::None, History::Computed));
            }
            *storage.exclusive() = Content::Symbolic(old.lifted(&levels)?.data);
        }
        value.lifted(&levels)
    }
}
