//! The engine's ops. Python has already resolved negative axes and checked the kinds of arguments.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use replaygrad::ops::{self, ConvOptions, Fold, Map, Reduction};
use replaygrad::{DType, Device, Error, RuleError, Scalar, Value, cpu, is_tracing};
use smallvec::SmallVec;

use crate::convert::{
    Object, device_of, dtype_of, optional_value, value, values, wrap, wrap_value,
};
use crate::errors::Outcome;
use crate::tensor::TensorBase;

fn unknown(what: &str, name: &str) -> PyErr {
    PyValueError::new_err(format!("{name:?} is not {what}"))
}

#[pyfunction]
#[pyo3(signature = (name, *inputs))]
pub fn elementwise<'py>(name: &str, inputs: &Bound<'py, PyTuple>) -> Outcome<Object<'py>> {
    let map = Map::named(name).ok_or_else(|| unknown("an elementwise op", name))?;
    let values: SmallVec<[Value; 2]> =
        inputs.iter().map(|input| value(&input)).collect::<Outcome<_>>()?;
    wrap_value(inputs.py(), &map.of(&values.iter().collect::<SmallVec<[&Value; 3]>>())?)
}

/// Whether eager mode has a tensor among these that is large enough for [`fuse`] to pay.
#[pyfunction]
pub fn is_worth_fusing(args: &Bound<'_, PyTuple>) -> bool {
    let is_large = |base: &Bound<'_, TensorBase>| base.get().tensor.ty().numel() >= ops::FUSED_FROM;
    !is_tracing() && args.iter_borrowed().any(|arg| arg.cast().is_ok_and(|base| is_large(&base)))
}

/// A Python function from a list of tensors to a tensor, as the engine calls it.
pub fn as_fusable(function: Object<'_>) -> Arc<ops::Fusable> {
    let function = function.unbind();
    let call = move |py: Python<'_>, inputs: &[Value]| {
        let inputs = inputs.iter().map(|input| wrap_value(py, input));
        value(&function.bind(py).call1((inputs.collect::<Outcome<Vec<_>>>()?,))?)
    };
    Arc::new(move |inputs: &[Value]| {
        let raised = |failure| Error::Rule(RuleError(Arc::new(PyErr::from(failure))));
        Python::attach(|py| Ok(vec![call(py, inputs).map_err(raised)?]))
    })
}

/// `function(tensors)`, which eager mode runs fused. The backward pass calls it again.
#[pyfunction]
pub fn fuse<'py>(function: Object<'py>, tensors: Vec<Object<'py>>) -> Outcome<Object<'py>> {
    wrap_value(function.py(), &ops::fuse(as_fusable(function), &values(&tensors)?)?[0])
}

/// An integer that fits 64 bits, or else a float.
#[derive(FromPyObject, Clone, Copy)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// For each `(origin, step, start, stop)` in turn, `origin + i * step` for `i` in that range.
#[pyfunction]
pub fn ramps(
    py: Python<'_>,
    pieces: Vec<(Number, Number, i64, i64)>,
    dtype: usize,
) -> Outcome<Object<'_>> {
    let scalar = |number| match number {
        Number::Int(number) => Scalar::Int(number),
        Number::Float(number) => Scalar::Float(number),
    };
    let ramp = |(origin, step, start, stop)| cpu::Ramp {
        origin: scalar(origin),
        step: scalar(step),
        range: start..stop,
    };
    let pieces: Vec<_> = pieces.into_iter().map(ramp).collect();
    wrap_value(py, &cpu::ramps(&pieces, dtype_of(dtype)?)?.into())
}

#[pyfunction]
pub fn power<'py>(base: &Object<'py>, exponent: &Object<'py>) -> Outcome<Object<'py>> {
    wrap_value(base.py(), &value(base)?.pow(&value(exponent)?)?)
}

#[pyfunction]
pub fn cast<'py>(input: &Object<'py>, dtype: usize) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.cast(dtype_of(dtype)?)?)
}

/// A new tensor of the input, in a dtype and on a device.
#[pyfunction]
pub fn convert<'py>(input: &Object<'py>, dtype: usize, device: Option<u8>) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.converted(dtype_of(dtype)?, device_of(device))?)
}

/// A new tensor of `fill`, broadcast to the shape. `order` lays its axes out in memory.
#[pyfunction]
#[pyo3(signature = (shape, fill, dtype, device, order=None))]
pub fn full<'py>(
    shape: Vec<usize>,
    fill: &Object<'py>,
    dtype: usize,
    device: Option<u8>,
    order: Option<Vec<usize>>,
) -> Outcome<Object<'py>> {
    let filled = value(fill)?.detach().converted(dtype_of(dtype)?, device_of(device))?;
    let filled = filled.broadcast_to(&shape)?;
    let order = order.unwrap_or_else(|| (0..shape.len()).collect());
    wrap(fill.py(), replaygrad::Tensor::with_order(&filled, &order)?)
}

