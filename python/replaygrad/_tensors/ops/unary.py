"""The rarer functions of one element."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..._base.dtypes import bool_
from ..convert import operand
from .conversion import floating
from .elementwise import where
from .fusion import fused
from .series import truncated

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# From here on, 1 is lost beside the square of a number in either dtype.
_LARGE = 1e9
_SINE_RATIO = truncated(lambda k: (-1) ** k / math.factorial(2 * k + 1), 11, 7)


@fused
def asinh(input: TensorLike) -> Tensor:
    """Returns the inverse of `sinh`."""
    x = floating(input)
    size = where(x < 0, -x, x)
    is_large = size > _LARGE
    near, far = where(is_large, 1, size), where(is_large, size, 1)
    small = (near + near * near / (1 + (1 + near * near).sqrt())).log1p()
    result = where(is_large, far.log() + math.log(2), small)
    return where(x < 0, -result, result)


@fused
def acosh(input: TensorLike) -> Tensor:
    """Returns the inverse of `cosh`, which is NaN below 1."""
    x = floating(input)
    is_large = x > _LARGE
    near, far = where(is_large, 2, x), where(is_large, x, 1)
    small = (near - 1 + (near - 1).sqrt() * (near + 1).sqrt()).log1p()
    return where(is_large, far.log() + math.log(2), small)


arcsinh = asinh
arccosh = acosh


def sine_ratio(x: Tensor) -> Tensor:
    """Returns `sin(x) / x`. Near 0 it takes the series, whose derivatives do not cancel."""
    is_near = x.abs() < 1
    near, far = where(is_near, x, 0), where(is_near, 1, x)
    return where(is_near, _SINE_RATIO(near * near), far.sin() / far)


@fused
def sinc(input: TensorLike) -> Tensor:
    """Returns `sin(pi * input) / (pi * input)`, and 1 at 0."""
    return sine_ratio(floating(input) * math.pi)


def deg2rad(input: TensorLike) -> Tensor:
    """Converts degrees to radians."""
    return floating(input) * (math.pi / 180)


def rad2deg(input: TensorLike) -> Tensor:
    """Converts radians to degrees."""
    return floating(input) * (180 / math.pi)


def positive(input: TensorLike) -> Tensor:
    """Returns `+input`, which is the tensor itself."""
    tensor = operand(input)
    if tensor.dtype is bool_:
        raise TypeError("positive takes numbers, not bools; use long() first")
    return tensor


def isposinf(input: TensorLike) -> Tensor:
    """Returns where `input` is inf."""
    return operand(input).eq(math.inf)


def isneginf(input: TensorLike) -> Tensor:
    """Returns where `input` is -inf."""
    return operand(input).eq(-math.inf)


@fused
def signbit(input: TensorLike) -> Tensor:
    """Returns where `input` is negative or -0.0. Every NaN counts as positive."""
    x = operand(input).detach()
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0
