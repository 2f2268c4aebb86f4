//! A traced function as Python data, for the exporter.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use replaygrad::{Argument, Given, OutlineNode, Tensor};

use crate::arrays::to_numpy;
use crate::convert::{Object, wrap};
use crate::errors::Outcome;
use crate::tensor::TensorBase;

/// A dtype's name, a shape, and a source.
type Value<'py> = (String, Vec<usize>, Option<Object<'py>>);
/// A name, a description, inputs and outputs.
type Node<'py> = (&'static str, Object<'py>, Vec<usize>, Vec<usize>);
type Outline<'py> = (Vec<Value<'py>>, Vec<Node<'py>>, Vec<usize>, Vec<usize>, Vec<Vec<[usize; 2]>>);

fn tensors(bases: &[Bound<'_, TensorBase>]) -> Vec<Tensor> {
    bases.iter().map(|base| base.get().tensor.clone()).collect()
}

/// Traces `function` on stand-ins for `inputs`, and gives the fields of [`replaygrad::Outline`].
/// A source is an input's position, a constant's array, or a captured tensor together with the
/// positions of those in `known` that share its storage.
#[pyfunction]
pub fn outline<'py>(
    inputs: Vec<Bound<'py, TensorBase>>,
    function: &Object<'py>,
    known: Vec<Bound<'py, TensorBase>>,
) -> Outcome<Outline<'py>> {
    let (py, known) = (function.py(), tensors(&known));
    let arguments: Vec<_> = tensors(&inputs).into_iter().map(Argument::Tensor).collect();
    let outline = replaygrad::outline(&arguments, |stand_ins| {
        let given = stand_ins.iter().map(|stand_in| wrap(py, stand_in.clone()));
        let results = function.call1((given.collect::<Outcome<Vec<_>>>()?,))?;
        Outcome::Ok(tensors(&results.extract::<Vec<Bound<'_, TensorBase>>>()?))
    })?;
    let source = |given: Given| match given {
        Given::Argument(index) => Ok(index.into_bound_py_any(py)?),
        Given::Constant(array) => to_numpy(py, &array),
        Given::Captured(tensor) => {
            let sharers: Vec<usize> =
                (0..known.len()).filter(|&index| known[index].shares_storage(&tensor)).collect();
            Ok((wrap(py, tensor)?, sharers).into_bound_py_any(py)?)
        }
    };
    let values = outline.values.into_iter().map(|(ty, given)| {
        Ok((ty.dtype().to_string(), ty.shape().to_vec(), given.map(source).transpose()?))
    });
    let node = |(op, inputs, outputs): OutlineNode| {
        PyResult::Ok((op.name(), pythonize::pythonize(py, &op)?, inputs, outputs))
    };
    let nodes = outline.nodes.into_iter().map(node).collect::<PyResult<_>>()?;
    Ok((values.collect::<Outcome<_>>()?, nodes, outline.results, outline.written, outline.ties))
}
