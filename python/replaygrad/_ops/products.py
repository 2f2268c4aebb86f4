"""Products of vectors and matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _core

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """Multiplies (..., m, k) by (..., k, n). Leading dimensions broadcast, and either factor may
    be a vector. A transposed factor is never copied whole."""
    return _core.matmul(input, other)
