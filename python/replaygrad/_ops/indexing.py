"""Reading and writing `tensor[index]`, for integers, slices, `None`, `...` and a mask."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._convert import operand
from .._dtypes import bool_, int64
from .conversion import converted
from .elementwise import where

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def _span(item: slice, extent: int) -> tuple[int, int, int]:
    positions = range(*item.indices(extent))
    if positions.step < 0:
        raise ValueError("a slice of a tensor must have a positive step")
    return positions.start, len(positions), positions.step if len(positions) > 1 else 1


def _position(item: Any) -> int:
    if isinstance(item, _core.TensorBase):
        is_integer = item._dtype == int64._code and not item._shape
    elif isinstance(item, np.ndarray | np.generic):
        is_integer = item.dtype.kind in "iu" and not item.shape
    else:
        is_integer = isinstance(item, int) and not isinstance(item, bool)
    if not is_integer:
        raise TypeError(f"cannot index with {type(item).__name__}; use integers or slices")
    return int(item)


def _is_array(index: Any) -> bool:
    if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
        return True
    return hasattr(index, "dtype") and operand(index).dtype is bool_


def _without_leading_ones(value: Any, rank: int) -> Any:
    shape = getattr(value, "shape", ())
    extra = len(shape) - rank
    if extra > 0 and all(size == 1 for size in shape[:extra]):
        return operand(value)._reshape(shape[extra:])
    return value


def get_item(self: Tensor, index: Any) -> Tensor:
    """Returns the view that integers, slices, `None` and `...` select."""
    items = list(index) if isinstance(index, tuple) else [index]
    shape = self._shape
    used = sum(item is not None and item is not ... for item in items)
    dots = [place for place, item in enumerate(items) if item is ...]
    if used > len(shape) or len(dots) > 1:
        raise IndexError(f"too many indices for a tensor of shape {shape}")
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * (len(shape) - used)

    spans: list[tuple[int, int, int]] = []
    sizes = []
    for item in items:
        if item is None:
            sizes.append(1)
            continue
        extent = shape[len(spans)]
        if isinstance(item, slice):
            spans.append(_span(item, extent))
            sizes.append(spans[-1][1])
        elif -extent <= (at := _position(item)) < extent:
            spans.append((at % extent, 1, 1))
        else:
            raise IndexError(
                f"index {at} is out of range for dimension {len(spans)}, which has size {extent}"
            )
    return self._slice(spans)._view(sizes)


def set_item(self: Tensor, index: Any, value: TensorLike) -> None:
    """Writes `value` where `index` selects. A bool mask takes a single number."""
    if not _is_array(index):
        region = get_item(self, index)
        region._write(_without_leading_ones(value, region.ndim))
        return
    mask, fill = operand(index), converted(value, self.dtype)
    if mask.dtype is not bool_ or mask._shape != self._shape[: mask.ndim] or fill.ndim:
        raise IndexError(
            f"an array index must be a bool mask of the leading dimensions of {self._shape}, "
            "and the value a single number"
        )
    mask = mask.reshape(mask._shape + (1,) * (self.ndim - mask.ndim))
    self._update(lambda old: where(mask, fill, old))
