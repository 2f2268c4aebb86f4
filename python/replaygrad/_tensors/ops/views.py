"""Other ways to see a tensor's elements. A write through a view is seen in its base."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base import dtypes
from ..._base.shapes import (
    MOST_PIECES,
    Dims,
    axes,
    axis,
    broadcast,
    completed,
    existing_axis,
    integer,
    integers,
)
from ..byte_masks import is_marked
from ..convert import operand

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _with_dtype(tensor: Tensor, dtype: object) -> Tensor:
    if dtype is not tensor.dtype:
        raise TypeError(
            f"view: no tensor can read the memory of {tensor.dtype} as {dtype}; use to() to "
            "convert the numbers, or numpy().view() for a copy of their bits"
        )
    return tensor.detach()


def view(
    self: Tensor,
    *shape: int | Sequence[int] | dtypes.dtype,
    size: Sequence[int] | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Returns a view of another shape, in which one size may be -1. It never copies. In place of
    a shape it takes only the tensor's own dtype, and that view has no gradient."""
    if dtype is not None or (len(shape) == 1 and type(shape[0]) is dtypes.dtype):
        return _with_dtype(self, shape[0] if shape else dtype)
    new = completed("view", shape if size is None else [size], self._shape)
    return self._view(new)


def reshape(
    input: TensorLike, *sizes: int | Sequence[int], shape: Sequence[int] | None = None
) -> Tensor:
    """Returns the elements in another shape, in which one size may be -1: a view, or a copy."""
    tensor = operand(input)
    new = completed("reshape", sizes if shape is None else [shape], tensor._shape)
    return tensor._reshape(new)


