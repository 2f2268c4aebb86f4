//! The description of each op, one file a family.

mod adam;
mod attention;
mod check;
mod concat;
mod conv;
mod distances;
mod elementwise;
mod flip;
mod flushed;
mod fused;
mod gradient;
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

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use self::adam::*;
pub(crate) use self::attention::*;
pub(crate) use self::check::*;
pub(crate) use self::concat::*;
pub use self::conv::*;
pub(crate) use self::distances::*;
pub use self::elementwise::*;
pub(crate) use self::flip::*;
pub(crate) use self::flushed::*;
pub(crate) use self::fused::*;
pub(crate) use self::gradient::*;
pub(crate) use self::index::*;
pub(crate) use self::linalg::*;
pub(crate) use self::loss::*;
pub(crate) use self::matmul::*;
pub(crate) use self::max_pool::*;
pub(crate) use self::normalization::*;
pub(crate) use self::random::*;
pub(crate) use self::recurrent::*;
pub use self::reduce::*;
pub(crate) use self::resample::*;
pub(crate) use self::scan::*;
pub(crate) use self::softmax::*;
pub(crate) use self::sort::*;
pub(crate) use self::statistics::*;
pub(crate) use self::transfer::*;
pub(crate) use self::view::*;
pub(crate) use self::windows::*;
use super::Dimension;
use crate::base::{Layout, Precision, Result, Type, View, bail, ensure};

pub(crate) type Types = SmallVec<[Type; 1]>;

/// All that the compiler knows of an op.
pub(crate) trait Description {
    fn name(&self) -> &'static str;

    /// The types of the outputs, or an error for the user. Kernels rely on what it has checked.
    fn infer(&self, inputs: &[Type]) -> Result<Types>;

    /// Its [dimensions](super::axes), for operands of types that `infer` has accepted and given.
    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension>;

    /// The layout in which it would like an input of this `shape`. `result` is that which the users
    /// of its outputs would like.
    fn input_layout(&self, input: usize, shape: &[usize], result: Option<&Layout>) -> Preference;

    /// The dense layout for its outputs, if they do not best lie as an input of their shape does.
    fn output_layout(&self, _shape: &[usize]) -> Option<Layout> {
        None
    }

    /// The op for a part of one of its dimensions, `extent` long. Only an op whose attributes hold
    /// extents has anything to change.
    fn for_part(&self, _dimension: &Dimension, _extent: usize) -> Part {
        Part::Same
    }

    /// The op for a batch of `size` examples, along one more axis in front of every operand. `vmap`
    /// needs it of each primitive that may have no independent dimension to fold the batch into.
    fn with_leading_axis(&self, _size: usize) -> Part {
        Part::Unsupported
    }

    /// How many of its last outputs only pass from its kernel to the kernel of its [`Gradient`]. A
    /// decomposition leaves them out, and users never see them.
    fn residuals(&self) -> usize {
        0
    }

    /// Whether it can refuse its data. Such an op always runs, and before any state is written.
    fn can_fail(&self) -> bool {
        false
    }

    /// Its arithmetic operations, for the profiler.
    fn flops(&self, _inputs: &[Type], _outputs: &[Type]) -> usize {
        0
    }
}

/// An answer of [`Description::input_layout`].
pub(crate) enum Preference {
    Any,
    /// That which the users of the outputs would like.
    LikeResult,
    /// That of the first input if it is state, whose layout is fixed, and else as `LikeResult`.
    LikeState,
    Exactly(Layout),
}

impl From<Option<Layout>> for Preference {
    fn from(layout: Option<Layout>) -> Self {
        layout.map_or(Self::Any, Self::Exactly)
    }
}

/// An answer of [`Description::for_part`] or [`Description::with_leading_axis`].
pub(crate) enum Part {
    Same,
    Changed(Op),
    Unsupported,
}

/// Calls a macro with the table of the primitives, for each of which every backend has a kernel or a
/// change of layout, and of the composites, each of which has a decomposition into those. Only
/// `Linalg` has a kernel on the CPU alone.
macro_rules! with_ops {
    ($then:ident) => {
        $then! {
            primitives {
                View, Update, Concat, Transfer,
                Gather, Scatter, Scan, Argsort, SearchSorted,
                Map, Flushed, Reduce, Norm, Variance, Softmax,
                Matmul, Conv, MaxPool, Distances, DistancesBackward, Linalg,
                CrossEntropy, CountLabels, CheckFinite, CheckIndex, Require,
                // Only the compiler and decompositions introduce these.
                #[serde(skip)] Fused, SumOfProducts, Draw,
            }
            composites {
                Attention, LayerNorm, RmsNorm, Standardize, GroupNorm, BatchNorm, Recurrent,
                Adam, AdamByRows, Random, Flip, Resample, Windows, Gradient,
            }
        }
    };
}
pub(crate) use with_ops;

