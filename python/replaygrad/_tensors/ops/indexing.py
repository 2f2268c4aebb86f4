"""Reading and writing `tensor[index]`.

Integers, slices, `None` and `...` select a view first. Index arrays and masks then select from it.
"""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import _core
from ..._base.devices import CPU, UNPLACED
from ..._base.dtypes import bool_, int64
from ..._base.shapes import broadcast
from ..byte_masks import check_positions, is_byte_mask, is_marked, marked
from ..convert import operand
from ..stand_ins import StandIn
from .conversion import colocated, converted, is_on_gpu, to
from .elementwise import where
from .fusion import fused, update
from .gathering import expanded_index, true_positions

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

# PyTorch reads no longer list as a tuple.
_MOST_PARTS = 31


class _Array:
    """An index array or a mask: as a tensor, and as the user gave it."""

    __slots__ = ("given", "tensor")

    def __init__(self, tensor: Tensor, given: Any) -> None:
        self.tensor, self.given = tensor, given

    @property
    def is_mask(self) -> bool:
        return self.tensor.dtype is bool_

    @property
    def is_number(self) -> bool:
        return not self.is_mask and not self.tensor.ndim

    def freed(self) -> _Array:
        """Lets an index on the CPU select from a tensor on the GPU, as PyTorch does."""
        if self.tensor.device is not CPU:
            return self
        return _Array(_core.convert(self.tensor, self.tensor._dtype, UNPLACED._code), self.given)


def _item(item: Any) -> Any:
    """Returns one part of an index as an int, a slice, `None`, `...` or an `_Array`."""
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    if isinstance(item, np.integer) or (isinstance(item, int) and not isinstance(item, bool)):
        return int(item)
    if not (isinstance(item, bool | list | tuple | range) or hasattr(item, "__array__")):
        raise TypeError(f"cannot index with {type(item).__name__}; use integers, slices or masks")
    if getattr(item, "dtype", None) == np.uint8:
        raise IndexError(
            "a uint8 index could mean a mask or positions; convert it to bool or to int64"
        )
    tensor = marked(operand(item)) if is_byte_mask(item) else operand(item)
    if tensor.is_floating_point():
        if tensor.numel() or hasattr(item, "dtype"):
            raise IndexError(
                f"an index must hold integers or bools, not {tensor.dtype}; use long()"
            )
        tensor = tensor.long()
    array = _Array(tensor, item)
    is_unknown = isinstance(item, _core.TensorBase) and (_core.is_tracing() or item._is_mapped)
    return int(item) if array.is_number and not is_unknown else array


def _width(item: Any) -> int:
    """Returns how many dimensions of the tensor an item stands for."""
    if type(item) is _Array and item.is_mask:
        return item.tensor.ndim
    return item is not None and item is not ...


def _span(item: slice, extent: int) -> tuple[int, int, int]:
    positions = range(*item.indices(extent))
    if positions.step < 0:
        raise ValueError("a slice of a tensor must have a positive step; use flip to reverse")
    return positions.start, len(positions), positions.step if len(positions) > 1 else 1


def _is_positions(item: Any) -> bool:
    is_tensor = isinstance(item, _core.TensorBase) and not _core.is_tracing()
    return is_tensor and item._dtype == int64._code and bool(item._shape) and not is_marked(item)


def is_tuple_in_pytorch(index: object) -> bool:
    """Whether it is a list that PyTorch reads as one item for each dimension: a short one that
    holds anything but numbers."""
    if type(index) is not list or len(index) > _MOST_PARTS:
        return False
    numbers = int | float | np.generic
    return not all(
        x._is_scalar if isinstance(x, StandIn) else isinstance(x, numbers) for x in index
    )


def _parts(index: list[Any]) -> tuple[Any, ...]:
    """Returns the items of an index that was given as a list."""
    if not is_tuple_in_pytorch(index):
        return (index,)
    if any(type(item) is slice or item is None or item is ... for item in index):
        return tuple(index)
    warnings.warn(
        "this list of tensors or lists is one index into the first dimension, as in NumPy, but "
        "PyTorch reads it as an index for each dimension; write x[tuple(index)] for that, or make "
        "one tensor of the list",
        stacklevel=4,
    )
    return (index,)