def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim` into one."""
    tensor = operand(input)
    shape = tensor._shape
    first, last = axis("flatten", start_dim, len(shape)), axis("flatten", end_dim, len(shape))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if shape and first == last:
        return tensor
    new = [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]]
    return tensor._reshape(new)


def permute(
    input: TensorLike, *axes: int | Sequence[int], dims: Sequence[int] | None = None
) -> Tensor:
    """Returns a view whose dimension i is dimension `dims[i]` of the input."""
    tensor = operand(input)
    order = integers("permute", "a dimension", axes if dims is None else [dims])
    return tensor._permute([axis("permute", dim, tensor.ndim) for dim in order])


def transpose(input: TensorLike, dim0: int, dim1: int) -> Tensor:
    """Returns a view with two dimensions swapped."""
    tensor = operand(input)
    first, second = axis("transpose", dim0, tensor.ndim), axis("transpose", dim1, tensor.ndim)
    swap = {first: second, second: first}
    return tensor._permute([swap.get(dim, dim) for dim in range(tensor.ndim)])


def t(input: TensorLike) -> Tensor:
    """Returns the transpose of a matrix, as a view."""
    tensor = operand(input)
    if tensor.ndim > 2:
        raise ValueError(f"t takes a matrix, not shape {tensor._shape}; use transpose or permute")
    return tensor.T


def squeeze(input: TensorLike, dim: Dims = None, *dims: int) -> Tensor:
    """Drops the dimensions of size 1: those that are named, or all of them."""
    tensor = operand(input)
    dim = integers("squeeze", "a dimension", [dim, *dims]) if dims else dim
    named = [] if isinstance(dim, Sequence) and not dim else axes("squeeze", dim, tensor.ndim)
    shape = [n for i, n in enumerate(tensor._shape) if n != 1 or i not in named]
    return tensor._view(shape)


def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    """Inserts a dimension of size 1 at `dim`."""
    tensor = operand(input)
    shape = list(tensor._shape)
    shape.insert(axis("unsqueeze", dim, len(shape) + 1), 1)
    return tensor._view(shape)


def expand(self: Tensor, *sizes: int | Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """Returns a view broadcast to `sizes`, where -1 keeps a size."""
    shape = integers("expand", "a size", sizes if size is None else [size], -1)
    added = len(shape) - self.ndim
    if added < 0 or -1 in shape[:added]:
        raise ValueError(
            f"expand: shape {self._shape} does not broadcast to {tuple(shape)}; give a size for "
            "each dimension, and no -1 for a new one"
        )
    shape = [self._shape[i - added] if n == -1 else n for i, n in enumerate(shape)]
    return self._expand(shape)


def broadcast_to(input: TensorLike, size: Sequence[int]) -> Tensor:
    """Returns a view broadcast to `size`."""
    return expand(operand(input), size)


def broadcast_tensors(*tensors: TensorLike) -> tuple[Tensor, ...]:
    """Returns views of all the tensors, in the shape that they broadcast to."""
    parts = [operand(tensor) for tensor in tensors]
    shape = broadcast("broadcast_tensors", [part._shape for part in parts])
    return tuple(
        part if list(part._shape) == list(shape) else part._expand(shape) for part in parts
    )


def expand_as(self: Tensor, other: TensorLike) -> Tensor:
    """Returns a view broadcast to the shape of `other`."""
    return expand(self, operand(other)._shape)


def view_as(self: Tensor, other: TensorLike) -> Tensor:
    """Returns a view in the shape of `other`."""
    return view(self, operand(other)._shape)


def reshape_as(self: Tensor, other: TensorLike) -> Tensor:
    """Returns the elements in the shape of `other`: a view, or a copy."""
    return reshape(self, operand(other)._shape)


def numel(input: TensorLike) -> int:
    """Returns the number of elements."""
    return operand(input).numel()


def ravel(input: TensorLike) -> Tensor:
    """Returns the elements in one dimension."""
    return reshape(input, -1)


def unflatten(input: TensorLike, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits dimension `dim` into `sizes`, of which one may be -1."""
    tensor = operand(input)
    shape, along = tensor._shape, existing_axis("unflatten", dim, tensor._shape)
    parts = completed("unflatten", [sizes], [shape[along]])
    if math.prod(parts) != shape[along]:
        raise ValueError(f"unflatten: sizes {tuple(parts)} do not multiply to {shape[along]}")
    return tensor._reshape([*shape[:along], *parts, *shape[along + 1 :]])


def movedim(
    input: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> Tensor:
    """Returns a view with the dimensions `source` at `destination`, and the others in order."""
    tensor = operand(input)
    old, new = (
        [axis("movedim", dim, tensor.ndim) for dim in integers("movedim", "a dimension", [dims])]
        for dims in (source, destination)
    )
    if not len(set(old)) == len(old) == len(new) == len(set(new)):
        raise ValueError(f"movedim: {source} and {destination} must pair up distinct dimensions")
    moved, others = dict(zip(new, old, strict=True)), iter(sorted({*range(tensor.ndim)} - {*old}))
    return tensor._permute([moved[i] if i in moved else next(others) for i in range(tensor.ndim)])


def narrow(input: TensorLike, dim: int, start: int, length: int) -> Tensor:
    """Returns a view of `length` elements from `start` along `dim`."""
    tensor = operand(input)
    along = existing_axis("narrow", dim, tensor._shape)
    extent, first = tensor._shape[along], integer("narrow", "start", start)
    first, count = first + extent if first < 0 else first, integer("narrow", "length", length, 0)
    if first < 0 or first + count > extent:
        raise IndexError(f"narrow: {length} elements from {start} do not fit in size {extent}")
    spans = [(0, size, 1) for size in tensor._shape]
    spans[along] = (first, count, 1)
    return tensor._slice(spans)


def select(input: TensorLike, dim: int, index: int) -> Tensor:
    """Returns the view at `index` along `dim`, without that dimension."""
    tensor = operand(input)
    return tensor[(slice(None),) * existing_axis("select", dim, tensor._shape) + (index,)]


def _pieces(op: str, count: int) -> int:
    return integer(op, "the number of pieces", count, 0, MOST_PIECES)


def unbind(input: TensorLike, dim: int = 0) -> tuple[Tensor, ...]:
    """Returns a view for each index along `dim`, without that dimension."""
    tensor = operand(input)
    along = existing_axis("unbind", dim, tensor._shape)
    count = _pieces("unbind", tensor._shape[along])
    if _core.is_tracing() or is_marked(tensor):
        # A trace's linked copies must see each view that is taken of them, and so must a mark.
        return tuple(select(tensor, along, index) for index in range(count))
    return tuple(tensor._unbind(along))


def split(
    tensor: TensorLike, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Cuts `dim` into views of the given sizes, or of one size and a shorter last one."""
    whole = operand(tensor)
    extent = whole._shape[existing_axis("split", dim, whole._shape)]
    if isinstance(split_size_or_sections, Sequence):
        sizes = integers("split", "a size", [split_size_or_sections], 0)
        if sum(sizes) != extent:
            raise ValueError(f"split: sizes {sizes} must add up to {extent}, the size of dim {dim}")
    else:
        size = integer("split", "the size", split_size_or_sections, min(extent, 1))
        count = _pieces("split", -(-extent // (size or 1)))
        sizes = [min(size, extent - index * size) for index in range(count)] or [0]
    ends = itertools.accumulate(sizes)
    return tuple(narrow(whole, dim, end - n, n) for end, n in zip(ends, sizes, strict=True))


def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts `dim` into at most `chunks` views of one size, which the last may fall short of."""
    tensor, count = operand(input), integer("chunk", "chunks", chunks, 1)
    extent = tensor._shape[existing_axis("chunk", dim, tensor._shape)]
    return split(tensor, -(-extent // count) or [0] * _pieces("chunk", count), dim)


def diagonal(input: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Returns a view with the diagonal of `dim1` and `dim2`, `offset` above the main one, last."""
    tensor, shift = operand(input), integer("diagonal", "offset", offset)
    first, second = (existing_axis("diagonal", dim, tensor._shape) for dim in (dim1, dim2))
    if first == second:
        raise ValueError(f"diagonal: dim1 and dim2 must differ, but both are {first}")
    if first > second:
        first, second, shift = second, first, -shift
    matrices = movedim(tensor, (first, second), (-2, -1))
    rows, columns = matrices._shape[-2:]
    row, column = min(max(-shift, 0), rows), min(max(shift, 0), columns)
    return matrices._diagonal(row, column)
