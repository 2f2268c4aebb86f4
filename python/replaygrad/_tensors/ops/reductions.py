"""Functions along dimensions. With `keepdim`, a reduced dimension stays, with size 1."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ... import _core
from ..._base.call_log import log_call
from ..._base.dtypes import DTypeLike, bool_
from ..._base.shapes import Dims, axes, axis, integer
from ..convert import operand
from .conversion import as_bool, floating, in_dtype
from .elementwise import where
from .fusion import fused
from .joining import cat

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _reduce(op: str, tensor: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return _core.reduce(op, tensor, axes(op, dim, tensor.ndim), keepdim)


def sum(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the sum over `dim`, or over all dimensions."""
    return _reduce("sum", in_dtype(input, dtype), dim, keepdim)


def mean(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the mean over `dim`, or over all dimensions."""
    tensor = in_dtype(input, dtype)
    return log_call(
        mean, (tensor,), {}, _core.mean(tensor, axes("mean", dim, tensor.ndim), keepdim)
    )


def amax(input: TensorLike, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Returns the largest over `dim`, or over all dimensions. Ties share the gradient."""
    return _reduce("amax", operand(input), dim, keepdim)


def amin(input: TensorLike, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Returns the smallest over `dim`, or over all dimensions. Ties share the gradient."""
    return _reduce("amin", operand(input), dim, keepdim)


def _locate(op: str, tensor: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return _core.reduce(op, tensor, [axis(op, dim, tensor.ndim)], keepdim)
    position = _core.reduce(op, tensor.flatten(), [0], False)
    return position.reshape([1] * tensor.ndim)._as_result() if keepdim else position


def argmax(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Returns the index of the first largest along `dim`, or in the flattened tensor."""
    return _locate("argmax", operand(input), dim, keepdim)


def argmin(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Returns the index of the first smallest along `dim`, or in the flattened tensor."""
    return _locate("argmin", operand(input), dim, keepdim)


def softmax(input: TensorLike, dim: int, dtype: DTypeLike | None = None) -> Tensor:
    """Returns `exp(input)`, scaled to sum to 1 along `dim`."""
    tensor = in_dtype(input, dtype)
    return _core.softmax(tensor, axis("softmax", dim, tensor.ndim), False)


def log_softmax(input: TensorLike, dim: int, dtype: DTypeLike | None = None) -> Tensor:
    """Returns the logarithm of `softmax`, without its underflow."""
    tensor = in_dtype(input, dtype)
    return _core.softmax(tensor, axis("log_softmax", dim, tensor.ndim), True)


@fused
def count_nonzero(input: TensorLike, dim: Dims = None) -> Tensor:
    """Counts the elements that are not zero over `dim`, or over all dimensions."""
    return sum(as_bool(input), dim)


def any(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Returns whether some element is not zero over `dim`, or over all dimensions."""
    truths = as_bool(input)
    named = axes("any", dim, truths.ndim)
    return _core.reduce("amax" if truths.numel() else "sum", truths, named, keepdim).bool()


def all(input: TensorLike, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Returns whether no element is zero over `dim`, or over all dimensions."""
    truths = as_bool(input)
    return ~any(~truths, axes("all", dim, truths.ndim), keepdim)


def nansum(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the sum over `dim` of the elements that are not NaN."""
    tensor = operand(input)
    if dtype is not None:
        # No integer holds a NaN, so those go before the conversion.
        return sum(where(tensor.isnan(), False, tensor), dim, keepdim, dtype=dtype)
    return _reduce("nansum" if tensor.is_floating_point() else "sum", tensor, dim, keepdim)


@fused
def nanmean(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the mean over `dim` of the elements that are not NaN."""
    tensor = operand(input)
    return nansum(tensor, dim, keepdim, dtype=dtype) / sum(~tensor.isnan(), dim, keepdim)


@fused
def logsumexp(input: TensorLike, dim: Dims, keepdim: bool = False) -> Tensor:
    """Returns `log(sum(exp(input)))` over `dim`, without overflow. Where every term is -inf, so is
    the result, and its gradient is 0."""
    tensor = floating(input)
    named = axes("logsumexp", dim, tensor.ndim)
    if not tensor.numel():
        return sum(tensor, named, keepdim) - math.inf
    peak = amax(tensor.detach(), named, True)
    shift = where(peak.isinf(), 0, peak)
    total = sum((tensor - shift).exp(), named, keepdim)
    is_void = total.eq(0)
    return where(is_void, -math.inf, where(is_void, 1, total).log() + shift.reshape(total._shape))


def _factors(input: TensorLike, dtype: DTypeLike | None) -> Tensor:
    tensor = in_dtype(input, dtype)
    return tensor if tensor.is_floating_point() else tensor.long()


def prod(
    input: TensorLike,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns the product along `dim`, or of all elements."""
    tensor = _factors(input, dtype)
    if dim is None:
        return prod(tensor.flatten(), 0).reshape([1] * tensor.ndim if keepdim else [])._as_result()
    along = axis("prod", dim, tensor.ndim)
    if not tensor.ndim or tensor._shape[along] < 2:
        return sum(tensor, along, keepdim) + int(tensor.ndim and not tensor._shape[along])
    # The engine keeps its result for backward, and the caller may write into this one.
    return _core.reduce("prod", tensor, [along], keepdim).clone()


def cumsum(input: TensorLike, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """Returns the running sums along `dim`, in the input's shape."""
    tensor = in_dtype(input, dtype)
    along = axis("cumsum", dim, tensor.ndim)
    return _core.cumsum(tensor, along) if tensor.ndim else sum(tensor)


def cumprod(input: TensorLike, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """Returns the running products along `dim`, in the input's shape."""
    tensor = _factors(input, dtype)
    along = axis("cumprod", dim, tensor.ndim)
    # The engine keeps its result for backward, and the caller may write into this one.
    return (_core.cumprod(tensor, along) if tensor.ndim else tensor).clone()


def diff(
    input: TensorLike,
    n: int = 1,
    dim: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Returns the differences of neighbours along `dim`, taken `n` times; it shrinks by `n`.
    `prepend` and `append` are first joined to the input along `dim`. Bools give where they
    differ."""
    tensor = operand(input).clone()
    if n and (prepend is not None or append is not None):
        tensor = cat([part for part in (prepend, tensor, append) if part is not None], dim)
    passes = min(integer("diff", "n", n, 0), tensor.size(dim))
    if not tensor.numel():
        return tensor.narrow(dim, passes, tensor.size(dim) - passes)
    for _ in range(passes):
        count = tensor.size(dim) - 1
        later, earlier = tensor.narrow(dim, 1, count), tensor.narrow(dim, 0, count)
        tensor = later ^ earlier if tensor.dtype is bool_ else later - earlier
    return tensor
