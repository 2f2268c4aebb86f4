"""Copies with the elements reversed, rotated, or cut to a triangle, a diagonal or windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _core
from .._convert import operand
from .._shapes import axis, existing_axis, integer, integers
from .elementwise import where
from .gathering import taken
from .ranges import positions

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def flip(
    input: TensorLike, *axes: int | Sequence[int], dims: Sequence[int] | None = None
) -> Tensor:
    """Returns a copy with the order reversed along each of `dims`."""
    tensor = operand(input)
    listed = integers("flip", "a dimension", axes if dims is None else [dims])
    named = [axis("flip", dim, tensor.ndim) for dim in listed]
    if len(set(named)) < len(named):
        raise ValueError(f"flip: {listed} names a dimension twice")
    for along in named if tensor.ndim else ():
        extent = tensor._shape[along]
        tensor = taken(tensor, along, extent - 1 - positions(extent))
    return tensor.clone()


def roll(
    input: TensorLike, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    """Moves the elements forward by `shifts` along `dims`, or in the flattened tensor. Those that
    pass the end come back at the start."""
    tensor = operand(input)
    if dims is None:
        return roll(tensor.flatten(), shifts, 0).reshape(tensor._shape)._as_result()
    steps, named = integers("roll", "a shift", [shifts]), integers("roll", "a dimension", [dims])
    if len(steps) != len(named) or not steps:
        raise ValueError(f"roll needs one shift for each dimension, not {steps} for {named}")
    for step, dim in zip(steps, named, strict=True):
        along = existing_axis("roll", dim, tensor._shape)
        wrapped = step % max(tensor._shape[along], 1)
        head, tail = tensor.split([tensor._shape[along] - wrapped, wrapped], along)
        tensor = _core.cat([tail, head], along)
    return tensor


def _height(op: str, tensor: Tensor, diagonal: int) -> Tensor:
    """Returns how far each element of the last two dimensions lies above a diagonal."""
    if tensor.ndim < 2:
        raise ValueError(f"{op} takes matrices (..., m, n), not shape {tensor._shape}")
    rows, columns = tensor._shape[-2:]
    return positions(columns) - (positions(rows) + integer(op, "diagonal", diagonal)).unsqueeze(1)


def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zeroes the elements of (..., m, n) above a diagonal; 0 is the main one, 1 the next above."""
    tensor = operand(input)
    return where(_height("tril", tensor, diagonal) <= 0, tensor, False)


def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zeroes the elements of (..., m, n) below a diagonal; 0 is the main one, 1 the next above."""
    tensor = operand(input)
    return where(_height("triu", tensor, diagonal) >= 0, tensor, False)


def diag_embed(input: TensorLike, offset: int = 0) -> Tensor:
    """Returns square matrices with the vectors (..., n) on a diagonal, and zeros elsewhere."""
    tensor = operand(input)
    extent = tensor._shape[existing_axis("diag_embed", -1, tensor._shape)]
    side = extent + abs(integer("diag_embed", "offset", offset))
    matrices = tensor.new_zeros(*tensor._shape[:-1], side, side)
    matrices.diagonal(offset, -2, -1).copy_(tensor)
    return matrices


def diag(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Returns a square matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    tensor = operand(input)
    if tensor.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not shape {tensor._shape}")
    return diag_embed(tensor, diagonal) if tensor.ndim == 1 else tensor.diagonal(diagonal).clone()


def trace(input: TensorLike) -> Tensor:
    """Returns the sum of a matrix's diagonal."""
    tensor = operand(input)
    if tensor.ndim != 2:
        raise ValueError(f"trace takes a matrix, not shape {tensor._shape}")
    return tensor.diagonal().sum()


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Returns the windows of `size` elements, `step` apart, along `dimension`, which comes to count
    them. A new last dimension runs through each. It is a view if the windows just touch. Otherwise
    it is a copy that cannot be written, nor read once this tensor has changed."""
    along = existing_axis("unfold", dimension, self._shape)
    room = self._shape[along] - integer("unfold", "size", size, 0)
    if room < 0:
        raise ValueError(f"unfold: a window of {size} does not fit in size {self._shape[along]}")
    count = room // integer("unfold", "step", step, 1) + 1
    if step == size or count == 1:
        return (
            self.narrow(along, 0, count * size)
            .unflatten(along, (count, size))
            .movedim(along + 1, -1)
        )
    windows = taken(self, along, (positions(count) * step).unsqueeze(1) + positions(size))
    windows._mirror(self)
    # A write would be lost. Any part of an expanded tensor refuses one.
    guarded = windows._expand([2, *windows._shape])[0]
    return guarded.unflatten(along, (count, size)).movedim(along + 1, -1)
