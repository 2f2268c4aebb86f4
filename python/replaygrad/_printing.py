"""Tensors as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import _core
from ._dtypes import get_default_dtype

if TYPE_CHECKING:
    from ._tensor import Tensor


def describe(self: Tensor) -> str:
    """Returns the elements, with whatever about the tensor they do not show."""
    if self._is_traced or _core.is_tracing():
        return f"tensor(<traced>, size={tuple(self.shape)}, dtype={self.dtype})"
    array = self._numpy()
    parts = [
        np.array2string(
            array, precision=4, separator=", ", prefix="tensor(", floatmode="maxprec_equal"
        )
    ]
    if array.size == 0 and array.ndim != 1:
        parts.append(f"size={array.shape}")
    if self.device.type != "cpu":
        parts.append(f"device='{self.device}'")
    if self.is_floating_point() and self.dtype is not get_default_dtype():
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"
