"""The gamma function's logarithm and its derivatives, and the inverse of `erf`.

Each is a fixed sequence of elementwise ops: every branch is computed, and `where` picks one. Their
gradients are rules of their own, since the derivative of an approximation is a worse one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import float64
from ..._base.shapes import integer
from .conversion import floating
from .elementwise import where
from .fusion import fused
from .ranges import arange

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

LOG_SQRT_TAU = math.log(math.tau) / 2
# The Bernoulli numbers B₂, B₄, ..., B₁₆.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# From here on, Stirling's series with those is exact in float64.
STIRLING_FROM = 8
# The terms of a higher derivative overflow float32.
_HIGHEST_ORDER = 25
# The Chebyshev series of erfinv(x) / (x s) in t = 8 / s - 2.2, where s² = 6.25 - log(1 - x²). It
# was interpolated at 60 nodes with 50 digits, and t stays in [-1, 1] for every float64.
_ERFINV_SERIES = (
    0.651406242910042, -0.28528841543435873, -0.024571730451898036, 0.00932965561197771,
    0.004015028155261529, 0.0002038360799373929, -0.0005142492276705339, -0.000166454902470304,
    4.61349332500864e-05, 3.80637028117964e-05, -9.198658600941e-07, -6.704651003196e-06,
    -8.174912164053e-07, 1.0125883608863e-06, 2.514394196068e-07, -1.322473968997e-07,
    -5.16344307637e-08, 1.40348686969e-08, 8.661173067e-09, -8.751191005e-10, -1.2403112313e-09,
    -8.91416746e-11, 1.5081798e-10, 4.74010939e-11, -1.4543903e-11, -1.14379878e-11, 7.488185e-13,
    2.0979427e-12, 1.147985e-13, -3.156659e-13, -5.1485e-14, 3.86984e-14, 1.25842e-14, -3.4818e-15,
    -2.4693e-15, 9.22e-17, 4.116e-16, 5.29e-17, -5.79e-17,
)  # fmt: skip
_ERFINV_TERMS_IN_FLOAT32 = 17


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluates two or more coefficients, of which the constant comes first, by Horner's rule."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def with_slope(x: Tensor, y: Tensor, slope: Callable[[Tensor], Tensor], of_result: bool) -> Tensor:
    """Gives `y`, which has no history, the derivative `slope(x)` or `slope(y)` by `x`."""
    if not (x.requires_grad and _core.is_grad_enabled()):
        return y

    def rule(grads: list[Tensor | None], kept: list[Tensor]) -> list[Tensor]:
        assert grads[0] is not None
        return [grads[0] * slope(kept[0])]

    return _core.attach_rule(rule, [x], [y], [(of_result, 0)])[0]


@functools.cache
def _tail_series(order: int) -> list[float]:
    """Returns B₂ₖ (2k + order - 1)! / (2k)!, the terms of the asymptotic series of that derivative
    of digamma. Order -1 gives Stirling's series."""
    return [
        number * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        for k, number in enumerate(_BERNOULLI, 1)
    ]


@functools.cache
def _series_about_two() -> list[float]:
    """Returns the Taylor series of lgamma(2 + z) / z: 1 - Euler's constant, and (-1)ᵏ (ζ(k) - 1) /
    k. Its terms fall as 4⁻ᵏ for |z| ≤ 1/2."""

    def zeta_less_one(k: int, end: int = 20) -> float:
        series = enumerate(_tail_series(k - 1), 1)
        tail = [term / math.factorial(k - 1) * end ** (1 - k - 2 * j) for j, term in series]
        head = [n**-k for n in range(2, end)]
        return math.fsum([*head, end ** (1 - k) / (k - 1), end**-k / 2, *tail])

    return [0.42278433509846713, *((-1) ** k * zeta_less_one(k) / k for k in range(2, 27))]


def stirling_remainder(x: Tensor) -> Tensor:
    """Returns lgamma(x) - (x - 1/2) log(x) + x - log(2π) / 2, for a large x."""
    inverse = 1 / x
    terms = _tail_series(-1)[: 8 if x.dtype is float64 else 3]
    return inverse * polynomial(inverse * inverse, terms)


def log1p_less_linear(t: Tensor) -> Tensor:
    """Returns log(1 + t) - t, with no cancellation near 0."""
    s = t / (2 + t)
    terms = [2 / k for k in range(3, 23 if t.dtype is float64 else 11, 2)]
    return where(t.abs() < 0.25, s * (s * s * polynomial(s * s, terms) - t), t.log1p() - t)


@fused
def _lgamma(x: Tensor) -> Tensor:
    is_reflected = x < -0.5
    y = where(is_reflected, -x, x)
    # Γ(y) is Γ(2 + z) times or over a few factors, which keeps the zeros at 1 and 2 exact.
    whole = y.round()
    z = y - whole
    factors = where(whole == 0, (y * (1 + y)).abs(), where(whole == 1, y, 1))
    for k in range(2, STIRLING_FROM):
        factors = factors * where(whole > k, z + k, 1)
    series = z * polynomial(z, _series_about_two()[: 26 if x.dtype is float64 else 12])
    log = where(y < STIRLING_FROM, factors, y).log()
    near = series + where(whole < 2, -log, log)
    far = (y - 0.5) * (log - 1) + (stirling_remainder(y) + (LOG_SQRT_TAU - 0.5))
    direct = where(y < STIRLING_FROM, near, far)
    reflected = -((z.abs() * math.pi).sin() * y / math.pi).log() - direct
    is_pole = (x <= 0) & (y == whole)
    return where(is_pole, math.inf, where(is_reflected, reflected, direct))


