//! The mutable [`Tensor`] that users hold: its views, its history, its `grad`, and its stand-in
//! during a trace.

mod adam;
mod aliases;
mod backward;
mod generator;
mod gradient;
mod handle;
mod history;
mod hooks;
mod indexed;
mod mapping;
mod overwrite;
mod positions;
pub(crate) mod stand_in;
mod write;

pub use adam::{AdamState, AdamTuning};
pub use backward::{backward, backward_to, gradients};
pub use generator::Generator;
pub(crate) use gradient::{GradRows, GradSlot, accumulate};
pub use handle::Tensor;
pub(crate) use handle::WeakTensor;
pub(crate) use history::{Derived, History, Tracking};
pub use hooks::HookHandle;
