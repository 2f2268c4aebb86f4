//! The primitives, one file a family: shape rule, gradient rule, and the methods of
//! [`Value`] that build on them.

mod check;
mod composite;
mod concat;
mod conv;
mod custom;
mod distances;
mod elementwise;
mod flip;
mod flushed;
mod fused;
mod index;
mod loss;
mod matmul;
mod optimizer;
mod pool;
mod random;
mod reduce;
mod resample;
mod scan;
mod shortcuts;
mod softmax;
mod sort;
mod spread;
mod transfer;
mod view;
mod view_chain;
mod windows;

use std::sync::Arc;

use smallvec::SmallVec;

pub use check::check_finite;
pub(crate) use check::{CheckFinite, CheckIndex, Require};
#[doc(hidden)]
pub use composite::{Composite, FUSED_FROM, composite};
pub(crate) use composite::{can_fuse, noted};
pub(crate) use concat::Concat;
pub use conv::ConvOptions;
pub(crate) use conv::{Conv, ConvAxis, ConvShape, Role};
pub(crate) use custom::Custom;
pub use custom::{Kept, Rule, attach_rule};
pub(crate) use distances::{Distances, DistancesBackward};
pub use elementwise::Map;
pub(crate) use flip::Flip;
pub(crate) use flushed::Flushed;
pub use flushed::as_update;
pub(crate) use fused::{Activation, Epilogue, Fused, Step, SumOfProducts};
pub(crate) use index::{Gather, Scatter};
pub(crate) use loss::{CountLabels, CrossEntropy, Targets};
pub use loss::{Reduction, cross_entropy};
pub(crate) use matmul::Matmul;
pub use matmul::matmul_batch;
pub use optimizer::{Adam, AdamState, AdamTuning};
pub(crate) use pool::MaxPool;
pub use random::Generator;
pub(crate) use random::{Draw, Integers, Random};
pub use reduce::Fold;
pub(crate) use reduce::Reduce;
pub(crate) use resample::Resample;
pub(crate) use scan::{Running, Scan};
#[doc(hidden)]
pub use shortcuts::takes_shortcuts;
pub(crate) use softmax::Softmax;
pub(crate) use sort::{Argsort, SearchSorted};
pub(crate) use spread::{Norm, Order, Variance};
pub(crate) use transfer::Transfer;
pub(crate) use view::Update;
pub use view::{Span, View};
pub(crate) use windows::Windows;

use crate::autodiff::{self, Backward};
use crate::backend::eager;
use crate::error::{Result, bail};
use crate::graph::recorder;
use crate::headroom;
use crate::tensor::{Array, Data, Type, Value};

pub(crate) type Types = SmallVec<[Type; 1]>;
pub(crate) type Values = SmallVec<[Value; 1]>;
/// One entry for each input.
pub(crate) type Gradients = SmallVec<[Option<Value>; 2]>;

/// All that the engine knows of an op, apart from its kernels.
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

    /// What `gradients` reads, given the inputs whose gradients are needed.
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::NOTHING
    }

    /// Whether backward refuses a saved value whose tensor has been written since. If not, it reads
    /// the old numbers, which the write then has to copy.
    fn guards_saves(&self) -> bool {
        true
    }

    fn gradients(&self, _context: &Backward<'_>) -> Result<Gradients> {
        bail!(Autograd, "{} has no gradient; run it under no_grad()", self.name())
    }
}

/// Which inputs and outputs the tape keeps, one bit each.
#[derive(Clone, Copy)]
pub(crate) struct Saves {
    inputs: u8,
    outputs: u8,
}

impl Saves {
    const NOTHING: Self = Self { inputs: 0, outputs: 0 };
    const INPUTS: Self = Self { inputs: !0, outputs: 0 };
    const OUTPUTS: Self = Self { inputs: 0, outputs: !0 };
    const ALL: Self = Self { inputs: !0, outputs: !0 };

    /// For a product, where the gradient of each factor reads the other.
    fn other_factor(needed: &[bool]) -> Self {
        Self { inputs: u8::from(needed[1]) | u8::from(needed[0]) << 1, outputs: 0 }
    }

    pub fn input(self, index: usize) -> bool {
        self.inputs >> index.min(7) & 1 == 1
    }

    pub fn output(self, index: usize) -> bool {
        self.outputs >> index.min(7) & 1 == 1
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

define_ops! {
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
    Custom(Custom),
}

/// A list inside an op, cheap to clone.
pub(crate) type Shared<T> = Arc<[T]>;

impl Op {
    /// The name under which its instructions are counted.
    pub fn kind(&self) -> &'static str {
        if self.elementwise().is_some() { "elementwise" } else { self.primitive().name() }
    }

    /// Runs the op, or appends it to the graph under trace, and notes it on the tape.
    pub fn apply(self, inputs: &[&Value]) -> Result<Values> {
        let op = self.in_scope(inputs);
        let device = op.device(inputs)?;
        op.check_shortcut(device)?;
        let is_noted = recorder::is_tracing() || inputs.iter().any(|it| recorder::is_sketched(it));
        let mut outputs: Values = if is_noted {
            recorder::append(&op, inputs, device)?
        } else {
            headroom::check()?;
            let arrays = inputs.iter().map(|input| input.array());
            let arrays = arrays.collect::<Result<SmallVec<[&Array; 4]>>>()?;
            let outputs = eager::run(&op, &arrays, device.unwrap_or_default())?;
            outputs.into_iter().map(|array| Value::on(Data::Concrete(array), device)).collect()
        };
        autodiff::record(op, inputs, &mut outputs);
        Ok(outputs)
    }

    /// Notes an op of one output on the tape, and gives a placeholder for its result.
    pub fn record_only(self, inputs: &[&Value]) -> Result<Value> {
        let types: SmallVec<[Type; 4]> = inputs.iter().map(|input| input.ty()).collect();
        let ty = self.primitive().infer(&types)?.swap_remove(0);
        let mut outputs = [Value::placeholder_of(&ty, inputs[0].device, None)?];
        autodiff::record(self, inputs, &mut outputs);
        let [output] = outputs;
        Ok(output)
    }

    /// [`Op::apply`] for an op of which only the first output is wanted.
    fn value(self, inputs: &[&Value]) -> Result<Value> {
        Ok(self.apply(inputs)?.swap_remove(0))
    }
}

/// Refuses inputs that are not all floats of one dtype.
fn expect_floats(op: &str, inputs: &[Type]) -> Result<()> {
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
