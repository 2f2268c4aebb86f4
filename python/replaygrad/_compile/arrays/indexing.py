"""NumPy's indexing, where it differs from that of a tensor."""

from typing import Any

import numpy as np

from ..._base.dtypes import bool_
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.write_through import linked
from ..._tensors.tensor import Tensor


def _is_array(item: object) -> bool:
    return isinstance(item, Tensor | np.ndarray | list | tuple | range)


def _part(item: Any) -> Any:
    # To NumPy, uint8 always means positions.
    return operand(item) if isinstance(item, np.ndarray) and item.dtype == np.uint8 else item


def _width(item: Any) -> int:
    """Returns how many dimensions an item stands for."""
    if isinstance(item, bool | np.bool_) or item is None or item is ...:
        return 0
    return operand(item).ndim if _is_array(item) and operand(item).dtype is bool_ else 1


def _translated(tensor: Tensor, index: Any) -> tuple[tuple[Any, ...], list[int]]:
    """Returns the index for the tensor, once it is flipped along the dimensions also returned."""
    items = [_part(item) for item in (index if isinstance(index, tuple) else (index,))]
    widths = [_width(item) for item in items]
    has_array = any(_is_array(item) and operand(item).ndim for item in items)
    flipped, dim = [], 0
    for place, item in enumerate(items):
        if isinstance(item, slice) and item.step is not None and item.step < 0:
            extent = tensor.size(dim)
            start, stop, step = item.indices(extent)
            items[place] = slice(extent - 1 - start, extent - 1 - stop, -step)
            flipped.append(dim)
        elif has_array and widths[place] and not isinstance(item, slice):
            # An integer beside an index array is one too, which decides where their axes go.
            number = operand(item)
            items[place] = item if number.ndim else number.reshape(1)
        dim += tensor.ndim - sum(widths) if item is ... else widths[place]
    return tuple(items), flipped


def _mirrored(tensor: Tensor, dims: list[int]) -> Tensor:
    """No view runs backwards, so this is a copy that passes its writes on."""

    def write_back(copy: Tensor) -> None:
        tensor.copy_(ops.flip(copy, dims))

    return linked(tensor, lambda: ops.flip(tensor, dims).clone(), write_back) if dims else tensor


def get_item(tensor: Tensor, index: Any) -> Tensor:
    """Returns `array[index]`."""
    items, flipped = _translated(tensor, index)
    return _mirrored(tensor, flipped)[items]


def set_item(tensor: Tensor, index: Any, value: Any) -> None:
    """Does `array[index] = value`."""
    items, flipped = _translated(tensor, index)
    _mirrored(tensor, flipped)[items] = value
