"""The tails of the normal distribution, which keep their relative accuracy far out."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .conversion import floating
from .elementwise import where
from .fusion import fused
from .gamma import with_slope
from .series import Series, fitted

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# Below this, `1 - erf` loses at most one bit.
_TAIL_FROM = 0.5
# Beyond this, `exp(x * x)` and its reciprocal have left the range of float64.
_OUT_OF_RANGE = 28.0
# `(x - c) / (x + c)` takes [0, inf) to [-1, 1). Shepherd and Laframboise (1981) found that the
# Chebyshev series of `(x + 0.5) * erfcx(x)` in it converges fastest near this c.
_CENTRE = 3.75
_ROOT_HALF = math.sqrt(0.5)
# This near to a probability of 1/2, a logarithm no longer holds all the digits of the quantile.
_CENTRAL_WIDTH = 0.125
# Hastings's first guess at a quantile, within 4.5e-4 (Abramowitz and Stegun, 26.2.23).
_GUESS_ABOVE = Series([2.515517, 0.802853, 0.010328])
_GUESS_BELOW = Series([1, 1.432788, 0.189269, 0.001308])


def _flattened_tail(t: float) -> float:
    x = _CENTRE * (1 + t) / (1 - t)
    if x < 1.5:
        return (x + 0.5) * math.exp(x * x) * math.erfc(x)
    fraction = x  # Laplace's continued fraction, from its far end.
    for k in range(200, 0, -1):
        fraction = x + k / 2 / fraction
    return (x + 0.5) / (fraction * math.sqrt(math.pi))


def _quantile_terms(count: int) -> list[float]:
    """Returns the power series of ndtri(1/2 + s / sqrt(2π)) / s, in s²."""
    c = [1.0]
    for k in range(1, count):
        c.append(sum(c[m] * c[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k)))
    return [term / (2 * k + 1) / 2**k for k, term in enumerate(c)]


_TAIL = fitted(_flattened_tail, 25, 13)
_CENTRAL_QUANTILE = Series(_quantile_terms(16), _quantile_terms(8))


def _scaled_tail(x: Tensor) -> Tensor:
    """Returns `erfcx` of numbers that are not far below 0."""
    return _TAIL(1 - 2 * _CENTRE / (x + _CENTRE)) / (x + 0.5)


def _exp_of_square(x: Tensor, sign: int) -> Tensor:
    """Returns `exp(sign * x * x)`. The exponential would magnify the rounding of the square, so
    the leading bits, whose square is exact, are taken apart."""
    x = where(x.abs() > _OUT_OF_RANGE, _OUT_OF_RANGE, x)
    head = (x.detach() * 16).trunc() / 16
    return (head * head * sign).exp() * ((x - head) * (x + head) * sign).exp()


@fused
def _erfc(x: Tensor) -> Tensor:
    is_near = x < _TAIL_FROM
    far = where(is_near, 1, x)
    return where(is_near, 1 - x.erf(), _exp_of_square(far, -1) * _scaled_tail(far))


@fused
def _erfc_slope(x: Tensor) -> Tensor:
    return (-x * x).exp() * (-2 / math.sqrt(math.pi))


def erfc(input: TensorLike) -> Tensor:
    """Returns `1 - erf(input)`, accurately for large inputs too."""
    x = floating(input)
    return with_slope(x, _erfc(x.detach()), _erfc_slope, False)


@fused
def erfcx(input: TensorLike) -> Tensor:
    """Returns `exp(input ** 2) * erfc(input)`, which does not underflow for large inputs."""
    x = floating(input)
    is_near = x < _TAIL_FROM
    near, far = where(is_near, x, 0), where(is_near, 1, x)
    return where(is_near, _exp_of_square(near, 1) * (1 - near.erf()), _scaled_tail(far))


@fused
def ndtr(input: TensorLike) -> Tensor:
    """Returns the probability that a standard normal number is below `input`."""
    return _erfc(floating(input) * -_ROOT_HALF) / 2


@fused
def log_ndtr(input: TensorLike) -> Tensor:
    """Returns the logarithm of `ndtr`, without its underflow."""
    x = floating(input)
    is_low = x < -1
    low, high = where(is_low, x, -1), where(is_low, 0, x)
    lower = (_scaled_tail(low * -_ROOT_HALF) / 2).log() - low * (low / 2)
    return where(is_low, lower, (-ndtr(-high)).log1p())


@fused
def ndtri(input: TensorLike) -> Tensor:
    """Returns the inverse of `ndtr`: the quantiles of the standard normal distribution."""
    p = floating(input)
    is_upper = p > 0.5
    tail = where(is_upper, 1 - p, p)
    goal = where(tail.eq(0), 0.5, tail).log()
    root = (-2 * goal.detach()).sqrt()
    x = _GUESS_ABOVE(root) / _GUESS_BELOW(root) - root
    # Each step of Halley's method on `log_ndtr` triples the right digits, and the right
    # derivatives.
    for _ in range(2):
        scaled = _scaled_tail(x * -_ROOT_HALF)
        slope = math.sqrt(2 / math.pi) / scaled
        step = ((scaled / 2).log() - x * x / 2 - goal) / slope
        x = x - step / (1 + step * (x + slope) / 2)
    x = where(tail.eq(0), -math.inf, x)
    is_central = (p - 0.5).abs() < _CENTRAL_WIDTH
    s = where(is_central, p - 0.5, 0) * math.sqrt(math.tau)
    return where(is_central, s * _CENTRAL_QUANTILE(s * s), where(is_upper, -x, x))
