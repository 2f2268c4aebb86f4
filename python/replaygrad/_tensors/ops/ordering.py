"""Ops that compare elements along a dimension: extremes, sorting and searching."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ... import _core
from ..._base.dtypes import int64
from ..._base.publishing import serializable
from ..._base.shapes import axis, integer
from ..convert import operand
from .conversion import colocated
from .elementwise import maximum, minimum, where

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@serializable
class Selection(NamedTuple):
    """Elements that were chosen along a dimension, and where they were."""

    values: Tensor
    indices: Tensor


def selected(tensor: Tensor, along: int, indices: Tensor, keepdim: bool = True) -> Selection:
    """Returns the elements at `indices` along a dimension, with those indices."""
    values = _core.gather(tensor, along, indices) if tensor.ndim else tensor.clone()
    if keepdim:
        return Selection(values, indices)
    return Selection(values.squeeze(along)._as_result(), indices.squeeze(along)._as_result())


def _extreme(op: str, input: TensorLike, dim: Any, keepdim: bool, other: Any) -> Tensor | Selection:
    tensor = operand(input)
    if isinstance(dim, _core.TensorBase | list) or getattr(dim, "shape", ()) != ():
        other = dim
    if other is not None:
        return (maximum if op == "max" else minimum)(tensor, other)
    if dim is None:
        return _core.reduce(f"a{op}", tensor, range(tensor.ndim), keepdim)
    along = axis(op, dim, tensor.ndim)
    return selected(tensor, along, _core.reduce(f"arg{op}", tensor, [along], True), keepdim)


@overload
def max(input: TensorLike, dim: int, keepdim: bool = False) -> Selection: ...
@overload
def max(input: TensorLike, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
def max(
    input: TensorLike, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Tensor | Selection:
    """Returns the largest element; or with `dim`, the `values` and `indices` of the first largest
    along it; or with a second tensor, the larger of each pair."""
    return _extreme("max", input, dim, keepdim, other)


@overload
def min(input: TensorLike, dim: int, keepdim: bool = False) -> Selection: ...
@overload
def min(input: TensorLike, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
def min(
    input: TensorLike, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Tensor | Selection:
    """Returns the smallest element; or with `dim`, the `values` and `indices` of the first smallest
    along it; or with a second tensor, the smaller of each pair."""
    return _extreme("min", input, dim, keepdim, other)


def sorting_indices(
    tensor: Tensor, along: int, descending: bool, ranks: range | None = None
) -> Tensor:
    """Returns the indices that sort a dimension, or only those at some of its `ranks`."""
    if not tensor.ndim:
        return _core.full([], 0, int64._code, tensor._device)
    ranks = range(tensor._shape[along]) if ranks is None else ranks
    return _core.argsort(tensor, along, bool(descending), ranks.start, ranks.stop)


def argsort(
    input: TensorLike, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """Returns the indices that sort along `dim`. Ties always keep their order; NaN is largest."""
    tensor = operand(input)
    return sorting_indices(tensor, axis("argsort", dim, tensor.ndim), descending)


def sort(
    input: TensorLike, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Selection:
    """Returns the `values` sorted along `dim`, and their `indices`, as `argsort` gives them."""
    tensor = operand(input)
    along = axis("sort", dim, tensor.ndim)
    return selected(tensor, along, sorting_indices(tensor, along, descending))


def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selection:
    """Returns the `values` and `indices` of the `k` largest, or smallest, along `dim`, in order."""
    tensor = operand(input)
    along = axis("topk", dim, tensor.ndim)
    extent = tensor._shape[along] if tensor.ndim else 1
    count = integer("topk", "k", k, 0)
    if count > extent:
        raise ValueError(f"topk: k is {k}, but dimension {along} has only {extent} elements")
    return selected(tensor, along, sorting_indices(tensor, along, largest, range(count)))


def shared_by_ties(tensor: Tensor, value: Tensor) -> Tensor:
    """Returns `value`, which is one of the elements, with a gradient that its equals share."""
    if not tensor.requires_grad:
        return value
    is_tie = tensor.eq(value) | (tensor.isnan() & value.isnan())
    return value + where(is_tie & tensor.isfinite(), tensor - value, 0).sum() / is_tie.sum()


@overload
def median(input: TensorLike, dim: None = None) -> Tensor: ...
@overload
def median(input: TensorLike, dim: int, keepdim: bool = False) -> Selection: ...
def median(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor | Selection:
    """Returns the median, or with `dim` the `values` and `indices` of those along it. Of two middle
    elements it takes the lower, and it is NaN if any element is."""
    tensor = operand(input)
    if dim is None:
        flat = tensor.flatten()
        return shared_by_ties(flat, median(flat.detach(), 0).values)
    along = axis("median", dim, tensor.ndim)
    if not tensor.ndim:
        return sort(tensor)
    if not tensor._shape[along]:
        raise IndexError(f"median: dimension {along} of shape {tensor._shape} is empty")
    middle = (tensor._shape[along] - 1) // 2
    indices = sorting_indices(tensor, along, False, range(middle, middle + 1))
    if tensor.is_floating_point():
        largest = selected(tensor.detach(), along, sorting_indices(tensor, along, True, range(1)))
        indices = where(largest.values.isnan(), largest.indices, indices)
    return selected(tensor, along, indices, keepdim)


def searchsorted(
    sorted_sequence: TensorLike,
    input: TensorLike,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: TensorLike | None = None,
) -> Tensor:
    """Returns where each of `input` (..., m) would go in sorted rows (..., n), before its equals
    or with `right` after them. A single row (n,) serves an input of any shape.

    `side="right"` is `right=True`. Unsorted rows need a `sorter`, which is their `argsort`.
    The result is int64 even with `out_int32`, as that of `int()` is.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(
            f"searchsorted: side is 'left' or 'right', and agrees with right={right}, not {side!r}"
        )
    rows = colocated(operand(sorted_sequence).detach(), input)
    values = colocated(operand(input).detach(), rows)
    if not rows.ndim or (rows.ndim > 1 and rows._shape[:-1] != values._shape[:-1]):
        raise ValueError(
            f"searchsorted takes shapes (..., n) and (..., m), not {rows._shape} and "
            f"{values._shape}"
        )
    if sorter is not None:
        if (shape := operand(sorter)._shape) != rows._shape:
            raise ValueError(f"searchsorted: the sorter must have shape {rows._shape}, not {shape}")
        rows = rows.gather(-1, sorter)
    right = right or side == "right"
    sought = values.flatten() if rows.ndim == 1 else values
    return _core.searchsorted(rows, sought, bool(right)).reshape(values._shape)._as_result()


def bucketize(
    input: TensorLike, boundaries: TensorLike, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Returns the bucket of each element, among sorted `boundaries` of shape (n,)."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
