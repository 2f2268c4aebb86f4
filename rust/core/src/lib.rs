//! The engine of replaygrad: trace a training step once, then replay it on tuned kernels.
//!
//! ```
//! use replaygrad::{Argument, Array, Options, Tensor, Value, Workspace, compile, with_grad};
//!
//! # fn main() -> replaygrad::Result<()> {
//! let weight = Tensor::new(&Array::from_slice(&[2], &[0.0f32, 0.0])?.into())?;
//! weight.set_requires_grad(true)?;
//! let arguments = [Argument::slice(&[2], &[3.0f32, -1.0])?];
//!
//! // One step of gradient descent on the squared distance to the argument.
//! let step = compile(&arguments, |given| {
//!     weight.set_grad(None)?;
//!     let loss = Tensor::new(&weight.read()?.sub(&given[0].read()?)?.square()?.sum()?)?;
//!     loss.backward(None, Options::default())?;
//!     let change = weight.grad()?.expect("it has one now").read()?.mul(&Value::float(0.25)?)?;
//!     with_grad(false, || weight.update(|old| old.sub(&change)))?;
//!     replaygrad::Result::Ok(vec![loss])
//! })?;
//!
//! let workspace = Workspace::default();
//! for _ in 0..2 {
//!     step.call(&workspace, &arguments)?.expect("the arguments fit the plan");
//! }
//! assert_eq!(weight.array()?.to_vec::<f32>()?, [2.25, -0.75]);
//! # Ok(())
//! # }
//! ```

mod autodiff;
mod backend;
mod capture;
mod compiler;
mod error;
mod graph;
mod headroom;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
pub mod ops;
pub mod profile;
mod replay;
mod stats;
mod sync;
mod tensor;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use autodiff::{
    Hook, Options, Root, backward, backward_to, gradients, is_grad_enabled, set_grad_enabled,
    with_grad,
};
pub use backend::{Backend, cpu, default_backend, gpu};
pub use capture::{Argument, Slice, add_float_argument, compile};
#[doc(hidden)]
pub use capture::{Given, Outline, OutlineNode, note_array_read, outline};
pub use error::{Error, Result, RuleError};
pub use graph::recorder::{is_tracing, untraced};
#[doc(hidden)]
pub use headroom::ReservingAllocator;
pub use replay::{Executable, Results, Workspace};
pub use stats::PlanStats;
pub use sync::{after_fork, before_fork};
pub use tensor::{
    Array, DType, Device, Dims, Element, HookHandle, MAX_ELEMENTS, MAX_RANK, PoolStats, Scalar,
    Shape, Tensor, Type, Value, pool_stats, resolve_axis,
};
