"""Reductions of the elements that an index sends to one place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import bool_
from ..convert import operand
from .conversion import colocated
from .elementwise import maximum, minimum, mul, where
from .gathering import Scatter, checked_elements, checked_slices
from .scans import scanned

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _totals(like: Tensor, write: Scatter, amounts: Tensor) -> Tensor:
    """Returns the sum of the amounts that go to each place of a tensor."""
    zeros = like.new_zeros(like._shape, dtype=amounts.dtype)
    return _core.scatter(zeros, write.along, write.places, amounts, True)


def _by_places(write: Scatter) -> Scatter:
    """Sorts the sources by their places. Those of one place form a run, and keep their order."""
    places, order = write.places.sort(write.along)
    return write._replace(places=places, source=_core.gather(write.source, write.along, order))


def _run_ends(like: Tensor, runs: Scatter, values: Tensor) -> Tensor:
    """Returns the value at the end of each run, in its place. No place gets two of them, since
    ONNX leaves open which of two writes stays."""
    along, places = runs.along, runs.places
    rest = places.narrow(along, 1, places._shape[along] - 1)
    following = _core.cat([rest, places.narrow(along, 0, 1) - 1], along)
    return _totals(like, runs, where(places.ne(following), values, 0))


def _products(data: Tensor, write: Scatter, include_self: bool) -> Tensor:
    runs = _by_places(write)
    products = _run_ends(data, runs, scanned(mul, runs.source, runs.along, runs.places))
    return products * data if include_self else products


def _extremes(data: Tensor, write: Scatter, is_max: bool, include_self: bool) -> Tensor:
    """Sorts the sources by value and then by place, so that each run ends in its extreme."""
    along, source, own = write.along, write.source.detach(), data.detach()
    # NaN sorts last, and must win for the smallest too.
    negates = not is_max and source.is_floating_point()
    order = (-source if negates else source).argsort(along, not (is_max or negates))
    places, values = (_core.gather(part, along, order) for part in (write.places, source))
    runs = _by_places(write._replace(places=places, source=values))
    best = _run_ends(own, runs, runs.source)
    if include_self:
        best = (maximum if is_max else minimum)(best, own)
    if not (data.requires_grad or write.source.requires_grad):
        return best
    # The elements that equal the result share its gradient, through terms that are zero.
    wins, stays = source.eq(_core.gather(best, along, write.places)), own.eq(best) & include_self
    zeros = _totals(data, write, where(wins & source.isfinite(), write.source - source, 0))
    zeros = zeros + where(stays & own.isfinite(), data - own, 0)
    return best + zeros / (_totals(data, write, wins.long()) + stays).clamp(min=1)


def _reduced(op: str, data: Tensor, write: Scatter, reduce: str, include_self: bool) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"{op}: reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    if not data.ndim:
        return _reduced(op, data.unsqueeze(0), write, reduce, include_self)._view(())._as_result()
    if data.dtype is bool_:
        numbers = write._replace(source=write.source.long())
        return _reduced(op, data.long(), numbers, reduce, include_self).bool()
    if (reduce == "sum" and include_self) or not write.places.numel():
        return write.copy_of(data)
    counts = _totals(data, write, data.new_ones((), dtype="int64")._expand(write.places._shape))
    if reduce == "prod":
        result = _products(data, write, include_self)
    elif reduce in ("amax", "amin"):
        result = _extremes(data, write, reduce == "amax", include_self)
    else:
        result = write.copy_of(data) if include_self else _totals(data, write, write.source)
    if reduce == "mean":
        terms = counts + 1 if include_self else counts.clamp(min=1)
        result = result / terms if data.is_floating_point() else result // terms
    return where(counts > 0, result, data)


def scatter_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """Returns a copy in which each place that `gather` would read holds the "sum", "prod", "mean",
    "amax" or "amin" of the elements of `src` that go there.

    The input's own element counts too, unless `include_self` is False. Other places keep theirs.
    Ties for an extreme share the gradient, and a mean of integers is rounded down.
    """
    data = colocated(operand(input), index, src)
    write = checked_elements("scatter_reduce", data, dim, index, src, True)
    return _reduced("scatter_reduce", data, write, reduce, bool(include_self))


def index_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    source: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `scatter_reduce`, for the slices that `index_select` would read."""
    data = colocated(operand(input), index, source)
    write = checked_slices("index_reduce", data, dim, index, source, True)
    return _reduced("index_reduce", data, write, reduce, bool(include_self))
