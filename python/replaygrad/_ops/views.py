"""Other ways to see a tensor's elements. A write through a view is seen in its base."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._convert import operand
from .._shapes import Dims, axes, axis, completed, integers

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def view(self: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """Returns a view of another shape, in which one size may be -1. It never copies."""
    return self._view(completed("view", shape, self._shape))


def reshape(input: TensorLike, *shape: int | Sequence[int]) -> Tensor:
    """Returns the elements in another shape, in which one size may be -1: a view, or a copy."""
    tensor = operand(input)
    return tensor._reshape(completed("reshape", shape, tensor._shape))


def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim` into one."""
    tensor = operand(input)
    shape = tensor._shape
    first, last = axis("flatten", start_dim, len(shape)), axis("flatten", end_dim, len(shape))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return tensor._reshape([*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]])


def permute(input: TensorLike, *dims: int | Sequence[int]) -> Tensor:
    """Returns a view whose dimension i is dimension `dims[i]` of the input."""
    tensor = operand(input)
    order = integers("permute", "a dimension", dims)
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


def squeeze(input: TensorLike, dim: Dims = None) -> Tensor:
    """Drops the dimensions of size 1: those in `dim`, or all of them."""
    tensor = operand(input)
    named = [] if isinstance(dim, Sequence) and not dim else axes("squeeze", dim, tensor.ndim)
    return tensor._view([n for i, n in enumerate(tensor._shape) if n != 1 or i not in named])


def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    """Inserts a dimension of size 1 at `dim`."""
    tensor = operand(input)
    shape = list(tensor._shape)
    shape.insert(axis("unsqueeze", dim, len(shape) + 1), 1)
    return tensor._view(shape)


def expand(self: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """Returns a view broadcast to `sizes`, where -1 keeps a size."""
    shape = integers("expand", "a size", sizes, -1)
    added = len(shape) - self.ndim
    if added < 0 or -1 in shape[:added]:
        raise ValueError(
            f"expand: shape {self._shape} does not broadcast to {tuple(shape)}; give a size for "
            "each dimension, and no -1 for a new one"
        )
    return self._expand([self._shape[i - added] if n == -1 else n for i, n in enumerate(shape)])
