//! Differentiation, the optimizer's kernel and the check for non-finite values.

use std::sync::Arc;

use pyo3::prelude::*;
use replaygrad::ops::{self, Adam, AdamState, AdamTuning, Kept};
use replaygrad::{Options, Root, Tensor, Value, backward_to, gradients, with_grad};

use crate::convert::{Object, optional_value, value, values, wrap, wrap_value};
use crate::errors::{Failure, Outcome};
use crate::tensor::TensorBase;

#[pyfunction]
pub fn is_grad_enabled() -> bool {
    replaygrad::is_grad_enabled()
}

#[pyfunction]
pub fn set_grad_enabled(enabled: bool) -> bool {
    replaygrad::set_grad_enabled(enabled)
}

/// Each a tensor and its seed.
type Roots<'py> = Vec<(Object<'py>, Option<Object<'py>>)>;

fn roots_of(roots: &Roots<'_>) -> Outcome<Vec<Root>> {
    let root = |(root, seed): &(Object<'_>, Option<Object<'_>>)| {
        Ok(Root::new(&value(root)?, optional_value(seed.as_ref())?.as_ref())?)
    };
    roots.iter().map(root).collect()
}

/// Adds the gradient of `roots` to the `grad` of `inputs`, or else of every leaf.
#[pyfunction]
pub fn backward<'py>(
    roots: Roots<'py>,
    inputs: Option<Vec<Bound<'py, TensorBase>>>,
    retain_graph: bool,
    create_graph: bool,
) -> Outcome<()> {
    let (roots, options) = (roots_of(&roots)?, Options { retain_graph, create_graph });
    let Some(inputs) = inputs else { return Ok(replaygrad::backward(&roots, options)?) };
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.get().tensor.clone()).collect();
    Ok(backward_to(&roots, &inputs, options)?)
}

/// The gradient of `roots` with respect to each input.
#[pyfunction]
pub fn grad<'py>(
    py: Python<'py>,
    roots: Roots<'py>,
    inputs: Vec<Object<'py>>,
    retain_graph: bool,
    create_graph: bool,
) -> Outcome<Vec<Option<Object<'py>>>> {
    let roots = roots_of(&roots)?;
    let grads = gradients(&roots, &values(&inputs)?, Options { retain_graph, create_graph })?;
    with_grad(create_graph, || wrap_optional(py, &grads))
}

fn wrap_optional<'py>(
    py: Python<'py>,
    values: &[Option<Value>],
) -> Outcome<Vec<Option<Object<'py>>>> {
    values
        .iter()
        .map(|value| value.as_ref().map(|value| wrap_value(py, value)).transpose())
        .collect()
}

/// Copies of `outputs` whose gradients go through `rule(grads, kept)`, which returns one for each of
/// `inputs`. Each of `kept` is whether it names an output, and a position.
#[pyfunction]
pub fn attach_rule<'py>(
    rule: Object<'py>,
    inputs: Vec<Object<'py>>,
    outputs: Vec<Object<'py>>,
    kept: Vec<(bool, usize)>,
) -> Outcome<Vec<Object<'py>>> {
    let (py, rule) = (rule.py(), rule.unbind());
    let call = move |py: Python<'_>, grads: &[Option<Value>], kept: &[Value]| {
        let kept = kept
            .iter()
            .map(|value| wrap(py, Tensor::of_kept(value)?))
            .collect::<Outcome<Vec<_>>>()?;
        let results: Vec<Option<Object<'_>>> =
            rule.bind(py).call1((wrap_optional(py, grads)?, kept))?.extract()?;
        results.iter().map(|result| optional_value(result.as_ref())).collect::<Outcome<Vec<_>>>()
    };
    let rule = move |grads: &[Option<Value>], kept: &[Value]| {
        Python::attach(|py| call(py, grads, kept).map_err(Failure::into_rule_error))
    };
    let place = |&(is_output, index): &(bool, usize)| {
        if is_output { Kept::Output(index) } else { Kept::Input(index) }
    };
    let (mut outputs, kept) = (values(&outputs)?, kept.iter().map(place).collect::<Vec<_>>());
    ops::attach_rule(Arc::new(rule), &values(&inputs)?, &mut outputs, &kept)?;
    outputs.iter().map(|output| wrap_value(py, output)).collect()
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
