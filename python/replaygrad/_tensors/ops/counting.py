"""Counting and listing the distinct elements. The shapes depend on the data, so these compile only
on data that is the same on every call."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.dtypes import int64
from ..._base.shapes import existing_axis, integer
from ..convert import operand
from .conversion import colocated, is_on_gpu
from .gathering import gather_slices, known_elements, scatter_slices, true_positions
from .ranges import constant

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _distinct_on_host(input: TensorLike, inverts: bool) -> list[Tensor]:
    elements = known_elements("unique", input, "call it outside").ravel()
    if inverts:
        return list(map(constant, np.unique(elements, False, True, True, equal_nan=False)))
    values, counts = np.unique(elements, return_counts=True, equal_nan=False)
    return [constant(values), constant(counts)]


def _distinct_by_sorting(tensor: Tensor, inverts: bool) -> list[Tensor]:
    """Only where each run of equal elements starts is read, as that gives the shapes."""
    values, order = tensor.detach().flatten().sort()
    is_first = _core.cat([order[:1] >= 0, values[1:] != values[:-1]], 0)
    starts = true_positions("unique", is_first)
    inverse = [scatter_slices(order, 0, order, is_first.cumsum(0) - 1, False)] if inverts else []
    counts = _core.cat([starts, starts.new_full([1], len(values))], 0).diff()
    return [gather_slices(values, 0, starts), *inverse, counts]


def _slices(op: str, input: TensorLike, dim: int) -> NDArray[Any]:
    """Returns a row for each slice along `dim`, with its elements."""
    elements = known_elements(op, input, "call it outside")
    moved = np.moveaxis(elements, existing_axis(op, dim, elements.shape), 0)
    if len(moved) and not moved.size:
        raise ValueError(f"{op}: the slices of shape {elements.shape} along dim {dim} are empty")
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def distinct_slices(op: str, input: TensorLike, dim: int, sorts: bool) -> list[Tensor]:
    """Returns the first of each run of equal slices along `dim`, the run of each slice, and the
    length of each run. If it `sorts` the slices first, each distinct one has a single run."""
    tensor, rows = operand(input).detach(), _slices(op, input, dim)
    order = np.lexsort(rows.T[::-1]) if sorts and len(rows) else None
    rows, is_first = rows if order is None else rows[order], np.ones(len(rows), bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(1)
    starts, inverse = np.flatnonzero(is_first), is_first.cumsum() - 1
    counts = np.diff(starts, append=len(rows))
    if order is not None:
        starts, inverse = order[starts], inverse[np.argsort(order)]
    firsts, *others = (colocated(constant(part), tensor) for part in (starts, inverse, counts))
    return [gather_slices(tensor, dim % tensor.ndim, firsts), *others]


def as_asked(results: Sequence[Tensor], return_inverse: bool, return_counts: bool) -> Any:
    """Returns the values alone, or in a tuple with the inverse or the counts that follow them."""
    asked = tuple(itertools.compress(results, (True, return_inverse, return_counts)))
    return asked if len(asked) > 1 else asked[0]


def unique(
    input: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Returns a vector of the distinct elements, always sorted. If asked, it returns a tuple that
    adds each element's place in that vector, in the input's shape, and the count of each. With
    `dim`, whole slices along it take the place of elements."""
    if dim is not None:
        return as_asked(distinct_slices("unique", input, dim, True), return_inverse, return_counts)
    tensor = operand(input)
    # NumPy sorts bare values faster than the engine does, and values with their places slower.
    if (return_inverse or is_on_gpu(tensor)) and not _core.is_tracing():
        values, *inverse, counts = _distinct_by_sorting(tensor, return_inverse)
    else:
        values, *inverse, counts = _distinct_on_host(input, return_inverse)
    results = [values.to(tensor.dtype), *(places.reshape(tensor._shape) for places in inverse)]
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]


def bincount(input: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """Returns how often each integer from 0 up occurs in a vector, or the sum of its `weights`."""
    bins: Any = input
    if not isinstance(input, _core.TensorBase) or _core.is_tracing():
        bins = known_elements("bincount", input, "use zeros(count).index_add(0, input, weights)")
    is_fit = bins.ndim == 1 and (bins.dtype is int64 or getattr(bins.dtype, "kind", "") == "i")
    if not is_fit or (len(bins) and bins.min() < 0):
        raise ValueError(
            f"bincount takes a vector of integers, none negative, not {bins.dtype} of shape "
            f"{tuple(bins.shape)}"
        )
    count = max(
        int(bins.max()) + 1 if len(bins) else 0, integer("bincount", "minlength", minlength, 0)
    )
    amounts = colocated(operand(1 if weights is None else weights), input)
    if weights is None and not isinstance(bins, np.ndarray):
        return scatter_slices(amounts.new_zeros(count), 0, bins, amounts._expand(bins._shape), True)
    return amounts.new_zeros(count).index_add(0, input, amounts)
