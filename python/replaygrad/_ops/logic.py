"""Tests of each element, and the ops on bools and bits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._convert import operand
from .._core import elementwise as _apply
from .conversion import as_bool

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def bitwise_not(input: TensorLike) -> Tensor:
    """Returns `~input`, for bools and integers."""
    return _apply("bitwise_not", input)


def bitwise_and(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input & other`, for bools and integers."""
    return _apply("bitwise_and", input, other)


def bitwise_or(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input | other`, for bools and integers."""
    return _apply("bitwise_or", input, other)


def bitwise_xor(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input ^ other`, for bools and integers."""
    return _apply("bitwise_xor", input, other)


def logical_not(input: TensorLike) -> Tensor:
    """Returns where `input` is zero."""
    return ~as_bool(input)


def logical_and(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where neither is zero."""
    return as_bool(input) & as_bool(other)


def logical_or(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where either is not zero."""
    return as_bool(input) | as_bool(other)


def logical_xor(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where exactly one is not zero."""
    return as_bool(input) ^ as_bool(other)


def isnan(input: TensorLike) -> Tensor:
    """Returns where `input` is NaN."""
    return _apply("ne", input, input)


def _magnitude(input: TensorLike) -> Tensor:
    tensor = operand(input).detach()
    return (tensor if tensor.is_floating_point() else tensor.float()).abs()


def isinf(input: TensorLike) -> Tensor:
    """Returns where `input` is infinite, of either sign."""
    return _magnitude(input).eq(math.inf)


def isfinite(input: TensorLike) -> Tensor:
    """Returns where `input` is neither infinite nor NaN."""
    return _magnitude(input) < math.inf


def isclose(
    input: TensorLike,
    other: TensorLike,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    """Returns where `abs(input - other) <= atol + rtol * abs(other)`."""
    first, second = operand(input).detach(), operand(other).detach()
    gap = _magnitude(first * 1 - second * 1)
    close = first.eq(second) | (isfinite(gap) & (gap <= _magnitude(second) * rtol + atol))
    return close | (isnan(first) & isnan(second)) if equal_nan else close


def allclose(
    input: TensorLike,
    other: TensorLike,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Returns whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: TensorLike, other: TensorLike) -> bool:
    """Returns whether both have the same shape and the same elements."""
    first, second = operand(input), operand(other)
    return first._shape == second._shape and bool(first.eq(second).all())
