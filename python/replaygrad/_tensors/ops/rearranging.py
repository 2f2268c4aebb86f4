"""Copies with the elements reversed, rotated, or cut to a triangle, a diagonal or windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base.shapes import axis, existing_axis, integer, integers
from ..convert import operand
from .elementwise import where
from .fusion import fused, update
from .ranges import positions

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def flip(
    input: TensorLike, *axes: int | Sequence[int], dims: Sequence[int] | None = None
) -> Tensor:
    """Returns a copy with the order reversed along each of `dims`."""
    tensor = operand(input)
    listed = integers("flip", "a dimension", axes if dims is None else [dims])
    named = [axis("flip", dim, tensor.ndim) for dim in listed]
    if len(set(named)) < len(named):
        raise ValueError(f"flip: {listed} names a dimension twice")
    return _core.flip(tensor, named) if tensor.ndim else tensor.clone()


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


def _diagonal_sides(op: str, tensor: Tensor, diagonal: int = 0) -> tuple[Tensor, Tensor]:
    """Returns each column, and the one in which each row meets a diagonal. They broadcast."""
    if tensor.ndim < 2:
        raise ValueError(f"{op} takes matrices (..., m, n), not shape {tensor._shape}")
    (rows, columns), shift = tensor._shape[-2:], integer(op, "diagonal", diagonal)
    own, met = positions(columns), (positions(rows) + shift).unsqueeze(1)
    # A comparison of floats that chooses between such floats needs no bools in between.
    is_exact = max(columns, rows + abs(shift)) < 1 << 24
    if is_exact and tensor.is_floating_point() and _core.is_worth_fusing((tensor,)):
        return own.to(tensor.dtype), met.to(tensor.dtype)
    return own, met


@fused
def _where_ordered(tensor: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return where(low <= high, tensor, False)


def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zeroes the elements of (..., m, n) above a diagonal; 0 is the main one, 1 the next above."""
    tensor = operand(input)
    return _where_ordered(tensor, *_diagonal_sides("tril", tensor, diagonal))


def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Zeroes the elements of (..., m, n) below a diagonal; 0 is the main one, 1 the next above."""
    tensor = operand(input)
    return _where_ordered(tensor, *reversed(_diagonal_sides("triu", tensor, diagonal)))


def tril_(self: Tensor, diagonal: int = 0) -> None:
    """Does in place what `tril` does."""
    if not self._zero_triangle(integer("tril", "diagonal", diagonal), True):
        update(self, _where_ordered, *_diagonal_sides("tril", self, diagonal))


def triu_(self: Tensor, diagonal: int = 0) -> None:
    """Does in place what `triu` does."""
    if not self._zero_triangle(integer("triu", "diagonal", diagonal), False):
        update(self, _where_ordered, *reversed(_diagonal_sides("triu", self, diagonal)))


def diag_embed(input: TensorLike, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Returns square matrices with the vectors (..., n) on a diagonal, and zeros elsewhere. Their
    rows and columns are the dimensions `dim1` and `dim2` of the result."""
    tensor = operand(input)
    extent = tensor._shape[existing_axis("diag_embed", -1, tensor._shape)]
    side = extent + abs(integer("diag_embed", "offset", offset))
    shape = list(tensor._shape[:-1])
    for along in sorted(axis("diag_embed", dim, tensor.ndim + 1) for dim in (dim1, dim2)):
        shape.insert(along, side)
    matrices = tensor.new_zeros(shape)
    matrices.diagonal(offset, dim1, dim2).copy_(tensor)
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
    return self._windows(along, (size, step)).movedim(along + 1, -1)
