"""Measures of size and spread: norms, variances and distances."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._dtypes import DTypeLike
from .._shapes import Dims, axes
from .conversion import in_dtype
from .elementwise import where

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def _floats(op: str, input: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    tensor = in_dtype(input, dtype)
    if not tensor.is_floating_point():
        raise TypeError(f"{op} takes floats, not {tensor.dtype}; use float() first")
    return tensor


def _power(base: Tensor, exponent: float) -> Tensor:
    """Returns a positive power whose derivatives are 0 at 0, and not infinite."""
    is_zero = base.eq(0)
    return where(is_zero, 0, where(is_zero, 1, base) ** exponent)


def _variance(
    op: str,
    input: TensorLike,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Tensor]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    elif unbiased is not None:
        raise TypeError(f"{op} got both unbiased and correction; give one of them")
    tensor = _floats(op, input)
    named = axes(op, dim, tensor.ndim)
    count = math.prod(size for i, size in enumerate(tensor._shape) if i in named)
    mean = tensor.mean(named, True)
    variance = (tensor - mean).square().sum(named, keepdim) / max(count - float(correction), 0)
    return variance, mean.reshape(variance._shape)


def var(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Returns the variance over `dim`, or over all dimensions. The divisor is the count less
    `correction`, which is 1 unless `unbiased` is False."""
    return _variance("var", input, dim, unbiased, keepdim, correction)[0]


def std(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Returns the square root of `var`. Its gradient is 0 where it is 0."""
    return _power(_variance("std", input, dim, unbiased, keepdim, correction)[0], 0.5)


def var_mean(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `var` and `mean`, both of one shape."""
    return _variance("var_mean", input, dim, unbiased, keepdim, correction)


def std_mean(
    input: TensorLike,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `std` and `mean`, both of one shape."""
    variance, mean = _variance("std_mean", input, dim, unbiased, keepdim, correction)
    return _power(variance, 0.5), mean


def norm(
    input: TensorLike,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns the vector `p`-norm over `dim`, or over all dimensions. "fro" means 2. Its gradient
    is 0 at zero."""
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm: p must be a number or 'fro', not {p!r}")
    order = 2.0 if p is None or isinstance(p, str) else float(p)
    tensor = _floats("norm", input, dtype)
    named = axes("norm", dim, tensor.ndim)
    if order == 2:
        return _power(tensor.square().sum(named, keepdim), 0.5)
    if order == 0:
        return tensor.ne(0).sum(named, keepdim, dtype=tensor.dtype)
    sizes = tensor.abs()
    if order == 1:
        return sizes.sum(named, keepdim)
    if math.isinf(order):
        return sizes.amax(named, keepdim) if order > 0 else sizes.amin(named, keepdim)
    if order < 0:
        return (sizes**order).sum(named, keepdim) ** (1 / order)
    return _power(_power(sizes, order).sum(named, keepdim), 1 / order)


def dist(input: TensorLike, other: TensorLike, p: float = 2) -> Tensor:
    """Returns the `p`-norm of `input - other`, as one number."""
    return norm(_floats("dist", input) - other, p)


def cdist(x1: TensorLike, x2: TensorLike, p: float = 2) -> Tensor:
    """Returns the distances (..., m, n) between the rows of (..., m, d) and of (..., n, d)."""
    first, second = _floats("cdist", x1), _floats("cdist", x2)
    if min(first.ndim, second.ndim) < 2 or first._shape[-1] != second._shape[-1]:
        raise ValueError(
            f"cdist takes shapes (..., m, d) and (..., n, d), not {first._shape} and "
            f"{second._shape}"
        )
    return norm(first.unsqueeze(-2) - second.unsqueeze(-3), p, -1)