def lgamma(input: TensorLike) -> Tensor:
    """Returns the logarithm of the gamma function's absolute value, for each element.

    The relative error is under 8 epsilons of the dtype. For a negative `x`, that is relative to the
    largest of the result, 1 and `lgamma(-x)`.
    """
    x = floating(input)
    return with_slope(x, _lgamma(x.detach()), digamma, False)


def _power(x: Tensor, exponent: int) -> Tensor:
    """By squaring, which is faster than `pow`, and on the GPU more exact."""
    if exponent == 1:
        return x
    square = _power(x * x, exponent // 2)
    return square * x if exponent % 2 else square


@functools.cache
def _cotangent_series(order: int) -> list[float]:
    """Returns that derivative of -cot(x), as a polynomial in cot(x)."""
    if not order:
        return [0.0, -1.0]
    slope = [k * term for k, term in enumerate(_cotangent_series(order - 1))][1:]
    return [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]


@fused
def _polygamma_values(x: Tensor, order: int) -> Tensor:
    is_reflected, sign = x < -0.5, (-1) ** (order + 1)
    y = where(is_reflected, 1 - x, x)
    # The recurrence moves y up to where the asymptotic series is exact.
    steps, count = (9, 8) if x.dtype is float64 else (5, 4)
    inverse, factorial = 1 / (y + steps), float(math.factorial(order))
    series = inverse * polynomial(inverse * inverse, _tail_series(order)[:count]) + factorial / 2
    # Part of the factorial goes into the powers, which would underflow before the result does.
    scale = 2.0 ** math.floor(math.log2(factorial) / (order + 1))
    if order:
        total = (
            (series * inverse + factorial / order) / scale**order * _power(scale * inverse, order)
        )
    else:
        total = series * inverse - (y + steps).log()
    for k in reversed(range(steps)):
        power = _power(scale / (y + k if k else y), order + 1)
        total = total + power * (factorial / scale ** (order + 1))
    rest = x - x.round()
    cotangent = ((0.5 - rest.abs()) * math.pi).sin() / (rest * math.pi).sin()
    periodic = polynomial(cotangent, _cotangent_series(order)) * math.pi ** (order + 1)
    values = where(is_reflected, periodic - total, total * sign)
    if order:
        return where((x <= 0) & (rest == 0), sign * math.inf, values)
    return where((x < 0) & (rest == 0), math.nan, values)


def _polygamma(order: int, x: Tensor) -> Tensor:
    slope = functools.partial(_polygamma, order + 1)
    return with_slope(x, _polygamma_values(x.detach(), order), slope, False)


def digamma(input: TensorLike) -> Tensor:
    """Returns the derivative of `lgamma`, for each element. It is NaN at negative integers.

    The error is under 8 epsilons of the dtype, relative to the larger of the result and 1. For a
    negative `x`, `digamma(1 - x)` counts too.
    """
    return _polygamma(0, floating(input))


def polygamma(n: int, input: TensorLike) -> Tensor:
    """Returns the `n`-th derivative of `digamma` for each element, up to `n` = 25.

    The relative error is under 4 (n + 2) epsilons of the dtype. For an even `n` and a negative
    input, that is relative to the larger of the result and 2ⁿ⁺¹ n!, as terms of that size cancel.
    """
    return _polygamma(integer("polygamma", "n", n, 0, _HIGHEST_ORDER), floating(input))


def mvlgamma(input: TensorLike, p: int) -> Tensor:
    """Returns the logarithm of the multivariate gamma function of dimension `p`, for each element.
    It is defined above (p - 1) / 2."""
    x, count = floating(input), integer("mvlgamma", "p", p, 1)
    halves = arange(count, dtype=x.dtype, device=x.device) / 2
    return lgamma(x.unsqueeze(-1) - halves).sum(-1) + count * (count - 1) / 4 * math.log(math.pi)


@fused
def _erfinv(x: Tensor) -> Tensor:
    root = (6.25 - ((1 - x) * (1 + x)).log()).sqrt()
    twice = 16 / root - 4.4
    series = _ERFINV_SERIES[: None if x.dtype is float64 else _ERFINV_TERMS_IN_FLOAT32]
    # Clenshaw's recurrence.
    last: Tensor | float = series[-1]
    total = twice * last + series[-2]
    for coefficient in reversed(series[1:-2]):
        total, last = twice * total - last + coefficient, total
    ratio = twice * total / 2 - last + series[0]
    return x * where(x.abs() == 1, math.inf, root * ratio)


def erfinv(input: TensorLike) -> Tensor:
    """Returns the inverse of `erf` for each element, which is NaN outside [-1, 1].

    The relative error is under 8 epsilons of the dtype.
    """
    x = floating(input)
    return with_slope(x, _erfinv(x.detach()), _erfinv_slope, True)


def _erfinv_slope(result: Tensor) -> Tensor:
    return result.square().exp() * (math.sqrt(math.pi) / 2)
