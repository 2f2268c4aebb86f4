"""Ops on the mantissa and the binary exponent of floats."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..._base.dtypes import finfo
from ..._base.publishing import serializable
from .conversion import floating, promoted
from .elementwise import where
from .fusion import fused

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@serializable
class FloatParts(NamedTuple):
    """Floats, each as `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


@fused
def ldexp(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input * 2 ** other`, even where that power alone would overflow."""
    x, exponent = map(floating, promoted(input, other))
    limit = -math.log2(finfo(x.dtype).tiny)
    # Three normal powers of two lead from any float to any other.
    first = exponent.clamp(-limit, limit)
    second = (exponent - first).clamp(-limit, limit)
    third = (exponent - first - second).clamp(-limit, limit)
    return x * third.exp2() * second.exp2() * first.exp2()


@fused
def _exponent(x: Tensor) -> Tensor:
    """Returns the exponent that `frexp` gives, as a float."""
    size = x.detach().abs()
    size = where(size.isfinite() & size.ne(0), size, 0.5)
    # The logarithm may round across a power of two.
    guess = size.log2().floor() + 1
    mantissa = ldexp(size, -guess)
    return where(mantissa >= 1, guess + 1, where(mantissa < 0.5, guess - 1, guess))


def frexp(input: TensorLike) -> FloatParts:
    """Returns a `mantissa` of magnitude in [0.5, 1) and an int64 `exponent` for each element, which
    `ldexp` puts together again. Zeros, infinities and NaN have the exponent 0."""
    x = floating(input)
    exponent = _exponent(x)
    return FloatParts(ldexp(x, -exponent), exponent.long())


@fused
def nextafter(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the float that follows `input` in the direction of `other`."""
    x, goal = map(floating, promoted(input, other))
    limits, start, goal = finfo(x.dtype), x.detach(), goal.detach()
    exponent, is_rising = _exponent(start), goal > start
    # Just inside a power of two, floats lie twice as close.
    is_closer = ldexp(start, -exponent).eq(where(is_rising, -0.5, 0.5))
    gap = ldexp(limits.eps / 2, where(is_closer, exponent - 1, exponent))
    gap = where(start.abs() <= limits.tiny, limits.tiny * limits.eps, gap)
    moved = where(x.isinf(), start.sign() * limits.max, where(is_rising, x + gap, x - gap))
    return where(start.eq(goal) | goal.isnan(), goal, moved)
