//! The description of each op, one file a family.

mod adam;
mod check;
mod concat;
mod conv;
mod distances;
mod elementwise;
mod flip;
mod flushed;
mod fused;
mod index;
mod loss;
mod matmul;
mod max_pool;
mod random;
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

use smallvec::SmallVec;

pub use self::adam::*;
pub(crate) use self::check::*;
pub(crate) use self::concat::*;
pub use self::conv::*;
pub(crate) use self::distances::*;
pub use self::elementwise::*;
pub(crate) use self::flip::*;
pub(crate) use self::flushed::*;
pub(crate) use self::fused::*;
pub(crate) use self::index::*;
pub(crate) use self::loss::*;
pub(crate) use self::matmul::*;
pub(crate) use self::max_pool::*;
pub(crate) use self::random::*;
pub use self::reduce::*;
pub(crate) use self::resample::*;
pub(crate) use self::scan::*;
pub(crate) use self::softmax::*;
pub(crate) use self::sort::*;
pub(crate) use self::statistics::*;
pub(crate) use self::transfer::*;
pub(crate) use self::view::*;
pub(crate) use self::windows::*;
use crate::base::{Result, Type, View, bail};

pub(crate) type Types = SmallVec<[Type; 1]>;

/// All that the compiler knows of an op.
pub(crate) trait Primitive {
    fn name(&self) -> &'static str;

    /// The types of the outputs, or an error for the user. Kernels rely on what it has checked.
    fn infer(&self, inputs: &[Type]) -> Result<Types>;

    /// Whether it can refuse its data. Such an op always runs, and before any state is written.
    fn can_fail(&self) -> bool {
        false
    }

    /// Its arithmetic operations, for the profiler.
    fn flops(&self, _inputs: &[Type], _outputs: &[Type]) -> usize {
        0
    }
}

macro_rules! define_ops {
    ($($variant:ident($payload:ty)),+ $(,)?) => {
        /// A primitive with its attributes.
        #[derive(Debug, Clone, PartialEq, Eq, Hash)]
        pub(crate) enum Op {
            $($variant($payload)),+
        }

        impl Op {
            pub fn primitive(&self) -> &dyn Primitive {
                match self {
                    $(Self::$variant(op) => op),+
                }
            }
        }
    };
}

/// Calls a macro with the table of all ops.
macro_rules! with_ops {
    ($then:ident) => {
        $then! {
            View(View),
            Update(Update),
            Concat(Concat),
            Gather(Gather),
            Scatter(Scatter),
            Flip(Flip),
            Resample(Resample),
            Windows(Windows),
            Scan(Scan),
            Argsort(Argsort),
            SearchSorted(SearchSorted),
            Map(Map),
            Flushed(Flushed),
            Fused(Fused),
            Reduce(Reduce),
            SumOfProducts(SumOfProducts),
            Norm(Norm),
            Variance(Variance),
            Distances(Distances),
            DistancesBackward(DistancesBackward),
            Matmul(Matmul),
            Conv(Conv),
            Softmax(Softmax),
            CrossEntropy(CrossEntropy),
            CountLabels(CountLabels),
            Random(Random),
            Draw(Draw),
            Adam(Adam),
            MaxPool(MaxPool),
            CheckFinite(CheckFinite),
            CheckIndex(CheckIndex),
            Require(Require),
            Transfer(Transfer),
        }
    };
}
pub(crate) use with_ops;

with_ops!(define_ops);

/// A list inside an op, cheap to clone.
pub(crate) type Shared<T> = Arc<[T]>;

impl Op {
    /// The name under which its instructions are counted.
    pub fn kind(&self) -> &'static str {
        if self.elementwise().is_some() { "elementwise" } else { self.primitive().name() }
    }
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
