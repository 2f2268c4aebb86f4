//! The methods of [`Value`](super::Value) that build each op, the op's gradient rule, and
//! for a composite its decomposition.

mod adam;
mod attention;
mod check;
mod concat;
mod conv;
mod distances;
mod elementwise;
mod flip;
mod flushed;
mod index;
mod linalg;
mod loss;
mod matmul;
mod max_pool;
mod normalization;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod scan;
mod softmax;
mod sort;
mod statistics;
mod transfer;
mod view;
mod windows;

pub use check::check_finite;
pub(crate) use elementwise::promote;
pub use flushed::as_update;
pub(super) use flushed::outside_update;
pub use loss::{Reduction, cross_entropy};
pub use matmul::matmul_batch;
use softmax::through_softmax;
use statistics::{one_for_zero, unless_zero};
pub(crate) use transfer::narrowed;
