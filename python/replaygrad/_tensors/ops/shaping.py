"""The rarer views, and ways to cut a tensor into views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._base.shapes import (
    MOST_PIECES,
    Size,
    broadcast,
    by_position_or_name,
    existing_axis,
    integer,
    integers,
)
from ..convert import operand
from .gathering import known_elements
from .views import narrow, split

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def at_least_rank(tensor: Tensor, rank: int) -> Tensor:
    """Returns a tensor of at least 1, 2 or 3 dimensions. A vector becomes (1, n) or (1, n, 1)."""
    if tensor.ndim >= rank:
        return tensor
    shape = (1,) * (min(rank, 2) - tensor.ndim) + tensor._shape
    return tensor._view(shape + (1,) * (rank - len(shape)))


def _at_least(rank: int, tensors: Sequence[Any]) -> Any:
    if len(tensors) == 1 and not isinstance(tensors[0], list | tuple):
        return at_least_rank(operand(tensors[0]), rank)
    return tuple(
        at_least_rank(operand(x), rank) for x in (tensors[0] if len(tensors) == 1 else tensors)
    )


def atleast_1d(*tensors: TensorLike) -> Any:
    """Returns a tensor, or a tuple of several, with a 0-d one viewed as (1,)."""
    return _at_least(1, tensors)


def atleast_2d(*tensors: TensorLike) -> Any:
    """Returns a tensor, or a tuple of several, with a vector viewed as (1, n)."""
    return _at_least(2, tensors)


def atleast_3d(*tensors: TensorLike) -> Any:
    """Returns a tensor, or a tuple of several, with a vector viewed as (1, n, 1) and a matrix as
    (m, n, 1)."""
    return _at_least(3, tensors)


def adjoint(input: TensorLike) -> Tensor:
    """Returns a view with the last two dimensions swapped. Real numbers need no conjugate."""
    return operand(input).mT


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """Returns the shape that tensors of these shapes broadcast to."""
    op = "broadcast_shapes"
    return Size(broadcast(op, [integers(op, "a size", [shape], 0) for shape in shapes]))


def sum_to_size(self: Tensor, *size: int | Sequence[int], **named: Sequence[int]) -> Tensor:
    """Undoes a broadcast from the shape `size`, by summing over the dimensions that it spread."""
    shape = integers(
        "sum_to_size", "a size", by_position_or_name("sum_to_size", "size", size, named), 0
    )
    padded = [1] * (self.ndim - len(shape)) + shape
    if len(shape) > self.ndim or any(n not in (1, self._shape[i]) for i, n in enumerate(padded)):
        raise ValueError(f"sum_to_size: {tuple(shape)} does not broadcast to {self._shape}")
    if tuple(shape) == self._shape:
        return self
    spread = [dim for dim, n in enumerate(padded) if n == 1]
    return self.sum(spread, True)._reshape(shape)._as_result()


def narrow_copy(input: TensorLike, dim: int, start: int, length: int) -> Tensor:
    """Returns a copy of what `narrow` views."""
    return narrow(input, dim, start, length).clone()


def split_with_sizes(
    input: TensorLike, split_sizes: Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Cuts `dim` into views of the given sizes."""
    return split(input, integers("split_with_sizes", "a size", [split_sizes], 0), dim)


def tensor_split(
    input: TensorLike, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Cuts `dim` into a number of views, of which the first may be longer by one, or cuts it before
    each of some indices."""
    op, tensor = "tensor_split", operand(input)
    along, given = existing_axis(op, dim, tensor._shape), _cuts(indices_or_sections)
    if isinstance(given, Sequence):
        cuts = [integer(op, "an index", index) for index in given]
    else:
        count = integer(op, "the number of sections", given, 1, MOST_PIECES)
        size, longer = divmod(tensor._shape[along], count)
        cuts = [i * size + min(i, longer) for i in range(1, count)]
    before = (slice(None),) * along
    return tuple(tensor[*before, a:b] for a, b in itertools.pairwise([None, *cuts, None]))


def _cuts(given: Any) -> Any:
    if isinstance(given, _core.TensorBase) or hasattr(given, "ndim"):
        return known_elements("tensor_split", given, "pass an int or a list").tolist()
    return given


def _even_split(op: str, tensor: Tensor, given: Any, along: int) -> tuple[Tensor, ...]:
    if tensor.ndim < {"hsplit": 1, "vsplit": 2, "dsplit": 3}[op]:
        raise ValueError(f"{op}: shape {tensor._shape} has too few dimensions; see tensor_split")
    cuts, extent = _cuts(given), tensor._shape[along]
    if not isinstance(cuts, Sequence) and extent % integer(op, "the number of sections", cuts, 1):
        raise ValueError(f"{op}: size {extent} has no {cuts} equal sections; use tensor_split")
    return tensor_split(tensor, cuts, along)


def hsplit(input: TensorLike, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """As `tensor_split` along dimension 1, or along a vector. Sections must be equal."""
    tensor = operand(input)
    return _even_split("hsplit", tensor, indices_or_sections, int(tensor.ndim > 1))


def vsplit(input: TensorLike, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """As `tensor_split` along dimension 0 of at least 2. Sections must be equal."""
    return _even_split("vsplit", operand(input), indices_or_sections, 0)


def dsplit(input: TensorLike, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """As `tensor_split` along dimension 2. Sections must be equal."""
    return _even_split("dsplit", operand(input), indices_or_sections, 2)
