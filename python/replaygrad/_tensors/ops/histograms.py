"""Counts of the elements in bins. Their shapes are fixed, so they compile on any data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ... import _core
from ..._base.publishing import serializable
from ..._base.shapes import integer
from ..convert import operand
from .conversion import colocated, converted
from .elementwise import where
from .gathering import scatter_slices
from .ranges import linspace

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@serializable
class Histogram(NamedTuple):
    """What each of n bins holds, and their n + 1 edges."""

    hist: Tensor
    bin_edges: Tensor


def _values(op: str, input: TensorLike) -> Tensor:
    tensor = operand(input)
    if not tensor.is_floating_point():
        raise TypeError(f"{op} takes floats, not {tensor.dtype}; use float() first")
    return tensor.detach().flatten()


def _ends(op: str, values: Tensor, given: Sequence[float] | None, margin: float) -> list[Tensor]:
    """Returns the given range or that of the values. A single point gets a margin on each side."""
    if given is None:
        low, high = values.amin(), values.amax()
    else:
        low, high = (values.new_full((), bound) for bound in given)
    _core.require(
        low.isfinite() & high.isfinite() & (low <= high),
        f"{op}: the range must be finite and rising; give one, or take out NaN and infinities",
    )
    return [where(low.eq(high), low - margin, low), where(low.eq(high), high + margin, high)]


def _counted(places: Tensor, is_inside: Tensor, count: int, amounts: TensorLike) -> Tensor:
    """Adds up the amounts in each bin. The upper edge belongs to the last one."""
    bins = where(is_inside, places, 0).long().clamp(0, count - 1)
    inside = where(is_inside, amounts, 0)
    return scatter_slices(inside.new_zeros(count), 0, bins, inside, True)


def histc(input: TensorLike, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Returns the counts (bins,) in equal bins from `min` to `max`, or over the range of the data
    if those are equal. Elements outside, and NaN, are left out."""
    values, count = _values("histc", input), integer("histc", "bins", bins, 1)
    low, high = _ends("histc", values, None if min == max and values.numel() else (min, max), 1)
    places = (values - low) * count / (high - low)
    return _counted(places, (values >= low) & (values <= high), count, 1).to(values.dtype)


def histogram(
    input: TensorLike,
    bins: int | TensorLike = 100,
    *,
    range: Sequence[float] | None = None,
    weight: TensorLike | None = None,
    density: bool = False,
) -> Histogram:
    """Returns the counts `hist` (n,) and the `bin_edges` (n + 1,) of all the elements.

    `bins` is a vector of ascending edges, or a number of equal bins over `range` or over that of
    the data. An element counts as its `weight`, of the input's shape. With `density`, the histogram
    integrates to 1.
    """
    values = _values("histogram", input)
    if isinstance(bins, int | np.integer):
        if range is not None and len(range) != 2:
            raise ValueError(f"histogram: range must be a pair (min, max), not {range!r}")
        low, high = _ends("histogram", values, range if range or values.numel() else (0, 1), 0.5)
        steps = integer("histogram", "bins", bins, 1) + 1
        edges = linspace(low, high, steps, dtype=values.dtype, device=values.device)
    else:
        edges = colocated(converted(bins, values.dtype).detach().clone(), values)
        if edges.ndim != 1 or len(edges) < 2 or range is not None:
            raise ValueError("histogram takes a number of bins, or at least two edges and no range")
    if weight is not None and (shape := operand(weight)._shape) != operand(input)._shape:
        raise ValueError(f"histogram: weight must have the shape of the input, not {shape}")
    amounts = 1 if weight is None else converted(weight, values.dtype).detach().flatten()
    places = _core.searchsorted(edges, values, True) - 1
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    counts = _counted(places, is_inside, len(edges) - 1, amounts).to(values.dtype)
    return Histogram(counts / counts.sum() / edges.diff() if density else counts, edges)
