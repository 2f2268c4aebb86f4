//! What every layer speaks of: errors, locks, dtypes, shapes, layouts, views, devices, phases and precisions.

mod device;
mod dtype;
mod error;
mod layout;
mod phase;
mod precision;
mod shape;
mod stats;
pub(crate) mod sync;
mod view;
mod view_chain;

pub use device::Device;
pub(crate) use dtype::with_element;
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, Result, RuleError};
pub(crate) use error::{bail, ensure};
pub(crate) use layout::Layout;
pub use phase::Phase;
pub use precision::{Precision, PrecisionSettings};
pub use shape::{Dims, MAX_ELEMENTS, MAX_RANK, Shape, Type, resolve_axis};
pub(crate) use shape::{Tuple, broadcast_shapes};
pub use stats::PlanStats;
pub(crate) use sync::{ForkBarrier, lock, update};
pub use view::{Span, View};
