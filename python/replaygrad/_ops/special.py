"""Functions of each element that are composed from the primitive ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .._convert import operand
from .._dtypes import finfo
from .conversion import floating, is_on_gpu
from .elementwise import maximum, minimum, where
from .gathering import taken
from .ranges import constant

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def _logarithm_in_float32(x: Tensor, base: int) -> Tensor:
    """Looks the powers of the base up in a table, to give them whole numbers."""
    most = int(math.log(finfo(x.dtype).max, base) - 1e-3)
    powers = constant((float(base) ** np.arange(-most, most + 1)).astype(np.float32))
    result = x.log() / math.log(base)
    rough = result.detach()
    whole = where(rough.abs() < most + 0.5, rough.round(), 0)
    is_power = taken(powers, 0, (whole + most).long()).reshape(x._shape).eq(x)
    return result + where(is_power, whole - rough, 0)


def _logarithm(input: TensorLike, base: int) -> Tensor:
    x = floating(input)
    if is_on_gpu(x):
        return _logarithm_in_float32(x, base)
    # In double precision, so that a float32 power of the base gives a whole number.
    return (x.double().log() / math.log(base)).to(x.dtype)


def log2(input: TensorLike) -> Tensor:
    """Returns the logarithm to base 2."""
    return _logarithm(input, 2)


def log10(input: TensorLike) -> Tensor:
    """Returns the logarithm to base 10."""
    return _logarithm(input, 10)


def exp2(input: TensorLike) -> Tensor:
    """Returns `2 ** input`."""
    return 2 ** floating(input)


def logit(input: TensorLike, eps: float | None = None) -> Tensor:
    """Returns the inverse of `sigmoid`, after clamping to [eps, 1 - eps] if `eps` is given."""
    x = floating(input) if eps is None else floating(input).clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


def logaddexp(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `log(exp(input) + exp(other))`, without overflow."""
    first, second = floating(input), floating(other)
    is_first = first >= second
    high, low = where(is_first, first, second), where(is_first, second, first)
    return high + where(high.isinf() & low.isinf(), -math.inf, low - high).exp().log1p()


def xlogy(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input * log(other)`, and 0 where `input` is 0."""
    x, y = operand(input), floating(other)
    return x * where(x.eq(0) & ((y <= 0) | y.isinf()), 1, y).log()


def tan(input: TensorLike) -> Tensor:
    """Returns the tangent."""
    x = operand(input)
    return x.sin() / x.cos()


def sinh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic sine."""
    x = floating(input)
    return (x.expm1() - (-x).expm1()) / 2


def cosh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic cosine."""
    x = floating(input)
    return (x.exp() + (-x).exp()) / 2


def atanh(input: TensorLike) -> Tensor:
    """Returns the inverse of `tanh`."""
    x = floating(input)
    return (x.log1p() - (-x).log1p()) / 2


def _rough_angle(y: Tensor, x: Tensor) -> Tensor:
    """Returns `atan2(y, x)` within 0.005, and exactly on the axes and diagonals."""
    rise, run = y.abs(), x.abs()
    ratio = where(rise.eq(run), rise.sign(), minimum(rise, run) / maximum(rise, run))
    angle = ratio * (math.pi / 4 + 0.273 * (1 - ratio))
    angle = where(rise > run, math.pi / 2 - angle, angle)
    angle = where((x < 0) | (1 / x < 0), math.pi - angle, angle)
    return where((y < 0) | (1 / y < 0), -angle, angle)


def atan2(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the angle of the point (other, input), in [-pi, pi]."""
    y, x = floating(input), floating(other)
    rough = _rough_angle(y.detach(), x.detach())
    size = maximum(y.detach().abs(), x.detach().abs())
    is_plain = (size > 0) & (size < math.inf)
    size = where(is_plain, size, 1)
    y, x = where(is_plain, y, 0) / size, where(is_plain, x, 0) / size
    # Turned back by the rough angle, the point lies so near the axis that a short series is exact.
    sine, cosine = rough.sin(), rough.cos()
    slope = (y * cosine - x * sine) / where(is_plain, x * cosine + y * sine, 1)
    square = slope * slope
    return rough + slope * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square / 9))))


def atan(input: TensorLike) -> Tensor:
    """Returns the inverse of `tan`."""
    x = floating(input)
    return atan2(x, x.new_ones(()))


def asin(input: TensorLike) -> Tensor:
    """Returns the inverse of `sin`."""
    x = floating(input)
    return atan2(x, ((1 - x) * (1 + x)).sqrt())


def acos(input: TensorLike) -> Tensor:
    """Returns the inverse of `cos`."""
    x = floating(input)
    return atan2(((1 - x) * (1 + x)).sqrt(), x)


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
    limits = finfo(x.dtype)
    result = where(x.eq(math.inf), limits.max if posinf is None else posinf, x)
    result = where(x.eq(-math.inf), limits.min if neginf is None else neginf, result)
    return where(x.isnan(), 0 if nan is None else nan, result)
