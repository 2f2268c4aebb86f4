"""The call that is exported, and its trace on given inputs."""

import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.pytree import Structure, flatten, unflatten
from .._compile.tracer import for_graph
from .._tensors.convert import operand
from .._tensors.ops import contraction_order
from .._tensors.tensor import Tensor
from ..nn import Module
from ._graph import Array, ExportError

# The names of the outputs that follow an op's first.
_LATER_OUTPUTS = {
    "max_pool2d": ["max_pool2d_positions"],
    "cross_entropy": ["cross_entropy_backward"] * 2,
    "var": ["mean"],
    "std": ["mean"],
}


class TracedNode(NamedTuple):
    """A value of one trace. Its inputs are the places of earlier ones."""

    op: str
    dtype: str
    shape: list[int]
    inputs: list[int]
    # As in `Node`. That of an input is `{"Input": its position}`.
    description: Mapping[str, Any] = MappingProxyType({})
    output: int = 0
    # A constant's numbers, which broadcast to its shape, and its key if it is a weight.
    data: Array | None = None
    name: str | None = None


class Trace(NamedTuple):
    steps: list[TracedNode]
    results: list[int]
    # For each input, the axes that ops tie to its first: each the place of a step, and an axis.
    ties: list[list[list[int]]]


def _is_data(leaf: object) -> bool:
    return isinstance(leaf, Tensor) or (hasattr(leaf, "__array__") and not np.isscalar(leaf))


def _run(
    model: Callable[..., Any], structure: Structure, leaves: list[Any], *inputs: Tensor
) -> list[Tensor]:
    # A first layer may write into its input.
    copies = (tensor.clone() for tensor in inputs)
    args = unflatten(structure, (next(copies) if leaf is Tensor else leaf for leaf in leaves))
    results: list[Any] = []
    flatten(model(*args), results)
    results = [result for result in results if result is not None]
    others = [result for result in results if not isinstance(result, Tensor)]
    if others or not results:
        raise TypeError(
            f"onnx.export: the model returns {type(others[0]).__name__ if others else None}; "
            "return tensors, alone or in tuples, lists and dicts"
        )
    return results


def _refuse_state(steps: list[TracedNode], results: list[int], written: list[int]) -> None:
    needed = set(results)
    for place in reversed(range(len(steps))):
        needed.update(steps[place].inputs if place in needed else ())
    if any(steps[place].op == "random" for place in needed):
        raise ExportError(
            "onnx.export: the op random has no ONNX form that draws the same numbers; pass them "
            "in as an input, and call eval() on a model that a function wraps"
        )
    # Draws that no result needs do no harm.
    generators = {step.inputs[0] for step in steps if step.op == "random"}
    for place in written:
        if place not in generators:
            raise ExportError(
                f"onnx.export: the model writes into {steps[place].name or 'a tensor'}, and an "
                "ONNX file keeps no state; pass the state in and return the new one, and call "
                "eval() on a model that a function wraps"
            )


class ExportedCall:
    """A model and its arguments, of which the tensors and arrays are the inputs."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...]) -> None:
        leaves: list[Any] = []
        structure = flatten(args, leaves)
        self.examples = [operand(leaf).detach() for leaf in leaves if _is_data(leaf)]
        if not self.examples:
            raise TypeError(
                "onnx.export: args holds no tensor or array; pass an example batch, such as "
                "rg.zeros(1, 4)"
            )
        blanks = [Tensor if _is_data(leaf) else leaf for leaf in leaves]
        self.run = functools.partial(_run, model, structure, blanks)
        self._weights: list[tuple[str, Tensor]] = []
        if isinstance(model, Module):
            self._weights += [*model.named_parameters(), *model.named_buffers()]
        self._arrays: dict[str, Array] = {}
        # Every trace multiplies the operands of an einsum as the first one did.
        self.orders: contraction_order.Orders = {}

    def trace(self, inputs: list[Tensor]) -> Trace:
        """Computes nothing and changes nothing."""
        with contraction_order.repeating(self.orders):
            weights = [tensor for _, tensor in self._weights]
            values, nodes, results, written, ties = for_graph(
                lambda run: _core.outline(inputs, run, weights), self.run, list(inputs)
            )
        steps = [self._source(*value) for value in values]
        for op, description, operands, outputs in nodes:
            names = [op, *_LATER_OUTPUTS.get(op, [op] * len(outputs))]
            for output, (place, name) in enumerate(zip(outputs, names, strict=False)):
                steps[place] = steps[place]._replace(
                    op=name, inputs=operands, description=description, output=output
                )
        _refuse_state(steps, results, written)
        return Trace(steps, results, ties)

    def _source(
        self, dtype: str, shape: list[int], source: int | Array | tuple[Tensor, list[int]] | None
    ) -> TracedNode:
        if isinstance(source, int):
            return TracedNode("input", dtype, shape, [], {"Input": source})
        if isinstance(source, tuple):
            data, name = self._captured(*source)
            return TracedNode("constant", dtype, shape, [], data=data, name=name)
        # What has no source and no node is a `.grad` that the model reads.
        return TracedNode("grad" if source is None else "constant", dtype, shape, [], data=source)

    def _captured(self, storage: Tensor, sharers: list[int]) -> tuple[Array, str | None]:
        """Returns the numbers of a storage, and the key of a weight that is all of it."""
        for name, weight in (self._weights[place] for place in sharers):
            if weight.shape == storage.shape and weight.is_contiguous():
                if name not in self._arrays:
                    self._arrays[name] = storage._numpy()
                return self._arrays[name], name
        return storage._numpy(), None
