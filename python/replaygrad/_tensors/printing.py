"""Tensors as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.dtypes import get_default_dtype

if TYPE_CHECKING:
    from .tensor import Tensor


def _shown(tensor: Tensor) -> tuple[NDArray[Any], int]:
    """Returns an array that NumPy prints as it would the whole, and the threshold for that."""
    options = np.get_printoptions()
    if tensor.numel() <= options["threshold"]:
        return tensor._numpy(), options["threshold"]
    edge, ends = options["edgeitems"], tensor.detach()
    for dim, size in enumerate(tensor._shape):
        if size > 2 * edge + 1:
            # One more than both ends, so that NumPy still puts its dots between them.
            ends = _core.cat(
                [ends.narrow(dim, 0, edge + 1), ends.narrow(dim, size - edge, edge)], dim
            )
    return ends._numpy(), 0


def describe(self: Tensor) -> str:
    """Returns the elements, with whatever about the tensor they do not show."""
    if self._is_traced or _core.is_tracing():
        return f"tensor(<traced>, size={tuple(self.shape)}, dtype={self.dtype})"
    array, threshold = _shown(self)
    style: dict[str, Any] = {"precision": 4, "separator": ", ", "floatmode": "maxprec_equal"}
    parts = [np.array2string(array, prefix="tensor(", threshold=threshold, **style)]
    if array.size == 0 and array.ndim != 1:
        parts.append(f"size={array.shape}")
    if self.device.type != "cpu":
        parts.append(f"device='{self.device}'")
    if self.is_floating_point() and self.dtype is not get_default_dtype():
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"
