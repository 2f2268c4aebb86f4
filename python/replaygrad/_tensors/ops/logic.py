"""Tests of each element, and the ops on bools and bits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ... import _core
from ..._core import elementwise as _apply
from ..._core import is_worth_fusing
from ..convert import operand
from .conversion import as_bool, is_on_gpu
from .fusion import fused

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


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


@fused
def logical_not(input: TensorLike) -> Tensor:
    """Returns where `input` is zero."""
    return ~as_bool(input)


@fused
def logical_and(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where neither is zero."""
    return as_bool(input) & as_bool(other)


@fused
def logical_or(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where either is not zero."""
    return as_bool(input) | as_bool(other)


@fused
def logical_xor(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns where exactly one is not zero."""
    return as_bool(input) ^ as_bool(other)


def isnan(input: TensorLike) -> Tensor:
    """Returns where `input` is NaN."""
    return _apply("ne", input, input)


def _magnitude(input: TensorLike) -> Tensor:
    tensor = operand(input).detach()
    return (tensor if tensor.is_floating_point() else tensor.float()).abs()


@fused
def isinf(input: TensorLike) -> Tensor:
    """Returns where `input` is infinite, of either sign."""
    return _magnitude(input).eq(math.inf)


@fused
def isfinite(input: TensorLike) -> Tensor:
    """Returns where `input` is neither infinite nor NaN."""
    return _magnitude(input) < math.inf


@fused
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
    if first._shape != second._shape:
        return False
    if not is_worth_fusing((first,)) or is_on_gpu(first):
        return bool(first.eq(second).all())
    # Pieces that grow, so that an early difference is found early.
    extent = max(first._shape)
    along, start = first._shape.index(extent), 0
    spans = [(0, size, 1) for size in first._shape]
    while start < extent:
        spans[along] = (start, min(16 * start + 1, extent - start), 1)
        if _core.reduce(
            "amax", _apply("ne", first._slice(spans), second._slice(spans)), range(len(spans)), True
        ):
            return False
        start += spans[along][1]
    return True
