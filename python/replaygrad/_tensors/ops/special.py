"""Functions of each element that are composed from the primitive ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..._base.dtypes import finfo
from ..._core import elementwise as _apply
from ..convert import operand
from .conversion import floating
from .elementwise import where
from .fusion import fused

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# Somewhat below where `exp` overflows in float32.
_LARGE_EXPONENT = 80


def log2(input: TensorLike) -> Tensor:
    """Returns the logarithm to base 2."""
    return _apply("log2", floating(input))


def log10(input: TensorLike) -> Tensor:
    """Returns the logarithm to base 10."""
    return _apply("log10", floating(input))


def exp2(input: TensorLike) -> Tensor:
    """Returns `2 ** input`."""
    return _apply("exp2", floating(input))


@fused
def logit(input: TensorLike, eps: float | None = None) -> Tensor:
    """Returns the inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    x = floating(input) if eps is None else floating(input).clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


@fused
def logaddexp(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `log(exp(input) + exp(other))`, without overflow."""
    first, second = floating(input), floating(other)
    is_first = first >= second
    high, low = where(is_first, first, second), where(is_first, second, first)
    return high + where(high.isinf() & low.isinf(), -math.inf, low - high).exp().log1p()


@fused
def xlogy(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input * log(other)`, and 0 where `input` is 0."""
    x, y = operand(input), floating(other)
    return x * where(x.eq(0) & ((y <= 0) | y.isinf()), 1, y).log()


@fused
def tan(input: TensorLike) -> Tensor:
    """Returns the tangent."""
    x = operand(input)
    return x.sin() / x.cos()


def _halved_exponentials(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns s and c, such that c exp(x - s) is exp(x) / 2, and overflows only if that does."""
    shift = (x.detach().abs() > _LARGE_EXPONENT).to(x.dtype)
    return shift, shift * ((math.e - 1) / 2) + 0.5


@fused
def sinh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic sine."""
    x = floating(input)
    shift, scale = _halved_exponentials(x)
    return ((x - shift).expm1() - (-x - shift).expm1()) * scale


@fused
def cosh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic cosine."""
    x = floating(input)
    shift, scale = _halved_exponentials(x)
    return ((x - shift).exp() + (-x - shift).exp()) * scale


@fused
def atanh(input: TensorLike) -> Tensor:
    """Returns the inverse of `tanh`."""
    x = floating(input)
    return (x.log1p() - (-x).log1p()) / 2


def atan2(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the angle of the point (other, input), in [-pi, pi]."""
    return _apply("atan2", floating(input), floating(other))


def atan(input: TensorLike) -> Tensor:
    """Returns the inverse of `tan`."""
    return _apply("atan2", floating(input), 1)


def _other_leg(x: Tensor) -> Tensor:
    """Returns sqrt(1 - x²). The value comes from a product, which does not cancel, and the gradient
    from the square, since that of the product is 0 times infinity at ±1."""
    fixed = x.detach()
    return ((1 - fixed) * (1 + fixed) + (fixed * fixed - x * x)).sqrt()


@fused
def asin(input: TensorLike) -> Tensor:
    """Returns the inverse of `sin`."""
    x = floating(input)
    return atan2(x, _other_leg(x))


@fused
def acos(input: TensorLike) -> Tensor:
    """Returns the inverse of `cos`."""
    x = floating(input)
    return atan2(_other_leg(x), x)


@fused
def nan_to_num(
    input: TensorLike,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """Replaces NaN and the infinities, these by default with the extremes of the dtype."""
    x = operand(input)
    if not x.is_floating_point():
        return x.clone()
    if posinf is neginf is None and type(nan) is float and repr(nan) == "0.0":
        return _apply("nan_to_num", x)
    limits = finfo(x.dtype)
    result = where(x.eq(math.inf), limits.max if posinf is None else posinf, x)
    result = where(x.eq(-math.inf), limits.min if neginf is None else neginf, result)
    return where(x.isnan(), 0 if nan is None else nan, result)
