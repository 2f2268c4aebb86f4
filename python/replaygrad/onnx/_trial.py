"""Has the engine run a merged graph, and compares it with the model.

The traces of small batches cannot be merged with the others, so those sizes are checked by value.
"""

from collections import Counter
from typing import Any

import numpy as np

from .. import _core
from .._tensors.generators import get_rng_state, set_rng_state
from .._tensors.tensor import Tensor
from ._graph import Affine, Array, Axes, Graph, MismatchError, Node, at, no_form
from ._tracing import ExportedCall

# Relative to the largest element. The model may have run on the GPU, which rounds differently.
_TOLERANCE = 1e-4
# An output that cancels to nothing is all rounding.
_LEAST_SCALE = 0.01


def check(graph: Graph, call: ExportedCall, axes: Axes, sizes: list[int]) -> None:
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


def _compute(node: Node, inputs: list[Tensor], batch: int) -> Tensor:
    match node.op:
        case "constant":
            return _core.to_tensor(np.asarray(node.data))
        case "batch":
            return _core.to_tensor(np.array(batch))
        case "range":
            return _core.to_tensor(np.arange(at(node.shape[0], batch)))
        case "to":
            return inputs[0]
        case "grad":
            raise no_form(node)
    return _core.apply(_at_batch(node.description, batch), inputs)[node.output]


def _at_batch(tree: Any, batch: int) -> Any:
    if isinstance(tree, dict):
        return {key: _at_batch(item, batch) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [_at_batch(item, batch) for item in tree]
    return at(tree, batch) if isinstance(tree, Affine) else tree
