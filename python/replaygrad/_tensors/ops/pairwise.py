"""The rarer functions of two elements. Operands broadcast, and their dtypes promote."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .conversion import as_float64, floating, promoted
from .elementwise import maximum, pow, sub, where
from .fusion import fused
from .unary import signbit

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@fused
def hypot(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the length of the vector (input, other), without overflow. Its gradient is 0 at the
    origin."""
    x, y = map(floating, promoted(input, other))
    largest = maximum(x.abs(), y.abs()).detach()
    is_zero = largest.eq(0)
    scale = where(is_zero, 1, largest)
    squares = where(is_zero, 1, (x / scale).square() + (y / scale).square())
    return where(x.isinf() | y.isinf(), math.inf, largest * squares.sqrt())


@fused
def copysign(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the magnitude of `input` with the sign of `other`, as `signbit` gives it."""
    x, y = map(floating, promoted(input, other))
    return where(signbit(y), -x.abs(), x.abs())


@fused
def fmax(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the larger of each pair, and NaN only if both are."""
    x, y = promoted(input, other)
    return where((x >= y) | y.isnan(), x, y)


@fused
def fmin(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the smaller of each pair, and NaN only if both are."""
    x, y = promoted(input, other)
    return where((x <= y) | y.isnan(), x, y)


@fused
def heaviside(input: TensorLike, values: TensorLike) -> Tensor:
    """Returns 0 where `input` is negative, 1 where it is positive, and `values` where it is 0."""
    x, at_zero = promoted(input, values)
    return where(x.eq(0), at_zero, x > 0)


@fused
def logaddexp2(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `log2(2 ** input + 2 ** other)`, without overflow."""
    x, y = map(floating, promoted(input, other))
    high, low = where(x >= y, x, y), where(x >= y, y, x)
    gap = where(high.isinf() & low.isinf(), -math.inf, low - high)
    return high + gap.exp2().log1p() / math.log(2)


def float_power(input: TensorLike, exponent: TensorLike) -> Tensor:
    """Returns `input ** exponent`, computed in float64."""
    return pow(as_float64(input), as_float64(exponent))


def rsub(input: TensorLike, other: TensorLike, *, alpha: float = 1) -> Tensor:
    """Returns `other - alpha * input`."""
    return sub(other, input, alpha=alpha)
