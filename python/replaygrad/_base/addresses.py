"""Where in memory NumPy arrays lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def address(array: NDArray[Any]) -> int:
    """Returns the address of an array's first element."""
    return int(array.__array_interface__["data"][0])


def address_ranges(value: object) -> list[tuple[int, int]]:
    """Returns where the memory of each array in a value, or in a tuple of them, starts and ends."""
    if type(value) is tuple:
        return [found for item in value for found in address_ranges(item)]
    if not isinstance(value, np.ndarray) or not value.size:
        return []
    start = address(value)
    reaches = [(size - 1) * step for size, step in zip(value.shape, value.strides, strict=True)]
    below, above = sum(min(it, 0) for it in reaches), sum(max(it, 0) for it in reaches)
    return [(start + below, start + above + value.itemsize)]
