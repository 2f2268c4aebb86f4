"""Ranges, covariances and limits on norms."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ... import _core
from ..._base.dtypes import bool_, int64
from ..._base.publishing import serializable
from ..._base.shapes import axis
from ..convert import operand
from .conversion import floating
from .elementwise import where

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# What PyTorch's `renorm` adds to a norm before it divides by that.
_RENORM_EPS = 1e-7


@serializable
class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def aminmax(input: TensorLike, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """Returns the `min` and the `max` along `dim`, or of all elements."""
    tensor = operand(input)
    return Extremes(tensor.amin(dim, keepdim), tensor.amax(dim, keepdim))


def _weights(name: str, given: TensorLike, rows: Tensor) -> Tensor:
    weights, count = operand(given), rows._shape[1]
    if weights.ndim > 1 or weights.numel() != count:
        raise ValueError(f"cov: {name} must have shape ({count},), not {weights._shape}")
    if name == "fweights" and weights.dtype is not int64:
        raise TypeError("cov: fweights are counts; use long(), or pass them as aweights")
    _core.require((weights >= 0).all(), f"cov: {name} must not be negative")
    return weights.to(rows.dtype)


def cov(
    input: TensorLike,
    *,
    correction: int = 1,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
) -> Tensor:
    """Returns the covariances (v, v) of v variables with n observations each, given as (v, n). For
    a single variable it returns one number.

    The divisor is the count less `correction`. `fweights` (n,) says how often each observation was
    made, and `aweights` (n,) how much it matters.
    """
    tensor = operand(input)
    if tensor.ndim > 2 or tensor.dtype is bool_:
        raise ValueError(
            f"cov takes numbers of shape (n,) or (v, n), not {tensor.dtype} {tensor._shape}"
        )
    rows = floating(tensor if tensor.ndim == 2 else tensor.reshape(1, tensor.numel()))
    if fweights is None and aweights is None:
        centred = rows - rows.sum(1, True) / rows._shape[1]
        return (centred @ centred.T / max(rows._shape[1] - correction, 0)).squeeze().clone()
    importance = 1 if aweights is None else _weights("aweights", aweights, rows)
    weights = (
        operand(importance)
        if fweights is None
        else _weights("fweights", fweights, rows) * importance
    )
    total = weights.sum()
    if weights.numel():
        _core.require(total.ne(0), "cov: the weights add up to 0; give some observation a weight")
    centred = rows - (rows * weights).sum(1, True) / total
    divisor = total - correction * ((weights * importance).sum() / total)
    return (centred @ (centred * weights).T / divisor.clamp(min=0)).squeeze().clone()


def corrcoef(input: TensorLike) -> Tensor:
    """Returns Pearson's correlations (v, v) of v variables with n observations each, as (v, n)."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


def renorm(input: TensorLike, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`, to that norm."""
    tensor = operand(input)
    if tensor.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise ValueError(
            f"renorm takes at least 2 dimensions, p > 0 and maxnorm >= 0, not shape "
            f"{tensor._shape}, p={p} and maxnorm={maxnorm}"
        )
    along = axis("renorm", dim, tensor.ndim)
    norms = tensor.norm(p, [other for other in range(tensor.ndim) if other != along], True)
    is_over = norms > maxnorm
    return tensor * where(is_over, maxnorm / (where(is_over, norms, 1) + _RENORM_EPS), 1)
