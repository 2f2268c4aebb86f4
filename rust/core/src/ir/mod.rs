//! The intermediate representation: an SSA graph of ops, which is the same on every device.

mod attributes;
pub(crate) mod axes;
mod graph;
mod ops;
mod print;
mod rewrite;
mod ties;
mod verify;

pub(crate) use attributes::{Float, Shared};
pub(crate) use axes::{AxisRole, Dimension, Site};
pub(crate) use graph::{Graph, Input, Node, Origin, Output, ValueId, ValueIds};
pub use ops::*;
pub(crate) use print::describe;
pub(crate) use rewrite::Rewrite;
