"""Order statistics: the elements at given ranks, quantiles and the mode."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from ... import _core
from ..._base.dtypes import bool_, float64
from ..._base.shapes import axis, integer
from ..convert import operand
from .conversion import colocated, converted, is_on_gpu
from .elementwise import lerp, where
from .ordering import Selection, selected, shared_by_ties, sort, sorting_indices

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")
# Float32 holds every rank up to this one.
_EXACT_RANKS = 1 << 24


def _filled_axis(op: str, tensor: Tensor, dim: int) -> int:
    along = axis(op, dim, tensor.ndim)
    if tensor.ndim and not tensor._shape[along]:
        raise IndexError(f"{op}: dimension {along} of shape {tensor._shape} is empty")
    return along


def msort(input: TensorLike) -> Tensor:
    """Returns the elements sorted along dimension 0."""
    return sort(input, 0).values


def kthvalue(input: TensorLike, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    """Returns the `values` and `indices` of the `k`-th smallest along `dim`, counting from 1."""
    tensor = operand(input)
    along = _filled_axis("kthvalue", tensor, dim)
    rank = integer("kthvalue", "k", k, 1, tensor._shape[along] if tensor.ndim else 1)
    indices = sorting_indices(tensor, along, False, range(rank - 1, rank))
    return selected(tensor, along, indices, keepdim)


def mode(input: TensorLike, dim: int = -1, keepdim: bool = False) -> Selection:
    """Returns the `values` that occur most often along `dim`, and the `indices` at which they last
    do. Of values that occur equally often, it takes the smallest."""
    tensor = operand(input)
    along = _filled_axis("mode", tensor, dim)
    if not tensor.ndim:
        return sort(tensor)
    numbers = tensor.long() if tensor.dtype is bool_ else tensor.detach()
    values, order = sort(numbers.movedim(along, -1))
    starts, ends = (_core.searchsorted(values, values, right) for right in (False, True))
    longest = where(values.isnan(), 1, ends - starts).argmax(-1, True)
    indices = order.gather(-1, ends.gather(-1, longest) - 1)
    return selected(tensor, along, indices.movedim(-1, along).clone(), keepdim)


@overload
def nanmedian(input: TensorLike, dim: None = None) -> Tensor: ...
@overload
def nanmedian(input: TensorLike, dim: int, keepdim: bool = False) -> Selection: ...
def nanmedian(
    input: TensorLike, dim: int | None = None, keepdim: bool = False
) -> Tensor | Selection:
    """As `median`, of the elements that are not NaN. It is NaN only if all are."""
    tensor = operand(input)
    if dim is None:
        flat = tensor.flatten()
        return shared_by_ties(flat, nanmedian(flat.detach(), 0).values)
    along = _filled_axis("nanmedian", tensor, dim)
    if not tensor.ndim:
        return sort(tensor)
    middle = ((~tensor.isnan()).sum(along, True) - 1).clamp(min=0) // 2
    indices = _core.gather(sorting_indices(tensor, along, False), along, middle)
    return selected(tensor, along, indices, keepdim)


def _fractions(op: str, q: TensorLike, rows: Tensor) -> Tensor:
    """Checks `q`, and returns it in a dtype that can count the elements of a row."""
    if not rows.is_floating_point():
        raise TypeError(f"{op} takes floats, not {rows.dtype}; use float() first")
    is_long = rows._shape[-1] > _EXACT_RANKS
    if is_long and is_on_gpu(rows):
        raise ValueError(f"{op}: the GPU takes at most {_EXACT_RANKS} elements; use cpu() first")
    fractions = converted(q, float64 if is_long else rows.dtype)
    if fractions.ndim > 1:
        raise ValueError(f"{op}: q must be a number or a vector, not of shape {fractions._shape}")
    _core.require(((fractions >= 0) & (fractions <= 1)).all(), f"{op}: q must lie in [0, 1]")
    return colocated(fractions, rows)


def _quantile(
    op: str, input: TensorLike, q: TensorLike, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if interpolation not in _INTERPOLATIONS:
        raise ValueError(
            f"{op}: interpolation is one of {', '.join(_INTERPOLATIONS)}, not {interpolation!r}"
        )
    tensor = operand(input)
    if not tensor.numel():
        raise ValueError(f"{op} needs at least one element, but the shape is {tensor._shape}")
    named = range(tensor.ndim) if dim is None else [axis(op, dim, tensor.ndim)]
    rows = tensor.flatten() if dim is None or not tensor.ndim else tensor.movedim(dim, -1)
    fractions, last = _fractions(op, q, rows), rows._shape[-1] - 1
    # NaN sorts last, so the last rank gives NaN if there is any, and the first if all are.
    missing = rows.isnan().sum(-1, True)
    if op == "nanquantile":
        ranks = fractions.flatten() * (last - missing).clamp(min=0)
    else:
        ranks = where(missing > 0, last, fractions.flatten() * last)
    ordered = sort(rows).values

    def at(whole: Tensor) -> Tensor:
        return _core.gather(ordered, rows.ndim - 1, whole.long())

    if interpolation in ("linear", "midpoint"):
        weight = (ranks - ranks.floor()).to(rows.dtype) if interpolation == "linear" else 0.5
        values = lerp(at(ranks.floor()), at(ranks.ceil()), weight)
    else:
        values = at({"lower": ranks.floor, "higher": ranks.ceil}.get(interpolation, ranks.round)())
    shape = [
        1 if i in named else n for i, n in enumerate(tensor._shape) if keepdim or i not in named
    ]
    return values.movedim(-1, 0).reshape([*fractions._shape, *shape]).clone()


def quantile(
    input: TensorLike,
    q: TensorLike,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Returns the quantiles at the fractions `q` along `dim`, or of all elements. They are NaN if
    any element is.

    A vector `q` adds a first dimension to the result. Between two elements it takes the "linear"
    blend, the "midpoint", or the "lower", "higher" or "nearest" one.
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


def nanquantile(
    input: TensorLike,
    q: TensorLike,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """As `quantile`, of the elements that are not NaN. It is NaN only if all are."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
