//! The immutable, differentiable [`Value`]: its ops, the recorder of a trace, and the tape.

mod apply;
pub(crate) mod autodiff;
mod data;
pub(crate) mod fusion;
pub(crate) mod ops;
pub(crate) mod recorder;
mod stamp;
mod storage;

pub(crate) use apply::Values;
pub(crate) use autodiff::{Differentiable, Gradients, Saves};
pub(crate) use data::Data;
pub use data::Value;
pub(crate) use fusion::{Composite, can_fuse, composite, fused_rule, noted};
pub(crate) use stamp::{Counter, Stamp, Watch};
pub(crate) use storage::{Content, Storage, Uses};
