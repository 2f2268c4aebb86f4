//! The immutable, differentiable [`Value`]: its ops, the recorder of a trace, and the tape.

mod apply;
pub(crate) mod autodiff;
mod composite;
mod data;
mod described;
pub(crate) mod fusion;
pub(crate) mod interpreter;
pub(crate) mod mapped;
pub(crate) mod ops;
pub(crate) mod recorder;
mod stamp;
mod storage;

pub(crate) use apply::Values;
pub(crate) use autodiff::{Differentiable, Gradients, Saves};
use composite::Decomposition;
pub(crate) use data::Data;
pub use data::Value;
pub use described::DescribedOp;
pub(crate) use fusion::{Fusable, can_fuse, fuse, fused_rule, noted};
pub(crate) use stamp::{Counter, Stamp, Watch};
pub(crate) use storage::{Content, Storage, Uses};
