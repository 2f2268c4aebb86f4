"""Polynomials that stand in for special functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import chebyshev

from ..._base.dtypes import float32

if TYPE_CHECKING:
    from ..tensor import Tensor


class Series:
    """A polynomial, by its coefficients from the constant up. Float32 may have a shorter one."""

    def __init__(self, double: Iterable[float], single: Iterable[float] | None = None) -> None:
        self._double = [float(coefficient) for coefficient in double]
        self._single = self._double if single is None else [float(c) for c in single]

    def __call__(self, x: Tensor) -> Tensor:
        constant, *middle, highest = self._single if x.dtype is float32 else self._double
        total = x * highest
        for coefficient in reversed(middle):
            total = (total + coefficient) * x
        return total + constant


def truncated(coefficient: Callable[[int], float], terms: int, single_terms: int) -> Series:
    """Returns the first terms of a power series."""
    return Series(map(coefficient, range(terms)), map(coefficient, range(single_terms)))


def fitted(function: Callable[[float], float], terms: int, single_terms: int) -> Series:
    """Returns the first terms of the Chebyshev series of a smooth function on (-1, 1)."""
    count = 2 * terms
    odd = 2 * np.arange(count) + 1
    # Whole turns are taken out as integers, or the rounding of the angles would show in the fit.
    cosines = np.cos(np.outer(range(terms), odd) % (4 * count) * (math.pi / (2 * count)))
    values = np.array([function(node) for node in cosines[1]])
    mean = math.fsum(values) / count
    series = [mean, *(2 * math.fsum(row * (values - mean)) / count for row in cosines[1:])]
    return Series(*(chebyshev.cheb2poly(series[:length]) for length in (terms, single_terms)))
