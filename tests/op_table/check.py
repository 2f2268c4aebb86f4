"""Runs a row on either library, and compares what comes out."""

import functools
import math

import numpy as np

import replaygrad as rg

# Relative to the largest expected element.
TOLERANCES = {"float32": 2e-5, "float64": 1e-12}


def weighted_sum(lib, tensor):
    """A sum that weighs each position differently, so that a misplaced element shows."""
    weights = np.cos(np.arange(math.prod(tensor.shape)) + 1.0).reshape(tensor.shape)
    return (tensor * lib.tensor(weights, dtype=tensor.dtype, device=tensor.device)).sum()


def objective(lib, output):
    """A curved function of the output, so that even a linear op has a second derivative."""
    return weighted_sum(lib, output + output * output / 4)


def leaves(lib, arrays, device="cpu"):
    return [
        lib.tensor(array, requires_grad=array.dtype.kind == "f", device=device) for array in arrays
    ]


def derivatives(lib, row, *tensors):
    """The row's value, the objective's gradient, and the gradient of a weighted sum of that."""
    output = row.function(lib, *tensors)
    results = {"value": output.detach()}
    if not output.requires_grad:
        return results
    objective(lib, output).backward(create_graph=True)
    firsts = {i: tensor.grad for i, tensor in enumerate(tensors) if tensor.grad is not None}
    for tensor in tensors:
        tensor.grad = None
    sum(weighted_sum(lib, first) for first in firsts.values()).backward()
    for i, first in firsts.items():
        second = tensors[i].grad
        results[f"first {i}"] = first.detach()
        results[f"second {i}"] = lib.zeros_like(first) if second is None else second
    return results


def run_eagerly(lib, row, arrays):
    return {k: v.numpy() for k, v in derivatives(lib, row, *leaves(lib, arrays)).items()}


def run_compiled(row, arrays):
    """Traces on other values, so that a plan which kept any of them is found out."""
    compiled = rg.compile(functools.partial(derivatives, rg, row))
    dtype = next((array.dtype for array in arrays if array.dtype.kind == "f"), None)
    compiled(*leaves(rg, row.arrays(dtype, seed=1)))
    results = compiled(*leaves(rg, arrays))
    assert compiled.stats().traces == 1
    return {k: v.numpy() for k, v in results.items()}


def assert_same(found, expected):
    """Compares names, shapes, dtypes and values, to the precision of the narrowest float."""
    assert found.keys() == expected.keys()
    tolerance = max(TOLERANCES.get(array.dtype.name, 0) for array in expected.values())
    for name, array in expected.items():
        assert (name, found[name].shape, found[name].dtype) == (name, array.shape, array.dtype)
        if array.dtype.kind == "f":
            scale = np.abs(array[np.isfinite(array)]).max(initial=1)
            np.testing.assert_allclose(found[name], array, 0, tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)
