//! What every composite op shares: its decomposition, and the gradient that follows from that.
//!
//! Under a trace, a composite's backward pass is one more composite, a [`Gradient`]. Its decomposition
//! computes the forward pass again and differentiates it. In a plan the second forward pass is a
//! common subexpression, and costs nothing.

use std::sync::Arc;

use smallvec::SmallVec;

use super::autodiff::{Backward, vector_jacobian_product};
use super::ops::outside_update;
use super::{Differentiable, Gradients, Saves, Value, Values};
use crate::base::{Device, Result};
use crate::ir::{Composite, Gradient, Op, flagged, with_ops};

pub(crate) trait Decomposition {
    /// Computes the outputs with other ops, from inputs whose types the op has accepted. `device` is
    /// that of the outputs.
    fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values>;

    /// A gradient rule, if it has a better one than to differentiate the decomposition.
    fn own_rule(&self) -> Option<&dyn Differentiable> {
        None
    }
}

macro_rules! define_decompositions {
    (primitives $primitives:tt composites { $($composite:ident,)+ }) => {
        impl Composite {
            fn decomposition(&self) -> &dyn Decomposition {
                match self {
                    $(Self::$composite(op) => op,)+
                }
            }
        }
    };
}

with_ops!(define_decompositions);

impl Composite {
    /// As [`Decomposition::decompose`]. It is the same wherever it runs, in an optimizer's update too.
    pub(crate) fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        outside_update(|| self.decomposition().decompose(inputs, device))
    }

    pub(super) fn rule(&self) -> &dyn Differentiable {
        self.decomposition().own_rule().unwrap_or(self)
    }
}

impl Differentiable for Composite {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::INPUTS
    }

    /// The decomposition might not have kept an input, so a write into one must not fail backward.
    fn guards_saves(&self) -> bool {
        false
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let outputs = self.description().infer(cx.input_types())?.len();
        let seeds: Vec<Option<&Value>> = (0..outputs).map(|output| cx.grad_of(output)).collect();
        let inputs =
            (0..cx.needed().len()).map(|index| cx.input(index)).collect::<Result<Vec<_>>>()?;
        let op = Gradient {
            of: Arc::new(self.clone()),
            needed: cx.needed().into(),
            seeded: seeds.iter().map(Option::is_some).collect(),
        };
        let operands: Vec<&Value> = inputs.iter().chain(seeds.into_iter().flatten()).collect();
        let mut grads = Op::from(op).apply(&operands)?.into_iter();
        cx.each(|_| Ok(grads.next().expect("each needed input has one")))
    }
}

impl Decomposition for Gradient {
    fn decompose(&self, operands: &[&Value], device: Option<Device>) -> Result<Values> {
        let (inputs, seeds) = operands.split_at(self.needed.len());
        let forward = |inputs: &[Value]| {
            let inputs: SmallVec<[&Value; 8]> = inputs.iter().collect();
            Ok(flagged(self.of.decompose(&inputs, device)?, &self.seeded).collect())
        };
        Ok(vector_jacobian_product(forward, inputs, &self.needed, seeds)?.into())
    }
}