def _basic(tensor: Tensor, index: Any) -> tuple[Tensor, dict[int, _Array]]:
    """Returns the view that the plain items select, and the arrays by their dimension in it."""
    if type(index) is list:
        index = _parts(index)
    given, shape = index if isinstance(index, tuple) else (index,), tensor._shape
    if 0 < len(given) <= len(shape) and all(map(_is_positions, given)) and not is_on_gpu(tensor):
        return tensor, {dim: _Array(item, item) for dim, item in enumerate(given)}
    items = [_item(item) for item in given]
    used = sum(map(_width, items))
    dots = [place for place, item in enumerate(items) if item is ...]
    if used > len(shape) or len(dots) > 1:
        raise IndexError(f"too many indices for a tensor of shape {shape}")
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * (len(shape) - used)

    spans: list[tuple[int, int, int]] = []
    sizes: list[int] = []
    arrays = {}
    for item in items:
        dim = len(spans)
        if item is None:
            sizes.append(1)
        elif type(item) is slice:
            spans.append(_span(item, shape[dim]))
            sizes.append(spans[-1][1])
        elif type(item) is _Array:
            covered = shape[dim : dim + _width(item)]
            if is_marked(item.tensor):
                check_positions(item.tensor, shape[dim:])
            if item.is_mask and item.tensor._shape != covered:
                raise IndexError(
                    f"a mask of shape {item.tensor._shape} does not match shape {shape} from "
                    f"dimension {dim}"
                )
            arrays[len(sizes)] = item.freed() if is_on_gpu(tensor) else item
            spans += [(0, size, 1) for size in covered]
            sizes += covered or [1]
        elif -shape[dim] <= item < shape[dim]:
            spans.append((item % shape[dim], 1, 1))
        else:
            raise IndexError(
                f"index {item} is out of range for dimension {dim}, which has size {shape[dim]}"
            )
    # Backward would take a write through a slice, even one of everything, for a write into a part.
    if arrays and all(span[1] == size for span, size in zip(spans, shape, strict=True)):
        return tensor._view(sizes), arrays
    return tensor._slice(spans)._view(sizes), arrays


@fused
def _merged(outer: Tensor, extent: int, inner: Tensor) -> Tensor:
    return outer * extent + inner


class _Places:
    """What index arrays select from a view: slices along one dimension, into which all the
    dimensions that they index are merged."""

    def __init__(self, shape: tuple[int, ...], arrays: dict[int, _Array]) -> None:
        if len(arrays) == 1 and (first := arrays.get(0)) and not first.is_mask:
            self._by_rows(shape, first.tensor)
            return
        # Each index, and the dimensions that it counts through: a mask's count as one.
        indices: dict[int, Tensor] = {}
        ends: dict[int, int] = {}
        for dim, array in arrays.items():
            if array.is_mask:
                indices[dim] = true_positions("indexing with a mask", array.given)
                ends[dim] = dim + max(array.tensor.ndim, 1)
            else:
                indices[dim] = _core.checked_index("indexing", array.tensor, shape[dim], True)
                ends[dim] = dim + 1
        shapes = [index._shape for index in indices.values()]
        block = shapes[0] if len(set(shapes)) == 1 else broadcast("indexing", shapes, IndexError)
        indexed = [dim for first, end in ends.items() for dim in range(first, end)]
        others = [dim for dim in range(len(shape)) if dim not in indexed]
        # The block takes the place of neighbouring arrays, and else comes first. A 0-d index
        # counts as an integer does, and so has no say.
        deciding = [dim for dim, index in indices.items() if index.ndim] or [min(indices)]
        is_parted = any(deciding[0] < dim < deciding[-1] for dim in others)
        self.along = 0 if is_parted else sum(dim < deciding[0] for dim in others)
        self.order: list[int] | None = [*others[: self.along], *indexed, *others[self.along :]]
        before = [shape[dim] for dim in others[: self.along]]
        after = [shape[dim] for dim in others[self.along :]]
        self.count = len(indexed)
        self.slices = [*before, math.prod(block), *after]
        self.shape = [*before, *block, *after]
        (_, self.index), *rest = indices.items()
        for dim, index in rest:
            self.index = _merged(self.index, math.prod(shape[dim : ends[dim]]), index)

    def _by_rows(self, shape: tuple[int, ...], index: Tensor) -> None:
        """The usual case, which is worth the microseconds that the general one would add."""
        self.index = _core.checked_index("indexing", index, shape[0], True)
        self.along, self.count, self.order = 0, 1, None
        self.slices, self.shape = [math.prod(index._shape), *shape[1:]], [*index._shape, *shape[1:]]

    def _ordered(self, view: Tensor) -> Tensor:
        return view if self.order is None else view._permute(self.order)

    def _expanded_index(self) -> Tensor:
        return expanded_index(self.slices, self.along, self.index)

    def read(self, view: Tensor) -> Tensor:
        data = self._ordered(colocated(view, self.index))
        found = data._gather(self.along, self.count, self._expanded_index())
        return found._reshape(self.shape)._as_result()

    def write(self, view: Tensor, value: Tensor, add: bool = False) -> None:
        source = value
        if list(value._shape) != self.shape or self.shape != self.slices:
            _check_fit(value, self.shape)
            source = value._expand(self.shape)._reshape(self.slices)
        self._ordered(view)._scatter(self.along, self.count, self._expanded_index(), source, add)


