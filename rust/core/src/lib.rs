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

// The layers. Each imports only those above it, which `tests/layers.rs` checks.

mod base;

mod memory;

mod ir;

mod backend;

mod plan;

mod compiler;

mod value;

mod tensor;

mod function;

mod linalg;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use backend::after_fork;
#[doc(hidden)]
pub use base::PrecisionSettings;
pub use base::sync::before_fork;
pub use base::{
    DType, Device, Dims, Element, Error, MAX_ELEMENTS, MAX_RANK, PlanStats, Precision, Result,
    RuleError, Scalar, Shape, Type, resolve_axis,
};
pub use function::{Executable, Results, Workspace, compile};
#[doc(hidden)]
pub use function::{Given, Outline, OutlineNode, Outside, Usage, outline};
pub use linalg::{Backend, default_backend};
#[doc(hidden)]
pub use memory::headroom::ReservingAllocator;
pub use memory::{Array, PoolStats, pool_stats};
pub use tensor::stand_in::{
    Argument, Slice, add_float_argument, add_tensor_argument, prepare_backward, refuse_backward,
};
#[doc(hidden)]
pub use tensor::stand_in::{argument_count, note_array_read};
pub use tensor::{HookHandle, Tensor, backward, backward_to, gradients};
pub use value::Value;
pub use value::autodiff::{Hook, Options, Root, is_grad_enabled, set_grad_enabled, with_grad};
#[doc(hidden)]
pub use value::mapped::{Randomness, Transform, is_transforming};
pub use value::recorder::{is_tracing, untraced};

/// The ops that are not methods of [`Value`], and the settings of those that are.
pub mod ops {
    #[doc(hidden)]
    pub use crate::backend::FUSED_FROM;
    pub use crate::base::{Span, View};
    pub use crate::ir::{Adam, ConvOptions, Fold, Map};
    pub use crate::tensor::{AdamState, AdamTuning, Generator};
    #[doc(hidden)]
    pub use crate::value::DescribedOp;
    pub use crate::value::autodiff::{Kept, Rule, attach_rule};
    #[doc(hidden)]
    pub use crate::value::fusion::{Fusable, fuse};
    pub use crate::value::ops::{Reduction, as_update, check_finite, cross_entropy, matmul_batch};
}

/// The CPU backend: its instruction sets, its threads, and its products of `ndarray` views.
pub mod cpu {
    pub use crate::backend::cpu::{
        Isa, MAX_THREADS, MatrixUnit, Path, Target, measure_peak, set_thread_count, thread_count,
    };
    #[doc(hidden)]
    pub use crate::backend::cpu::{Ramp, copy_from, ramps, time_tasks, with_team};
    pub use crate::linalg::CpuBackend;
}

/// The GPU backend, on wgpu. It starts on first use, and needs the cargo feature `gpu`: without
/// that, there is no adapter.
///
/// Every element takes one 32-bit word there, so `I64` is held as a checked `i32`, and there is no
/// `F64`. An op runs on the device of its inputs or gives an error: nothing falls back to the CPU.
pub mod gpu {
    #[doc(hidden)]
    pub use crate::backend::gpu::TUNED_SIZES;
    pub use crate::backend::gpu::{
        Counters, Info, Kind, Limits, counters, info, is_available, synchronize,
    };
    pub use crate::linalg::{GpuBackend, GpuMatrix};
}

/// The profiler: the time of each kernel that this thread runs, eager or replayed.
pub mod profile {
    pub use crate::backend::profile::{Event, MAX_EVENTS, Profile, Total, Work, start, stop};
    pub use crate::base::Phase;
}
