//! What a plan does with each tensor from outside, for a caller that keeps another library's tensors
//! in step with them.

use super::{Effect, Executable};
use crate::tensor::Tensor;
use crate::tensor::stand_in::{Owner, address_of};

/// A tensor that a compiled function has met.
#[derive(Clone, Copy)]
pub enum Outside<'a> {
    /// One that the function reaches by itself.
    Captured(&'a Tensor),
    /// The argument at this place.
    Argument(usize),
}

impl Outside<'_> {
    pub(super) fn is(self, owner: &Owner) -> bool {
        match (self, owner) {
            (Self::Captured(own), Owner::Captured(other)) => own.id() == other.id(),
            (Self::Argument(own), Owner::Argument(other)) => own == *other,
            _ => false,
        }
    }

    pub(super) fn has_as_grad(self, owner: &Owner) -> bool {
        matches!(owner, Owner::GradOf(owner) if self.is(owner))
    }
}

/// What each call does with one tensor.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// It writes the numbers in a way that autograd counts.
    pub writes: bool,
    /// It depends on the `grad` that the tensor has before the call.
    pub reads_grad: bool,
    /// It writes into that `grad`.
    pub writes_grad: bool,
    /// It replaces or clears the `grad`.
    pub sets_grad: bool,
    /// It changes whether the tensor requires grad.
    pub sets_tracking: bool,
    /// A backward pass from the results gives the tensor a gradient.
    pub gets_gradient: bool,
    /// That pass reads the tensor's own memory.
    pub is_saved: bool,
    /// That pass reads the memory of its `grad`.
    pub is_grad_saved: bool,
}

impl Executable {
    /// What each call does with a tensor.
    #[doc(hidden)]
    pub fn usage(&self, tensor: Outside<'_>) -> Usage {
        let (interface, mut usage) = (&self.interface, Usage::default());
        if let Outside::Captured(tensor) = tensor {
            let captured = &interface.captured;
            let place =
                captured.binary_search_by_key(&tensor.storage_id(), |it| address_of(&it.storage));
            usage.writes = place.is_ok_and(|place| !captured[place].counters.is_empty());
        }
        for (owner, effect) in &interface.effects {
            match effect {
                &Effect::Write { is_counted, .. } if tensor.is(owner) => usage.writes = is_counted,
                Effect::Write { .. } => usage.writes_grad |= tensor.has_as_grad(owner),
                Effect::Track(_) => usage.sets_tracking |= tensor.is(owner),
                Effect::SetGrad(_) => usage.sets_grad |= tensor.is(owner),
            }
        }
        let mut expectations = interface.guards.expectations.iter();
        usage.reads_grad = expectations.any(|(owner, _)| tensor.has_as_grad(owner));
        if let Some(backward) = &self.backward {
            (usage.gets_gradient, usage.is_saved) =
                (backward.leads_to(tensor), backward.saves(tensor));
            usage.is_grad_saved = backward.saves_grad_of(tensor);
        }
        usage
    }

    /// Each pair of results of which the first gets a part of its gradient from the second.
    #[doc(hidden)]
    pub fn feeding_results(&self) -> Vec<[usize; 2]> {
        self.backward.as_ref().map(|backward| backward.feeding_results()).unwrap_or_default()
    }
}
