"""The classical orthogonal polynomials, each by its recurrence of three terms.

The degree `n` broadcasts with `x`, and a negative one gives 0. It decides how many ops run, so
in a compiled function it must be the same on every call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .conversion import floating, promoted
from .elementwise import where
from .gathering import known_elements

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# From k, x and the polynomials of degrees k and k - 1, that of degree k + 1.
_Recurrence: TypeAlias = "Callable[[int, Tensor, Tensor, Tensor], Tensor]"
# Each degree adds a few ops to the graph or the tape.
_HIGHEST_DEGREE = 10_000


def _polynomial(
    x: TensorLike, n: TensorLike, slope: int, offset: int, step: _Recurrence, shifts: bool = False
) -> Tensor:
    """The polynomial of degree 1 is `slope * x + offset`. A shifted one is taken of `2 * x - 1`."""
    op, known = "an orthogonal polynomial", np.asarray(n) if isinstance(n, int | float) else None
    known = known_elements(op, n, "pass the degree as an int") if known is None else known
    if not (known <= _HIGHEST_DEGREE).all():
        raise ValueError(f"the degree of {op} must be at most {_HIGHEST_DEGREE}")
    wanted = {int(degree) for degree in np.unique(known[known > -1])}
    points, degrees = map(floating, promoted(x, n))
    points = 2 * points - 1 if shifts else points
    # A `where` keeps the constants on the tape, with the gradient 0.
    result, current = where(False, points, 0), where(False, points, 1)
    following = slope * points + offset
    for k in range(max(wanted, default=-1) + 1):
        if k in wanted:
            result = where(degrees.trunc().eq(k), current, result)
        current, following = following, step(k + 1, points, following, current)
    return result


def _chebyshev(k: int, x: Tensor, current: Tensor, previous: Tensor) -> Tensor:
    return 2 * x * current - previous


def chebyshev_polynomial_t(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Chebyshev polynomial of the first kind, of degree `n`."""
    return _polynomial(x, n, 1, 0, _chebyshev)


def chebyshev_polynomial_u(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Chebyshev polynomial of the second kind, of degree `n`."""
    return _polynomial(x, n, 2, 0, _chebyshev)


def chebyshev_polynomial_v(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Chebyshev polynomial of the third kind, of degree `n`."""
    return _polynomial(x, n, 2, -1, _chebyshev)


def chebyshev_polynomial_w(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Chebyshev polynomial of the fourth kind, of degree `n`."""
    return _polynomial(x, n, 2, 1, _chebyshev)


def shifted_chebyshev_polynomial_t(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns `chebyshev_polynomial_t(2 * x - 1, n)`, whose interval is [0, 1]."""
    return _polynomial(x, n, 1, 0, _chebyshev, shifts=True)


def shifted_chebyshev_polynomial_u(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns `chebyshev_polynomial_u(2 * x - 1, n)`, whose interval is [0, 1]."""
    return _polynomial(x, n, 2, 0, _chebyshev, shifts=True)


def shifted_chebyshev_polynomial_v(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns `chebyshev_polynomial_v(2 * x - 1, n)`, whose interval is [0, 1]."""
    return _polynomial(x, n, 2, -1, _chebyshev, shifts=True)


def shifted_chebyshev_polynomial_w(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns `chebyshev_polynomial_w(2 * x - 1, n)`, whose interval is [0, 1]."""
    return _polynomial(x, n, 2, 1, _chebyshev, shifts=True)


def hermite_polynomial_h(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the physicists' Hermite polynomial of degree `n`."""
    return _polynomial(x, n, 2, 0, lambda k, x, now, last: 2 * (x * now - k * last))


def hermite_polynomial_he(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the probabilists' Hermite polynomial of degree `n`."""
    return _polynomial(x, n, 1, 0, lambda k, x, now, last: x * now - k * last)


def laguerre_polynomial_l(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Laguerre polynomial of degree `n`."""
    return _polynomial(
        x, n, -1, 1, lambda k, x, now, last: ((2 * k + 1 - x) * now - k * last) / (k + 1)
    )


def legendre_polynomial_p(x: TensorLike, n: TensorLike) -> Tensor:
    """Returns the Legendre polynomial of degree `n`."""
    return _polynomial(
        x, n, 1, 0, lambda k, x, now, last: ((2 * k + 1) * x * now - k * last) / (k + 1)
    )
