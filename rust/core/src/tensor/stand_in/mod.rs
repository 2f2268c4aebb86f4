//! What a trace sees in place of its arguments, and of the tensors that it meets from outside.
//!
//! A stand-in takes the trace's reads and writes, so tracing changes nothing. What the trace assumed
//! of the originals becomes its guards.

mod argument;
mod backward;
mod evaluation;
mod guards;
mod proxies;
mod session;

pub use argument::{Argument, Slice};
pub(crate) use argument::{Owner, as_input};
pub(crate) use backward::{GradientTarget, Link, TracedBackward, Trial, are_apart, note_backward};
pub use backward::{prepare_backward, refuse_backward};
pub(crate) use evaluation::evaluate;
pub(crate) use guards::{Broken, Expected, Guards, Source, address_of};
pub(crate) use session::{External, Session, Trace, add_argument, grad_of, proxy_of};
pub use session::{add_float_argument, add_tensor_argument, argument_count, note_array_read};