macro_rules! define_ops {
    (
        primitives { $($(#[$attribute:meta])* $primitive:ident,)+ }
        composites { $($composite:ident,)+ }
    ) => {
        /// An op with its attributes.
        #[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub(crate) enum Op {
            $($(#[$attribute])* $primitive($primitive),)+
            Composite(Composite),
        }

        /// An op that a backend may have a kernel for, and that is otherwise decomposed.
        #[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub(crate) enum Composite {
            $($composite($composite),)+
        }

        impl Op {
            pub fn description(&self) -> &dyn Description {
                match self {
                    $(Self::$primitive(op) => op,)+
                    Self::Composite(op) => op.description(),
                }
            }
        }

        impl Composite {
            pub fn description(&self) -> &dyn Description {
                match self {
                    $(Self::$composite(op) => op,)+
                }
            }
        }

        $(impl From<$composite> for Op {
            fn from(op: $composite) -> Self {
                Self::Composite(Composite::$composite(op))
            }
        })+
    };
}

with_ops!(define_ops);

impl Composite {
    /// Whether most of its work is matrix products.
    fn is_product(&self) -> bool {
        match self {
            Self::Gradient(gradient) => gradient.of.is_product(),
            _ => matches!(self, Self::Attention(_) | Self::Recurrent(_)),
        }
    }

    /// As [`Op::precision`].
    pub fn precision(&self) -> Precision {
        match self {
            Self::Gradient(gradient) => gradient.of.precision(),
            Self::Attention(op) => op.precision,
            Self::Recurrent(op) => op.precision,
            _ => Precision::Highest,
        }
    }

    fn set_precision(&mut self, precision: Precision) {
        match self {
            Self::Gradient(gradient) if gradient.of.precision() != precision => {
                Arc::make_mut(&mut gradient.of).set_precision(precision)
            }
            Self::Attention(op) => op.precision = precision,
            Self::Recurrent(op) => op.precision = precision,
            _ => {}
        }
    }
}

impl Op {
    /// Whether most of its work is matrix products or convolutions.
    pub fn is_product(&self) -> bool {
        match self {
            Self::Composite(composite) => composite.is_product(),
            _ => matches!(self, Self::Matmul(_) | Self::Conv(_)),
        }
    }

    /// How far it may round the operands of its products.
    pub fn precision(&self) -> Precision {
        match self {
            Self::Matmul(op) => op.precision,
            Self::Conv(op) => op.precision,
            Self::Composite(composite) => composite.precision(),
            _ => Precision::Highest,
        }
    }

    /// Any op but a product stays as it is.
    pub fn with_precision(mut self, precision: Precision) -> Self {
        match &mut self {
            Self::Matmul(op) => op.precision = precision,
            Self::Conv(op) => op.precision = precision,
            Self::Composite(composite) => composite.set_precision(precision),
            _ => {}
        }
        self
    }

    /// The name under which its instructions are counted.
    pub fn kind(&self) -> &'static str {
        if self.elementwise().is_some() { "elementwise" } else { self.description().name() }
    }

    /// As [`Description::for_part`]. `None` if it cannot be computed for such a part.
    pub fn for_part(&self, dimension: &Dimension, extent: usize) -> Option<Self> {
        match self.description().for_part(dimension, extent) {
            Part::Same => Some(self.clone()),
            Part::Changed(op) => Some(op),
            Part::Unsupported => None,
        }
    }
}

/// Refuses any other number of inputs.
fn expect_count(op: &str, inputs: &[Type], count: usize) -> Result<()> {
    ensure!(inputs.len() == count, Type, "{op} takes {count} tensors, not {}", inputs.len());
    Ok(())
}

/// Refuses an input that is not one number.
fn expect_number(op: &str, name: &str, input: &Type) -> Result<()> {
    ensure!(input.shape.is_empty(), Value, "{op}: {name} must be a single number, not {input}");
    Ok(())
}

/// Refuses inputs that are not all floats of one dtype.
pub(crate) fn expect_floats(op: &str, inputs: &[Type]) -> Result<()> {
    if inputs.iter().all(|input| input.dtype.is_float() && input.dtype == inputs[0].dtype) {
        return Ok(());
    }
    let dtypes: Vec<String> = inputs.iter().map(|input| input.dtype.to_string()).collect();
    bail!(
        Type,
        "{op}: expected floats of one dtype, got {}; convert with float() or double()",
        dtypes.join(" and ")
    )
}
