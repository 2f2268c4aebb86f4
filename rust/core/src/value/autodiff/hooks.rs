//! What watches a gradient on its way back: users' hooks, and tensors that retain their gradient.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use smallvec::smallvec;

use super::compiled::run_users_rule;
use super::{Edge, Holder};
use crate::base::{Result, ensure, lock};
use crate::value::Value;

/// A function that sees the whole gradient of a tensor, and may replace it.
pub trait Hook: Any + Send + Sync {
    /// The gradient to go on with, of the same type.
    fn call(&self, grad: &Value) -> Result<Value>;
}

impl<F: Fn(&Value) -> Result<Value> + Send + Sync + 'static> Hook for F {
    fn call(&self, grad: &Value) -> Result<Value> {
        self(grad)
    }
}

#[derive(Clone)]
pub(crate) enum Observer {
    Hook(Arc<dyn Hook>),
    /// It takes the gradient for as long as this is its edge.
    Retainer(Weak<dyn Holder>),
}

#[derive(Clone)]
struct Registration {
    /// Rises with time.
    id: u64,
    output: usize,
    observer: Observer,
}

/// The observers of one tape entry, in the order in which they came.
#[derive(Default)]
pub(super) struct Observers(Mutex<Vec<Registration>>);

/// The way to remove an observer.
pub(crate) struct Ticket(Weak<Observers>, u64);

impl Ticket {
    /// Returns whether the observer was still there.
    pub fn cancel(&self) -> bool {
        let Some(observers) = self.0.upgrade() else { return false };
        // Dropping a hook can run any code, so the lock is released first.
        let removed: Vec<_> = lock(&observers.0).extract_if(.., |it| it.id == self.1).collect();
        !removed.is_empty()
    }
}

impl Edge {
    pub fn observe(&self, observer: Observer) -> Ticket {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (observers, id) =
            (self.entry.observers.get_or_init(Arc::default), NEXT.fetch_add(1, Relaxed));
        lock(&observers.0).push(Registration { id, output: self.output, observer });
        Ticket(Arc::downgrade(observers), id)
    }

    pub fn observers(&self) -> Vec<Observer> {
        let Some(observers) = self.entry.observers.get() else { return Vec::new() };
        let all = lock(&observers.0);
        all.iter().filter(|it| it.output == self.output).map(|it| it.observer.clone()).collect()
    }

    pub fn hooks(&self) -> impl Iterator<Item = Arc<dyn Hook>> + use<> {
        self.observers().into_iter().filter_map(|observer| match observer {
            Observer::Hook(hook) => Some(hook),
            Observer::Retainer(_) => None,
        })
    }

    /// The tensors that retain this edge's gradient.
    pub fn retainers(&self) -> impl Iterator<Item = Arc<dyn Holder>> {
        self.observers().into_iter().filter_map(|observer| match observer {
            Observer::Hook(_) => None,
            Observer::Retainer(tensor) => tensor.upgrade().filter(|it| it.clone().is_at(self)),
        })
    }

    /// Makes the observers of a leaf's earlier edge those of this new one.
    pub fn inherit_observers(&self, earlier: &Self) {
        if let Some(observers) = earlier.entry.observers.get() {
            self.entry.observers.get_or_init(|| observers.clone());
        }
    }

    /// Visits the hooks that would die with the entry, if `holders` edges are all that lead to it.
    pub fn visit_own_hooks(&self, holders: usize, visit: &mut dyn FnMut(&dyn Hook)) {
        let is_own = |observers: &&Arc<Observers>| {
            Arc::strong_count(&self.entry) == holders && Arc::strong_count(observers) == 1
        };
        let Some(observers) = self.entry.observers.get().filter(is_own) else { return };
        for registration in lock(&observers.0).iter() {
            if let Observer::Hook(hook) = &registration.observer
                && Arc::strong_count(hook) == 1
            {
                visit(&**hook);
            }
        }
    }

    /// The gradient as the hooks leave it.
    pub(super) fn hooked(&self, grad: Value) -> Result<Value> {
        self.hooks().try_fold(grad, |grad, hook| {
            let call = || Ok(smallvec![Some(hook.call(&grad)?)]);
            let new = run_users_rule(&[Some(grad.clone())], call)?.remove(0).expect("it gave one");
            let (old, given) = (grad.ty(), new.ty());
            let fix = "return a tensor like the gradient, or None";
            ensure!(
                given.dtype == old.dtype,
                Type,
                "a hook gave {given} for a {old} gradient; {fix}"
            );
            ensure!(
                given.shape == old.shape,
                Value,
                "a hook gave {given} for a {old} gradient; {fix}"
            );
            new.placed(grad.device())
        })
    }
}
