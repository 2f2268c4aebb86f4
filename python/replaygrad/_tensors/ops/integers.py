"""Shifts, divisors and multiples of integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import int64
from .conversion import is_on_gpu, promoted
from .elementwise import pow, where
from .fusion import fused

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# Neighbouring Fibonacci numbers take Euclid's algorithm longest. These many steps serve all that
# fit in the CPU's 64 bits, and in the GPU's 32.
_EUCLID_STEPS, _EUCLID_STEPS_ON_GPU = 92, 46
# A shift by a smaller number is one product or quotient, by a power of two that the GPU holds too.
_PLAIN_SHIFTS = 31


def _integers(op: str, input: TensorLike, other: TensorLike) -> tuple[Tensor, Tensor]:
    first, second = promoted(input, other)
    if first.dtype is not int64:
        raise TypeError(f"{op} takes integers, not {first.dtype}; use long() first")
    return first, second


@fused
def bitwise_left_shift(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input << other`, for integers. A shift that is negative or over 63 gives 0."""
    if type(other) is int and 0 <= other < _PLAIN_SHIFTS:
        return _integers("bitwise_left_shift", input, other)[0] * (1 << other)
    x, shift = _integers("bitwise_left_shift", input, other)
    is_within = (shift >= 0) & (shift < 64)
    return where(is_within, x * pow(2, where(is_within, shift, 0)), 0)


@fused
def bitwise_right_shift(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input >> other`, for integers. A shift that is negative or over 62 leaves only the
    sign: 0 or -1."""
    if type(other) is int and 0 <= other < _PLAIN_SHIFTS:
        return _integers("bitwise_right_shift", input, other)[0] // (1 << other)
    x, shift = _integers("bitwise_right_shift", input, other)
    is_within = (shift >= 0) & (shift < 63)
    return where(is_within, x // pow(2, where(is_within, shift, 0)), where(x < 0, -1, 0))


def gcd(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the greatest common divisor of each pair of integers, and 0 for two zeros."""
    divisor, rest = _integers("gcd", input, other)
    for _ in range(_EUCLID_STEPS_ON_GPU if is_on_gpu(rest) else _EUCLID_STEPS):
        is_done = rest.eq(0)
        if not (_core.is_tracing() or is_done._is_mapped) and is_done.all():
            break
        divisor, rest = where(is_done, divisor, rest), divisor % where(is_done, 1, rest)
    return divisor.abs()


def lcm(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the least common multiple of each pair of integers, and 0 if either is 0."""
    first, second = _integers("lcm", input, other)
    return (first // gcd(first, second).clamp(min=1) * second).abs()
