"""Random tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from .._random import Generator, stream
from .._shapes import integers
from .creation import Options, chosen_dtype, finished

if TYPE_CHECKING:
    from .._dtypes import dtype
    from .._tensor import Tensor


def _float_code(op: str, kind: dtype) -> int:
    if not kind.is_floating_point:
        raise TypeError(f"{op} draws floats, not {kind}; use float32 or float64")
    return kind._code


def rand(
    *size: int | Sequence[int], generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns numbers of shape `size`, uniform in [0, 1)."""
    code = _float_code("rand", chosen_dtype("rand", options))
    return finished(stream(generator).uniform(integers("rand", "a size", size, 0), code), options)


def randn(
    *size: int | Sequence[int], generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns standard normal numbers of shape `size`."""
    code = _float_code("randn", chosen_dtype("randn", options))
    return finished(stream(generator).normal(integers("randn", "a size", size, 0), code), options)


def uniform_(
    self: Tensor, low: float = 0, high: float = 1, /, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with numbers uniform in [low, high), and returns it."""
    if not low <= high:
        raise ValueError(f"uniform_: the lower bound {low} is above the upper bound {high}")
    return self.copy_(rand(self.shape, dtype=self.dtype, generator=generator) * (high - low) + low)


def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal numbers, and returns it."""
    if not std >= 0:
        raise ValueError(f"normal_: std must not be negative, but is {std}")
    return self.copy_(randn(self.shape, dtype=self.dtype, generator=generator) * std + mean)
