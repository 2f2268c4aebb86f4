"""Norms, variances and distances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import DTypeLike
from ..._base.shapes import Dims, axes
from . import deferred
from .conversion import in_dtype

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def _floats(op: str, input: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    tensor = in_dtype(input, dtype)
    if not tensor.is_floating_point():
        raise TypeError(f"{op} takes floats, not {tensor.dtype}; use float() first")
    return tensor


def _order(op: str, p: float | str | None) -> float:
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"{op}: p must be a number or 'fro', not {p!r}")
    return 2.0 if p is None or isinstance(p, str) else float(p)


def _result(kept: Tensor, named: Sequence[int], keepdim: bool) -> Tensor:
    """Returns a result of the engine in its final shape. It is a clone, which shares memory until
    it is written, because backward reads the engine's own."""
    shape = [size for i, size in enumerate(kept._shape) if keepdim or i not in named]
    return kept._reshape(shape).clone()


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
    dispersion, mean = _core.variance(tensor, named, float(correction), op.startswith("std"))
    return _result(dispersion, named, keepdim), _result(mean, named, keepdim)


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
    return _variance("std", input, dim, unbiased, keepdim, correction)[0]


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
    return _variance("std_mean", input, dim, unbiased, keepdim, correction)


def norm(
    input: TensorLike,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns the vector `p`-norm over `dim`, or over all dimensions. "fro" means 2. The powers
    of the elements neither overflow nor underflow, and its gradient is 0 at zero. "nuc" is the
    sum of the singular values of the matrices in two dimensions."""
    tensor = _floats("norm", input, dtype)
    named = axes("norm", dim, tensor.ndim)
    if isinstance(p, str) and p == "nuc":
        return deferred.singular_norm(tensor, p, named, keepdim)
    return _result(_core.norm(tensor, _order("norm", p), named), named, keepdim)


def dist(input: TensorLike, other: TensorLike, p: float = 2) -> Tensor:
    """Returns the `p`-norm of `input - other`, as one number."""
    return norm(_floats("dist", input) - other, p)


def cdist(
    x1: TensorLike,
    x2: TensorLike,
    p: float = 2,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """Returns the distances (..., m, n) between the rows of (..., m, d) and of (..., n, d).

    Every `compute_mode` has the accuracy of "donot_use_mm_for_euclid_dist": equal rows are at
    distance 0, with gradient 0.
    """
    if compute_mode not in _COMPUTE_MODES:
        raise ValueError(
            f"cdist: compute_mode must be one of {', '.join(_COMPUTE_MODES)}, not {compute_mode!r}"
        )
    return _core.cdist(_floats("cdist", x1), _floats("cdist", x2), _order("cdist", p)).clone()