def _check_fit(value: Tensor, shape: list[int]) -> None:
    pairs = zip(reversed(value._shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"cannot write a value of shape {value._shape} into a selection of shape "
            f"{tuple(shape)}; reshape the value"
        )


def _without_leading_ones(value: Tensor) -> Tensor:
    shape = value._shape
    while shape[:1] == (1,):
        shape = shape[1:]
    return value if shape == value._shape else value._reshape(shape)


def _filled(old: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return where(mask, value, old)


def _fill_by_mask(view: Tensor, dim: int, mask: Tensor, value: Tensor) -> bool:
    """Writes a value that is the same for each true element, which needs no count of them.
    Returns False for any other value."""
    width = max(mask.ndim, 1)
    after = view._shape[dim + width :]
    split = value.ndim - len(after)
    if split > 0 and value._shape[split - 1] != 1:
        return False
    _check_fit(value, [*view._shape[:dim], 1, *after])
    if split > 0:
        value = value._reshape([*value._shape[: split - 1], *[1] * width, *value._shape[split:]])
    mask = mask._reshape(mask._shape + (1,) * len(after))
    update(view, _filled, mask, value)
    return True


def get_item(self: Tensor, index: Any) -> Tensor:
    """Returns what `index` selects: a view, unless it holds an index array or a mask."""
    view, arrays = _basic(self, index)
    if not arrays:
        return view
    places = _Places(view._shape, arrays)
    if all(array.is_number for array in arrays.values()):
        from .write_through import linked  # Only a trace or a vmap has such indices.

        return linked(view, lambda: places.read(view), lambda new: places.write(view, new))
    return places.read(view)


def set_item(self: Tensor, index: Any, value: TensorLike) -> None:
    """Writes `value`, broadcast and converted, where `index` selects."""
    view, arrays = _basic(self, index)
    if not arrays and is_on_gpu(value):
        # As in `copy_`, it may change device, and does so before it can become float64.
        value = to(value, self)
    source = _without_leading_ones(converted(value, self.dtype))
    if not arrays:
        view._write(source)
        return
    (dim, array), *others = arrays.items()
    source = colocated(source, view)
    if others or not array.is_mask or not _fill_by_mask(view, dim, array.tensor, source):
        _Places(view._shape, arrays).write(view, source)


def add_item(self: Tensor, index: Any, value: TensorLike) -> None:
    """Adds `value`, broadcast and converted, where `index` selects. Repeated places add up."""
    view, arrays = _basic(self, index)
    source = colocated(_without_leading_ones(converted(value, self.dtype)), view)
    if arrays:
        _Places(view._shape, arrays).write(view, source, True)
    else:
        view.add_(source)
