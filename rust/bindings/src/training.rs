//! Differentiation, the optimizer's kernel and the check for non-finite values.

use pyo3::prelude::*;
use replaygrad::Options;
use replaygrad::ops::{self, Adam, AdamState, AdamTuning};

use crate::convert::{Object, optional_value, value};
use crate::errors::Outcome;
use crate::tensor::TensorBase;

#[pyfunction]
pub fn is_grad_enabled() -> bool {
    replaygrad::is_grad_enabled()
}

#[pyfunction]
pub fn set_grad_enabled(enabled: bool) -> bool {
    replaygrad::set_grad_enabled(enabled)
}

#[pyfunction]
pub fn backward(
    root: &TensorBase,
    seed: Option<&Object<'_>>,
    retain_graph: bool,
    create_graph: bool,
) -> Outcome<()> {
    Ok(root
        .tensor
        .backward(optional_value(seed)?.as_ref(), Options { retain_graph, create_graph })?)
}

/// Updates each parameter by its `grad`. A state is the parameter, its two moments and its step
/// count. The tuning is the learning rate, both betas, epsilon and the weight decay.
#[pyfunction]
pub fn adam_step(
    states: Vec<[Bound<'_, TensorBase>; 4]>,
    tuning: [Object<'_>; 5],
    decoupled: bool,
    maximize: bool,
) -> Outcome<()> {
    let [lr, beta1, beta2, eps, weight_decay] = tuning.each_ref().map(value);
    let tuning =
        AdamTuning { lr: lr?, betas: [beta1?, beta2?], eps: eps?, weight_decay: weight_decay? };
    for state in &states {
        let [parameter, mean, square, steps] = state.each_ref().map(|base| &base.get().tensor);
        if let Some(grad) = parameter.grad()? {
            let state = AdamState { parameter, mean, square, steps };
            Adam { decoupled, maximize }.step(&state, &grad.read_detached()?, &tuning)?;
        }
    }
    Ok(())
}

#[pyfunction]
pub fn check_finite(named: Vec<(String, Object<'_>)>, norm: bool) -> Outcome<()> {
    let named = named.into_iter().map(|(name, tensor)| Ok((name, value(&tensor)?)));
    Ok(ops::check_finite(&named.collect::<Outcome<Vec<_>>>()?, norm)?)
}
