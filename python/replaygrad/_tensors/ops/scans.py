"""Running extremes and running sums of exponentials, in a logarithmic number of passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import bool_
from ..._base.shapes import axis
from ..convert import operand
from .conversion import floating
from .elementwise import maximum, minimum, where
from .ordering import Selection, selected
from .ranges import positions
from .special import logaddexp

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def scanned(
    combine: Callable[[Tensor, Tensor], Tensor],
    tensor: Tensor,
    along: int,
    keys: Tensor | None = None,
) -> Tensor:
    """Returns the running results of an associative function along a dimension. With sorted `keys`
    of the same shape, they start anew at each run of equal keys.

    This is Hillis and Steele's scan. Each pass combines an element with the one `reach` before it,
    and doubles the reach: a b c d becomes a ab bc cd, and then a ab abc abcd.
    """
    extent, reach = tensor._shape[along], 1
    while reach < extent:
        count = extent - reach
        later = tensor.narrow(along, reach, count)
        combined = combine(tensor.narrow(along, 0, count), later)
        if keys is not None:
            is_same_run = keys.narrow(along, 0, count).eq(keys.narrow(along, reach, count))
            combined = where(is_same_run, combined, later)
        tensor, reach = _core.cat([tensor.narrow(along, 0, reach), combined], along), 2 * reach
    return tensor


def _running_extreme(
    op: str, extreme: Callable[[Tensor, Tensor], Tensor], input: TensorLike, dim: int
) -> Selection:
    tensor = operand(input)
    along = axis(op, dim, tensor.ndim)
    if not tensor.ndim or not tensor.numel():
        return Selection(tensor.clone(), tensor.new_zeros(tensor._shape, dtype="int64"))
    numbers = tensor.long() if tensor.dtype is bool_ else tensor.detach()
    is_record = numbers.eq(scanned(extreme, numbers, along)) | numbers.isnan()
    places = positions(tensor._shape[along])._view(
        [tensor._shape[along]] + [1] * (tensor.ndim - along - 1)
    )
    return selected(tensor, along, scanned(maximum, where(is_record, places, 0), along))


def cummax(input: TensorLike, dim: int) -> Selection:
    """Returns the `values` and `indices` of the largest so far along `dim`, in the input's shape.
    Of equal elements it takes the last, and a NaN stays to the end."""
    return _running_extreme("cummax", maximum, input, dim)


def cummin(input: TensorLike, dim: int) -> Selection:
    """Returns the `values` and `indices` of the smallest so far along `dim`, in the input's shape.
    Of equal elements it takes the last, and a NaN stays to the end."""
    return _running_extreme("cummin", minimum, input, dim)


def logcumsumexp(input: TensorLike, dim: int) -> Tensor:
    """Returns `log(cumsum(exp(input), dim))`, without overflow or underflow."""
    tensor = floating(input).clone()
    along = axis("logcumsumexp", dim, tensor.ndim)
    return scanned(logaddexp, tensor, along) if tensor.ndim else tensor
