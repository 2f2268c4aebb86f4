"""Finds which sizes of a loss follow the batch, by tracing it on more rows. Nothing is computed.

The graph of one batch cannot tell: on three rows, `reshape(3, -1)` is `reshape(len(y), -1)` there.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.pytree import flatten, unflatten
from .._compile.arguments import Arguments
from .._compile.lists import TracedList
from .._compile.tracer import Tracer
from .._tensors.convert import operand
from .._tensors.ops import cat
from .._tensors.tensor import Tensor
from ..autograd import enable_grad
from ..nn import Module
from ._losses import GROWTH, Shape, first_tensor, rows_of, terms_of


class _Found(BaseException):
    """Ends a trace before it is compiled."""

    def __init__(self, terms: Shape | None) -> None:
        self.terms = terms


def _repeated(tree: Any, axes_of: Callable[[Tensor], list[int]]) -> Any:
    """Repeats each tensor along the axes that are given for it."""

    def grow(leaf: Any) -> Any:
        for axis in axes_of(operand(leaf)) if isinstance(leaf, Tensor | TracedList) else ():
            leaf = cat([operand(leaf)] * GROWTH, axis)
        return leaf

    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    return unflatten(structure, map(grow, leaves))


def _along_axis_0(tree: Any, rows: int) -> Any:
    """Repeats along axis 0 each tensor that can hold that many rows there."""
    return _repeated(tree, lambda tensor: [0] if tensor.ndim and len(tensor) % rows == 0 else [])


def _shapes(tree: Any) -> list[Shape]:
    leaves: list[Any] = []
    flatten(tree, leaves)
    return [leaf._shape for leaf in leaves if isinstance(leaf, Tensor)]


@enable_grad()
def _with_tied_rows(model: Module, loss_fn: Callable[..., Tensor], /, *batch: Any) -> None:
    output, target = model(*batch[:-1]), batch[-1]
    loss_fn(output, target)
    if (rows := first_tensor(target)) is None:
        raise ValueError("the target holds no tensor")
    grown = _repeated((output, target), lambda tensor: _core.tied_axes(tensor, rows, 0))
    if _shapes(grown[0]) == _shapes(output):
        raise ValueError("no op ties an output to the rows")
    raise _Found(terms_of(loss_fn, *grown))


@enable_grad()
def _with_more_inputs(model: Module, loss_fn: Callable[..., Tensor], /, *batch: Any) -> None:
    *inputs, target = _along_axis_0(batch, rows_of(batch[-1]))
    if _shapes(inputs) == _shapes(batch[:-1]):
        raise ValueError("no input has the rows along axis 0")
    raise _Found(terms_of(loss_fn, model(*inputs), target))


@enable_grad()
def _with_more_outputs(model: Module, loss_fn: Callable[..., Tensor], /, *batch: Any) -> None:
    output, target = _along_axis_0((model(*batch[:-1]), batch[-1]), rows_of(batch[-1]))
    raise _Found(terms_of(loss_fn, output, target))


def grown_terms(model: Module, loss_fn: Callable[..., Tensor], batch: Arguments) -> Shape | None:
    """Returns what `terms_of` gives for `GROWTH` times the rows, or None if that fails.

    The rows are along axis 0 of the target, and the axis roles of the ops lead from there to the
    model's outputs. They do not for a single row, a Python loop over the rows, or a loss that
    ignores its target. Then axis 0 is put to the test, as a wrong guess makes shapes that do not
    fit: first in the inputs, and for a model that is built for one size in the outputs.
    """
    for probe in _with_tied_rows, _with_more_inputs, _with_more_outputs:
        tracer = Tracer(functools.partial(probe, model, loss_fn), batch)
        try:
            # An error that the batch as it is has too is raised by the step's own trace.
            with contextlib.suppress(Exception):
                tracer.plan()
        except _Found as found:
            return found.terms
    return None
