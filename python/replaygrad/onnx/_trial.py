"""Runs a merged graph on the engine, and compares it with the model.

The traces of small batches cannot be merged with the others, so those sizes are checked by value.
"""

from collections import Counter

import numpy as np

from .. import _core
from .._base.dtypes import resolve_dtype
from .._tensors.generators import get_rng_state, set_rng_state
from .._tensors.tensor import Tensor
from ._graph import Array, Axes, Graph, MismatchError, Node, Windows, as_float, at, no_form
from ._tracing import Call

# Relative to the largest element. The model may have run on the GPU, which rounds differently.
_TOLERANCE = 1e-4
# An output that cancels to nothing is all rounding.
_LEAST_SCALE = 0.01


def check(graph: Graph, call: Call, axes: Axes, sizes: list[int]) -> None:
    """Raises `MismatchError` unless they agree at each size. The first is the example's."""
    example = sizes[0]
    for size in dict.fromkeys(sizes):
        inputs = list(call.examples)
        for place, axis in axes:
            inputs[place] = _varied(inputs[place].index_select(axis, np.arange(size) % example))
        state = get_rng_state()
        try:
            expected = [result._numpy() for result in call.run(*inputs)]
        except Exception:
            if size == example:
                # An example that the model refuses is the caller's error.
                call.run(*call.examples)
            # The model has no answer at this size for the file to contradict.
            continue
        finally:
            set_rng_state(state)
        try:
            found = _run(graph, inputs, size)
        except (ValueError, IndexError, OverflowError) as error:
            raise MismatchError(f"batch size {size} takes other ops than larger ones") from error
        shapes = [[array.shape for array in arrays] for arrays in (expected, found)]
        if shapes[0] != shapes[1]:
            raise MismatchError(
                f"at batch size {size} the outputs have shapes {shapes[0]}, where other sizes "
                f"lead to {shapes[1]} (a squeeze() with no dimension does this)"
            )
        if not all(map(_agrees, found, expected)):
            raise MismatchError(f"at batch size {size} the model computes something else")


def _varied(batch: Tensor) -> Tensor:
    """On zeros, the usual example, many different functions agree."""
    if not batch.dtype.is_floating_point or batch._numpy().any():
        return batch
    return batch + np.linspace(0.25, 0.75, batch.numel(), dtype=np.float32).reshape(batch.shape)


def _agrees(found: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=_LEAST_SCALE)
    return np.allclose(found, expected, 0, _TOLERANCE * scale, equal_nan=True)


def _run(graph: Graph, inputs: list[Tensor], batch: int) -> list[Array]:
    values = {n: _core.to_tensor(x._numpy()) for n, x in zip(graph.inputs, inputs, strict=True)}
    uses = Counter([*graph.outputs, *(read for node in graph.nodes for read in node.inputs)])
    for node in graph.nodes[len(inputs) :]:
        values[node] = _compute(node, [values[read] for read in node.inputs], batch)
        for read in node.inputs:
            uses[read] -= 1
            if not uses[read]:
                del values[read]
    return [values[node]._numpy() for node in graph.outputs]


def _compute(node: Node, x: list[Tensor], batch: int) -> Tensor:
    shape = [at(extent, batch) for extent in node.shape]
    settings = [at(extent, batch) for extent in node.attributes]
    match node.op:
        case "constant":
            return _core.to_tensor(np.asarray(node.data))
        case "batch":
            return _core.to_tensor(np.array(batch))
        case "range":
            return _core.to_tensor(np.arange(shape[0]))
        case "to":
            return x[0]
        case "cast":
            return _core.cast(x[0], resolve_dtype(node.dtype)._code)
        case "reshape":
            return x[0]._reshape(shape)
        case "expand":
            return x[0]._expand(shape)
        case "permute":
            return x[0]._permute(settings)
        case "slice":
            return _region(x[0], settings, shape)
        case "update":
            whole = x[0].clone()
            _region(whole, settings, list(x[1].shape))._write(x[1])
            return whole
        case "cat":
            return _core.cat(x, settings[0])
        case "gather":
            return _core.gather(x[0], settings[0], x[1])
        case "scatter" | "scatter_add":
            return _core.scatter(x[0], settings[0], x[1], x[2], node.op == "scatter_add")
        case "check_index":
            return _core.checked_index("export", x[0], settings[0], bool(settings[1]))
        case "cumsum":
            flipped = settings[:1] if settings[1] else []
            return _core.cumsum(x[0].flip(flipped), settings[0]).flip(flipped)
        case "argsort":
            axis, descending, start = settings
            return _core.argsort(x[0], axis, bool(descending), start, start + shape[axis])
        case "cumprod":
            return _core.cumprod(x[0], settings[0])
        case "recurrence":
            return _core.recurrence(x[0], x[1], settings[0], bool(settings[1]))
        case "searchsorted":
            return _core.searchsorted(x[0], x[1], bool(settings[0]))
        case "norm":
            return _core.norm(x[0], as_float(settings[0]), settings[1:])
        case "var" | "std" | "mean":
            both = _core.variance(x[0], settings[1:], as_float(settings[0]), node.op == "std")
            return both[node.op == "mean"]
        case "cdist":
            return _core.cdist(x[0], x[1], as_float(settings[0]))
        case "cdist_backward":
            return _core.cdist_backward(x[0], x[1], x[2], x[3], as_float(settings[0]))
        case "sum" | "amax" | "amin" | "argmax" | "argmin":
            return _core.reduce(node.op, x[0], settings, True)
        case "softmax" | "log_softmax":
            return _core.softmax(x[0], settings[0], node.op == "log_softmax")
        case "matmul":
            return _core.matmul(x[0], x[1])
        case "conv2d" | "conv2d_backward_data" | "max_pool2d" | "max_pool2d_positions":
            return _slide(node, x, shape)
        case "cross_entropy":
            return _core.cross_entropy(x[0], x[1], sum(settings), "none")._reshape(shape)
        case "count_labels":
            return x[0].ne(settings[0]).sum().to(resolve_dtype(node.dtype))
        case "grad" | "cross_entropy_backward" | "conv2d_backward_weights":
            raise no_form(node)
        case _:
            return _core.elementwise(node.op, *x)


def _region(whole: Tensor, settings: list[int], shape: list[int]) -> Tensor:
    return whole._slice(list(zip(settings[::2], shape, settings[1::2], strict=True)))


def _slide(node: Node, x: list[Tensor], shape: list[int]) -> Tensor:
    windows = Windows.of(node)
    padding = list(zip(windows.before, windows.after, strict=True))
    options = windows.stride, padding, windows.dilation, windows.groups
    if node.op == "conv2d":
        return _core.conv2d(x[0], x[1], None, options)
    if node.op == "conv2d_backward_data":
        return _core.conv_transpose2d(x[0], x[1], None, options, shape[2:])
    return _core.max_pool2d(x[0], windows.taps, options)[node.op == "max_pool2d_positions"]