#[pyfunction]
pub fn reduce<'py>(
    name: &str,
    input: &Object<'py>,
    axes: Vec<usize>,
    keep: bool,
) -> Outcome<Object<'py>> {
    let fold = match name {
        "sum" => Fold::Sum,
        "nansum" => Fold::NanSum,
        "prod" => Fold::Product,
        "amax" => Fold::Max,
        "amin" => Fold::Min,
        "argmax" => Fold::ArgMax,
        "argmin" => Fold::ArgMin,
        _ => return Err(unknown("a reduction", name).into()),
    };
    wrap_value(input.py(), &value(input)?.reduce(fold, &axes, keep)?)
}

#[pyfunction]
pub fn mean<'py>(input: &Object<'py>, axes: Vec<usize>, keep: bool) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.mean(&axes, keep)?)
}

#[pyfunction]
pub fn softmax<'py>(input: &Object<'py>, axis: usize, log: bool) -> Outcome<Object<'py>> {
    wrap_value(input.py(), &value(input)?.softmax(axis, log)?)
}

#[pyfunction]
pub fn matmul<'py>(a: &Object<'py>, b: &Object<'py>) -> Outcome<Object<'py>> {
    wrap_value(a.py(), &value(a)?.matmul(&value(b)?)?)
}

#[pyfunction]
pub fn matmul_batch<'py>(
    py: Python<'py>,
    pairs: Vec<(Object<'py>, Object<'py>)>,
) -> Outcome<Vec<Object<'py>>> {
    let pairs = pairs.iter().map(|(a, b)| Ok((value(a)?, value(b)?)));
    let products = ops::matmul_batch(&pairs.collect::<Outcome<Vec<_>>>()?)?;
    products.iter().map(|product| wrap_value(py, product)).collect()
}

/// The input, weight and bias of a layer. It converts floating input to the dtype of its weight, and
/// refuses any other. Beside a tensor on the GPU, a weight or a bias from NumPy becomes float32.
fn layer_operands(
    layer: &str,
    [input, weight]: [&Object<'_>; 2],
    bias: Option<&Object<'_>>,
) -> Outcome<(Value, Value, Option<Value>)> {
    let (input, mut weight, mut bias) = (value(input)?, value(weight)?, optional_value(bias)?);
    if [input.device(), weight.device()].contains(&Some(Device::Gpu)) {
        for plain in bias.iter_mut().chain([&mut weight]).filter(|it| it.device().is_none()) {
            *plain = plain.cast(plain.dtype().min(DType::F32))?;
        }
    }
    if !input.dtype().is_float() {
        let message = format!(
            "{layer}: the input holds {} values, but the layer takes floats; convert it with \
             x.float() or x.astype('float32'), and scale images, as by x / 255",
            input.dtype()
        );
        return Err(PyTypeError::new_err(message).into());
    }
    Ok((if weight.dtype().is_float() { input.cast(weight.dtype())? } else { input }, weight, bias))
}

#[pyfunction]
pub fn linear<'py>(
    input: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<&Object<'py>>,
) -> Outcome<Object<'py>> {
    let (x, weight, bias) = layer_operands("linear", [input, weight], bias)?;
    wrap_value(input.py(), &x.linear(&weight, bias.as_ref())?)
}

/// Stride, padding, dilation and groups.
type ConvSettings = ([usize; 2], [[usize; 2]; 2], [usize; 2], usize);

fn conv_options((stride, padding, dilation, groups): ConvSettings) -> ConvOptions {
    ConvOptions { stride, padding, dilation, groups }
}

#[pyfunction]
pub fn conv_transpose2d<'py>(
    input: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<&Object<'py>>,
    settings: ConvSettings,
    size: [usize; 2],
) -> Outcome<Object<'py>> {
    let (x, weight, bias) = layer_operands("conv_transpose2d", [input, weight], bias)?;
    wrap_value(
        input.py(),
        &x.conv_transpose2d(&weight, bias.as_ref(), &conv_options(settings), size)?,
    )
}

#[pyfunction]
pub fn max_pool2d<'py>(
    input: &Object<'py>,
    window: [usize; 2],
    settings: ConvSettings,
) -> Outcome<(Object<'py>, Object<'py>)> {
    let [maxima, places] = value(input)?.max_pool2d(window, &conv_options(settings))?;
    Ok((wrap_value(input.py(), &maxima)?, wrap_value(input.py(), &places)?))
}

#[pyfunction]
pub fn conv2d<'py>(
    input: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<&Object<'py>>,
    settings: ConvSettings,
) -> Outcome<Object<'py>> {
    let (x, weight, bias) = layer_operands("conv2d", [input, weight], bias)?;
    wrap_value(input.py(), &x.conv2d(&weight, bias.as_ref(), &conv_options(settings))?)
}

#[pyfunction]
pub fn cross_entropy<'py>(
    logits: &Object<'py>,
    target: &Object<'py>,
    ignore_index: i64,
    reduction: &str,
) -> Outcome<Object<'py>> {
    let reduction = match reduction {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        "sum" => Reduction::Sum,
        _ => return Err(unknown("a reduction", reduction).into()),
    };
    wrap_value(
        logits.py(),
        &ops::cross_entropy(&value(logits)?, &value(target)?, ignore_index, reduction)?,
    )
}
