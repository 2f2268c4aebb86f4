//! The scope of an optimizer's update, in which elementwise ops become [`Flushed`].

use std::cell::Cell;

use crate::base::Phase;
use crate::ir::{Flushed, Map, Op};
use crate::value::autodiff::is_grad_enabled;
use crate::value::{Differentiable, Value};

thread_local! {
    static IN_UPDATE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` as an optimizer's update. The elementwise arithmetic that it does with gradients off
/// takes subnormals for zero, so that decaying state does not settle where a CPU is slow. A forward
/// or backward pass inside it is exact.
pub fn as_update<R>(body: impl FnOnce() -> R) -> R {
    updating(true, || Phase::Optimizer.scope(body))
}

/// Runs `body` exactly, even inside [`as_update`].
pub(crate) fn outside_update<R>(body: impl FnOnce() -> R) -> R {
    updating(false, body)
}

fn updating<R>(is_update: bool, body: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_UPDATE.set(self.0);
        }
    }
    let _restore = Restore(IN_UPDATE.replace(is_update));
    body()
}

impl Differentiable for Flushed {}

impl Op {
    /// The op that this one stands for on these inputs, if it is applied in an update.
    #[inline]
    pub(crate) fn in_update(self, inputs: &[&Value]) -> Self {
        use Map::{Abs, Add, Div, Maximum, Minimum, Mul, Neg, Relu, Sign, Sqrt, Sub, Where};
        match self {
            // Those that only pick or drop a sign are here so that an update stays one chain.
            Self::Map(
                map @ (Add | Sub | Mul | Div | Sqrt | Neg | Abs | Sign | Relu | Maximum | Minimum
                | Where),
            ) if IN_UPDATE.get()
                && Phase::current() == Phase::Optimizer
                && !is_grad_enabled()
                && inputs[inputs.len() - 1].dtype().is_float() =>
            {
                Self::Flushed(Flushed(map))
            }
            other => other,
        }
    }
}
