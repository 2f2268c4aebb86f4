"""Copies with some elements replaced, and reading and writing by flat positions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base.shapes import broadcast, existing_axis
from ..convert import operand
from .conversion import colocated, converted
from .elementwise import where
from .gathering import checked_mask, gather_slices, scatter_slices
from .indexing import add_item, set_item

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def take(input: TensorLike, index: TensorLike) -> Tensor:
    """Returns the elements of the flattened input at `index`, in the shape of `index`."""
    flat = operand(input).flatten()
    places = _core.checked_index("take", index, len(flat), True)
    return gather_slices(flat, 0, places)._reshape(places._shape)._as_result()


def put(
    input: TensorLike, index: TensorLike, source: TensorLike, accumulate: bool = False
) -> Tensor:
    """Returns a copy with the elements of `source` written where `take` would read, or with
    `accumulate` added there."""
    tensor = colocated(operand(input), index, source)
    places = _core.checked_index("put", index, tensor.numel(), True)
    values = converted(source, tensor.dtype).flatten()
    if len(values) != places.numel():
        raise ValueError(f"put: {places.numel()} indices need as many values, not {len(values)}")
    written = scatter_slices(tensor.flatten(), 0, places, values, bool(accumulate))
    return written._reshape(tensor._shape)._as_result()


def index_put_(
    self: Tensor, /, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False
) -> Tensor:
    """The in-place form of `index_put`. Returns this tensor."""
    if not isinstance(indices, tuple | list):
        raise TypeError("index_put takes a tuple of indices, one for each dimension; pass (index,)")
    (add_item if accumulate else set_item)(self, tuple(indices), values)
    return self


def index_put(
    input: TensorLike, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False
) -> Tensor:
    """Returns a copy with `values` written at `input[indices]`, or with `accumulate` added there,
    where repeated places add up."""
    return index_put_(colocated(operand(input), values).clone(), indices, values, accumulate)


def masked_scatter(input: TensorLike, mask: TensorLike, source: TensorLike) -> Tensor:
    """Returns a copy with the first elements of `source`, in order, where the bool `mask` is true.
    The input and the mask broadcast."""
    tensor, truths = colocated(operand(input), mask, source), checked_mask("masked_scatter", mask)
    truths = truths._expand(broadcast("masked_scatter", [tensor._shape, truths._shape]))
    values = colocated(converted(source, tensor.dtype), tensor).flatten()
    _core.require(
        truths.sum() <= len(values),
        f"masked_scatter: the mask is true in more places than the source's {len(values)} elements",
    )
    # The count of true places so far, so a spare element comes first.
    padded = _core.cat([values.new_zeros(1), values], 0)
    found = gather_slices(padded, 0, truths.flatten().cumsum(0))
    return where(truths, found._reshape(truths._shape), tensor)


def _with_part(
    op: str, input: TensorLike, src: TensorLike, view: Callable[[Tensor], Tensor]
) -> Tensor:
    result, source = colocated(operand(input), src).clone(), operand(src)
    if (part := view(result))._shape != source._shape:
        raise ValueError(f"{op}: src must have shape {part._shape}, not {source._shape}")
    part.copy_(source)
    return result


def select_scatter(input: TensorLike, src: TensorLike, dim: int, index: int) -> Tensor:
    """Returns a copy with `src` in the place of `select(input, dim, index)`."""
    return _with_part("select_scatter", input, src, lambda whole: whole.select(dim, index))


def slice_scatter(
    input: TensorLike,
    src: TensorLike,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """Returns a copy with `src` in the place of the slice `start:end:step` along `dim`."""
    before = (slice(None),) * existing_axis("slice_scatter", dim, operand(input)._shape)
    return _with_part("slice_scatter", input, src, lambda whole: whole[*before, start:end:step])


def diagonal_scatter(
    input: TensorLike, src: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Returns a copy with `src` in the place of `diagonal(input, offset, dim1, dim2)`."""
    return _with_part("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))
