//! What every composite op shares: its decomposition, and the gradient that follows from that.
//!
//! A composite's backward pass is usually one more composite, a [`Gradient`], whose decomposition computes
//! the forward pass again and differentiates it. If a plan decomposes both, the second forward pass is a
//! common subexpression. If only the forward pass has a kernel, as with a learned attention mask, it is not.

use std::sync::Arc;

use smallvec::SmallVec;

use super::apply::types_of;
use super::autodiff::{Backward, or_zeros, vector_jacobian_product};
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
        self.precision().scope(|| outside_update(|| self.decomposition().decompose(inputs, device)))
    }

    /// All its outputs by the decomposition, with zeros for the residuals.
    pub(super) fn decomposed(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        let types = self.description().infer(&types_of(inputs))?;
        let mut outputs = self.decompose(inputs, device)?;
        for residual in &types[outputs.len()..] {
            outputs.push(Value::zeros(residual)?);
        }
        Ok(outputs)
    }

    pub(super) fn rule(&self) -> &dyn Differentiable {
        self.decomposition().own_rule().unwrap_or(self)
    }
}

impl Differentiable for Composite {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::ALL
    }

    /// Only the decomposition knows which inputs a write spoils.
    fn guards_saves(&self) -> bool {
        false
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        if cx.is_plain() && cx.grad_of(0).is_some() {
            Ok(self.backward(cx, cx.needed())?.into())
        } else {
            self.through_decomposition(cx)
        }
    }
}

impl Composite {
    /// Applies its [`Gradient`], for the inputs that are `needed`.
    pub(crate) fn backward(
        &self,
        cx: &Backward<'_>,
        needed: &[bool],
    ) -> Result<Vec<Option<Value>>> {
        let outputs = cx.outputs_as_saved();
        let seeds: Vec<Option<&Value>> =
            (0..outputs.len()).map(|output| cx.grad_of(output)).collect();
        let seeded = seeds.iter().map(Option::is_some).collect();
        let op = Gradient { of: Arc::new(self.clone()), needed: needed.into(), seeded };
        let inputs = cx.inputs_as_saved();
        let operands: Vec<&Value> =
            inputs.iter().chain(&outputs).chain(seeds.into_iter().flatten()).collect();
        let mut grads = Op::from(op).apply(&operands)?.into_iter();
        Ok(needed.iter().map(|&is_needed| is_needed.then(|| grads.next()).flatten()).collect())
    }

    /// Runs the decomposition on the tape, as if the forward pass had, and differentiates that. So an
    /// input that has been written since is refused, or read again, just where its ops would do so, and
    /// one that the seeded outputs do not depend on gets no gradient.
    pub(crate) fn through_decomposition(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (inputs, outputs) = (cx.inputs_as_saved(), cx.outputs_as_saved());
        let seeds: Vec<Option<&Value>> =
            (0..outputs.len()).map(|output| cx.grad_of(output)).collect();
        let seeded: Vec<bool> = seeds.iter().map(Option::is_some).collect();
        let (inputs, seeds) =
            (Vec::from_iter(&inputs), Vec::from_iter(seeds.into_iter().flatten()));
        let forward = |inputs: &[Value]| self.some_outputs(inputs, &seeded, outputs[0].device);
        let mut grads = vector_jacobian_product(forward, &inputs, cx.needed(), &seeds)?.into_iter();
        Ok(cx
            .needed()
            .iter()
            .map(|&is_needed| is_needed.then(|| grads.next()?).flatten())
            .collect())
    }

    fn some_outputs(
        &self,
        inputs: &[Value],
        wanted: &[bool],
        device: Option<Device>,
    ) -> Result<Vec<Value>> {
        let inputs: SmallVec<[&Value; 8]> = inputs.iter().collect();
        Ok(flagged(self.decompose(&inputs, device)?, wanted).collect())
    }
}

impl Decomposition for Gradient {
    fn decompose(&self, operands: &[&Value], device: Option<Device>) -> Result<Values> {
        let [inputs, _, seeds] = self.split(operands);
        let forward = |inputs: &[Value]| self.of.some_outputs(inputs, &self.seeded, device);
        let grads = vector_jacobian_product(forward, inputs, &self.needed, seeds)?;
        Ok(or_zeros(grads, flagged(inputs.iter().copied(), &self.needed))?.into())
    }
}
