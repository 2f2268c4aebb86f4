"""Joining tensors, and repeating them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import _core
from ..._base.dtypes import int64
from ..._base.shapes import axis, by_position_or_name, check_size, existing_axis, integer, integers
from ..convert import operand
from .conversion import colocated
from .gathering import gather_slices, known_elements
from .ranges import constant, positions

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def tensor_list(op: str, tensors: Sequence[TensorLike]) -> list[Tensor]:
    """Checks that an argument lists at least one tensor, and converts each."""
    if isinstance(tensors, _core.TensorBase) or not hasattr(tensors, "__iter__"):
        raise TypeError(f"{op} takes a list or tuple of tensors, not a {type(tensors).__name__}")
    parts = list(map(operand, tensors))
    if not parts:
        raise ValueError(f"{op} needs at least one tensor")
    return parts


def cat(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Joins tensors along `dim`; their other sizes must agree. One of shape (0,) is passed over."""
    parts = tensor_list("cat", tensors)
    model = next((part._shape for part in parts if part._shape != (0,)), None)
    if model is None:
        return _core.cat(parts, 0)
    along = existing_axis("cat", dim, model)
    nothing = [0 if i == along else size for i, size in enumerate(model)]
    return _core.cat([p.reshape(nothing) if p._shape == (0,) else p for p in parts], along)


def stack(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension `dim`."""
    parts = tensor_list("stack", tensors)
    return _core.stack(parts, axis("stack", dim, parts[0].ndim + 1))


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor._view([1] * (rank - tensor.ndim) + list(tensor._shape))


def hstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Joins vectors end to end, and larger tensors along dimension 1."""
    parts = [_with_rank(part, 1) for part in tensor_list("hstack", tensors)]
    return cat(parts, int(parts[0].ndim > 1))


def vstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Joins tensors along dimension 0. A vector counts as one row."""
    return cat([_with_rank(part, 2) for part in tensor_list("vstack", tensors)])


def column_stack(tensors: Sequence[TensorLike]) -> Tensor:
    """Joins tensors along dimension 1. A vector counts as one column."""
    parts = tensor_list("column_stack", tensors)
    return cat([part if part.ndim > 1 else part.reshape(part.numel(), 1) for part in parts], 1)


def repeat(self: Tensor, *repeats: int | Sequence[int], **named: Sequence[int]) -> Tensor:
    """Returns a copy tiled `repeats[i]` times along dimension i. Extra counts add dimensions."""
    counts = integers(
        "repeat", "a count", by_position_or_name("repeat", "repeats", repeats, named), 0
    )
    if len(counts) < self.ndim:
        raise ValueError(f"repeat: shape {self._shape} needs a count for each dimension: {counts}")
    pairs = list(zip(counts, _with_rank(self, len(counts))._shape, strict=True))
    # Sizes of 1 are left out, to stay within the largest rank.
    extents = [(1, n) if i == 0 else (n, n) for pair in pairs for i, n in enumerate(pair) if n != 1]
    tiles = self.reshape([old for old, _ in extents])._expand([new for _, new in extents])
    return tiles.clone().reshape([count * size for count, size in pairs])._as_result()


def tile(input: TensorLike, *dims: int | Sequence[int], **named: Sequence[int]) -> Tensor:
    """As `repeat`, but missing counts are 1, for the leading dimensions."""
    tensor = operand(input)
    counts = integers("tile", "a count", by_position_or_name("tile", "dims", dims, named), 0)
    return repeat(tensor, [1] * (tensor.ndim - len(counts)) + counts)


def _repeated_positions(counts: Tensor, extent: int, total: int) -> Tensor:
    """Returns each position as often as `counts` says, which a plan need not know in advance."""
    if counts.dtype is not int64 or counts._shape not in ((), (1,), (extent,)):
        raise ValueError(f"repeat_interleave: repeats must be one integer or {extent}")
    counts = counts.expand(extent)
    _core.require(
        ((counts >= 0) & (counts <= total)).all() & counts.sum().eq(total),
        f"repeat_interleave: the repeats must add up to output_size={total}, and none be negative",
    )
    return _core.searchsorted(counts.cumsum(0), colocated(positions(total), counts), True)


def repeat_interleave(
    input: TensorLike,
    repeats: TensorLike | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeats each element along `dim`, or of the flattened tensor, by one count or by its own.

    With `output_size`, which is the sum of the counts, they may change between the calls of a
    compiled function. A vector of counts alone repeats its own positions.
    """
    if repeats is None:
        input, repeats = colocated(positions(operand(input).numel()), input), input
    op, tensor = "repeat_interleave", operand(input).flatten() if dim is None else operand(input)
    along = existing_axis(op, dim or 0, tensor._shape)
    shape, extent = tensor._shape, tensor._shape[along]
    if output_size is not None:
        total = integer(op, "output_size", output_size, 0)
        return gather_slices(tensor, along, _repeated_positions(operand(repeats), extent, total))
    if isinstance(repeats, int):
        count = integer(op, "repeats", repeats, 0)
        copies = tensor.unsqueeze(along + 1).expand(*shape[: along + 1], count, *shape[along + 1 :])
        return copies.clone().flatten(along, along + 1)._as_result()
    counts = known_elements(op, repeats, "pass an int or a list, or give output_size")
    if counts.dtype.kind != "i" or counts.shape not in ((), (1,), (extent,)) or (counts < 0).any():
        raise ValueError(f"{op}: repeats must be one integer or {extent}, and none negative")
    # NumPy adds the counts up in a machine word, and writes out of bounds if that overflows.
    total = counts.sum(dtype=float) * (extent if counts.size == 1 else 1)
    check_size([integer(op, "the total", int(total))])
    return gather_slices(tensor, along, constant(np.arange(extent).repeat(counts)))


def meshgrid(*tensors: TensorLike, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Returns each of k vectors as a view of the grid (n1, ..., nk). "xy" swaps n1 and n2."""
    listed = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    parts = tensor_list("meshgrid", listed)
    if indexing not in ("ij", "xy", None) or any(part.ndim > 1 for part in parts):
        raise ValueError(
            f"meshgrid takes vectors and indexing 'ij' or 'xy', not shapes "
            f"{[part._shape for part in parts]} and {indexing!r}"
        )
    shape = [part.numel() for part in parts]
    grids = [
        part._view([n if i == place else 1 for i, n in enumerate(shape)])._expand(shape)
        for place, part in enumerate(parts)
    ]
    return tuple(g.transpose(0, 1) if indexing == "xy" and g.ndim > 1 else g for g in grids)
