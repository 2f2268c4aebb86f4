//! What differentiation asks of an op.

use smallvec::SmallVec;

use super::Backward;
use crate::base::{Result, bail};
use crate::ir::{Fused, Op, SumOfProducts, with_ops};
use crate::value::Value;

/// One entry for each input.
pub(crate) type Gradients = SmallVec<[Option<Value>; 2]>;

/// An op's gradient rule. It is written in ops, so it can be traced and differentiated in turn.
pub(crate) trait Differentiable {
    /// What `gradients` reads, given the inputs whose gradients are needed.
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::NOTHING
    }

    /// Whether backward refuses a saved value whose tensor has been written since. If not, it reads
    /// the old numbers, which the write then has to copy.
    fn guards_saves(&self) -> bool {
        true
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        bail!(Autograd, "{} has no gradient; run it under no_grad()", cx.name())
    }
}

// The compiler introduces these after differentiation.
impl Differentiable for Fused {}
impl Differentiable for SumOfProducts {}

macro_rules! define_rules {
    (primitives { $($(#[$attribute:meta])* $primitive:ident,)+ } composites $composites:tt) => {
        impl Op {
            pub(crate) fn rule(&self) -> &dyn Differentiable {
                match self {
                    $(Self::$primitive(op) => op,)+
                    Self::Composite(op) => op.rule(),
                }
            }
        }
    };
}

with_ops!(define_rules);

/// Which inputs and outputs the tape keeps, one bit each.
#[derive(Clone, Copy)]
pub(crate) struct Saves {
    pub inputs: u8,
    pub outputs: u8,
}

impl Saves {
    pub const NOTHING: Self = Self { inputs: 0, outputs: 0 };
    pub const INPUTS: Self = Self { inputs: !0, outputs: 0 };
    pub const OUTPUTS: Self = Self { inputs: 0, outputs: !0 };
    pub const ALL: Self = Self { inputs: !0, outputs: !0 };

    /// For a product, where the gradient of each factor reads the other.
    pub fn other_factor(needed: &[bool]) -> Self {
        Self { inputs: u8::from(needed[1]) | u8::from(needed[0]) << 1, outputs: 0 }
    }

    pub fn input(self, index: usize) -> bool {
        self.inputs >> index.min(7) & 1 == 1
    }

    pub fn output(self, index: usize) -> bool {
        self.outputs >> index.min(7) & 1 == 1
    }
}
