"""The modified Bessel functions of orders 0 and 1.

Small arguments take the power series. Large ones take a polynomial in `1 / x`, which is fitted to
the integral that defines the function, less its growth or decay.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from .conversion import floating
from .elementwise import where
from .fusion import fused
from .series import Series, fitted, truncated

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# Where the fitted polynomials take over. Each fit starts an eighth earlier, because its derivatives
# are at their worst at its ends.
_I_FAR, _K_FAR, _FIT_FROM = 8.0, 2.0, 7 / 8
# The integrands have fallen to exp(-45) where the integrals are cut off.
_DECAY, _NODES = 45.0, 64


def _integral(kind: str, order: int, t: float) -> float:
    """Returns `sqrt(x)` times the scaled function, by the midpoint rule, which converges
    geometrically on these integrands."""
    x = 2 * _FIT_FROM * (_I_FAR if kind == "i" else _K_FAR) / (t + 1)
    reach, nodes = math.sqrt(_DECAY / 2 / x), (np.arange(_NODES) + 0.5) / _NODES
    if kind == "i":
        end = 2 * math.asin(min(reach, 1))
        values = np.exp(-2 * x * np.sin(end * nodes / 2) ** 2) * np.cos(order * end * nodes) / np.pi
    else:
        end = 2 * math.asinh(reach)
        values = np.exp(-2 * x * np.sinh(end * nodes / 2) ** 2) * np.cosh(order * end * nodes)
    return math.sqrt(x) * end * math.fsum(values) / _NODES


def _i_term(order: int, k: int) -> float:
    return 1 / (math.factorial(k) * math.factorial(k + order))


def _k_term(order: int, k: int) -> float:
    harmonic = sum(1 / j for count in (k, k + order) for j in range(1, count + 1))
    return (harmonic / 2 - np.euler_gamma) * _i_term(order, k)


def _fits(kind: str) -> list[Series]:
    return [fitted(functools.partial(_integral, kind, order), 26, 11) for order in (0, 1)]


_I_NEAR = [truncated(functools.partial(_i_term, order), 23, 16) for order in (0, 1)]
_K_NEAR = [truncated(functools.partial(_k_term, order), 14, 9) for order in (0, 1)]
_I_FITS, _K_FITS = _fits("i"), _fits("k")


@fused
def _first_kind(input: TensorLike, order: int, is_scaled: bool) -> Tensor:
    x = floating(input)
    is_near = x.abs() <= _I_FAR
    near, far = where(is_near, x, 0), where(is_near, _I_FAR, x.abs())
    small = _I_NEAR[order](near * near / 4)
    large = _I_FITS[order](2 * _FIT_FROM * _I_FAR / far - 1) / far.sqrt()
    if order:
        small, large = small * near / 2, where(x < 0, -large, large)
    if is_scaled:
        return where(is_near, small * (-near.abs()).exp(), large)
    return where(is_near, small, large * far.exp())


@fused
def _second_kind(input: TensorLike, order: int, is_scaled: bool) -> Tensor:
    x = floating(input)
    is_near = x <= _K_FAR
    near, far = where(is_near, x, 1), where(is_near, _K_FAR, x)
    quarter = near * near / 4
    small = _K_NEAR[order](quarter) - (near / 2).log() * _I_NEAR[order](quarter)
    large = _K_FITS[order](2 * _FIT_FROM * _K_FAR / far - 1) / far.sqrt()
    if order:
        small = where(near.eq(0), math.inf, 1 / near - small * near / 2)
    if is_scaled:
        return where(is_near, small * near.exp(), large)
    return where(is_near, small, large * (-far).exp())


def i0(input: TensorLike) -> Tensor:
    """Returns the modified Bessel function of the first kind, of order 0."""
    return _first_kind(input, 0, False)


def i0e(input: TensorLike) -> Tensor:
    """Returns `exp(-abs(input)) * i0(input)`, without overflow."""
    return _first_kind(input, 0, True)


def i1(input: TensorLike) -> Tensor:
    """Returns the modified Bessel function of the first kind, of order 1."""
    return _first_kind(input, 1, False)


def i1e(input: TensorLike) -> Tensor:
    """Returns `exp(-abs(input)) * i1(input)`, without overflow."""
    return _first_kind(input, 1, True)


def modified_bessel_k0(input: TensorLike) -> Tensor:
    """Returns the modified Bessel function of the second kind, of order 0. It is NaN below 0."""
    return _second_kind(input, 0, False)


def modified_bessel_k1(input: TensorLike) -> Tensor:
    """Returns the modified Bessel function of the second kind, of order 1. It is NaN below 0."""
    return _second_kind(input, 1, False)


def scaled_modified_bessel_k0(x: TensorLike) -> Tensor:
    """Returns `exp(x) * modified_bessel_k0(x)`, without underflow."""
    return _second_kind(x, 0, True)


def scaled_modified_bessel_k1(x: TensorLike) -> Tensor:
    """Returns `exp(x) * modified_bessel_k1(x)`, without underflow."""
    return _second_kind(x, 1, True)
