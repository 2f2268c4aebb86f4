"""Views that are given by sizes and strides. Those count in row-major order, as `view` does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from ... import _core
from ..._base.shapes import check_size, existing_axis, integer, integers
from ..convert import operand
from .gathering import gather_slices
from .ranges import positions
from .strided import sliced

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _check_contiguous(op: str, tensor: Tensor) -> None:
    if not tensor.is_contiguous():
        raise ValueError(
            f"{op}: memory layout is hidden, so only a contiguous tensor has strides; call "
            "contiguous() first"
        )


@overload
def stride(self: Tensor, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(self: Tensor, dim: int) -> int: ...
def stride(self: Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    """Returns how many elements apart the neighbours along each dimension are, or those along one.
    The tensor must be contiguous."""
    _check_contiguous("stride", self)
    sizes = [max(size, 1) for size in self._shape]
    steps = tuple(math.prod(sizes[along + 1 :]) for along in range(len(sizes)))
    return steps if dim is None else steps[existing_axis("stride", dim, sizes)]


def _head(tensor: Tensor, count: int) -> Tensor:
    """Views the first element, or none, as a vector. No layout changes which that is."""
    spans = [(0, count, 1), *((0, min(size, 1), 1) for size in tensor._shape)]
    return tensor.unsqueeze(0)._slice(spans)._view([count])


def _snapshot(flat: Tensor, start: int, axes: list[tuple[int, int]]) -> Tensor:
    """Copies what no slices can view. As for `unfold`, a write into either side is noticed."""
    places = positions(1) + start
    for size, step in axes:
        places = (places.unsqueeze(1) + positions(size) * step).flatten()
    copy = gather_slices(flat, 0, places)._windows(0, (len(places), 1))
    copy._mirror(flat)
    return copy._view([size for size, _ in axes])


def as_strided(
    input: TensorLike, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Returns a view of shape `size`, whose neighbours along each dimension lie `stride` elements
    apart in the input. It reads only the input's own elements, which must be contiguous unless it
    reads just the first. If its rows overlap, it is a copy that cannot be written, nor read once
    the input has changed."""
    op, tensor = "as_strided", operand(input)
    shape, steps = integers(op, "a size", [size], 0), integers(op, "a stride", [stride], 0)
    if len(shape) != len(steps):
        raise ValueError(f"{op}: size {tuple(shape)} needs as many strides, not {tuple(steps)}")
    start = 0 if storage_offset is None else integer(op, "storage_offset", storage_offset, 0)
    check_size(shape)
    if storage_offset is not None and _core.is_tracing():
        raise _core.TraceError(
            f"{op}: a compiled function does not know where its arguments start in their storage; "
            "leave storage_offset out, and slice the input instead"
        )
    if 0 in shape:
        return _head(tensor, 0)._view(shape)
    moving = [dim for dim, extent in enumerate(shape) if extent > 1 and steps[dim]]
    dims = sorted(moving, key=lambda dim: -steps[dim])
    axes = [(shape[dim], steps[dim]) for dim in dims]
    last = start + sum((extent - 1) * step for extent, step in axes)
    if last >= tensor.numel():
        raise ValueError(
            f"{op}: these sizes and strides reach element {last}, but the input has only "
            f"{tensor.numel()}; if it is a view, pass its base and a storage_offset"
        )
    if last or storage_offset is not None:
        _check_contiguous(op, tensor)
    if storage_offset is not None and tensor._whole().numel() > tensor.numel():
        raise ValueError(
            f"{op}: storage_offset counts from the start of a tensor of which the input is only a "
            "part; pass that tensor, or leave storage_offset out to start at the input"
        )
    flat = tensor._view([tensor.numel()]) if last else _head(tensor, 1)
    found = sliced(flat, start, axes) if axes else flat[start]
    found = _snapshot(flat, start, axes) if found is None else found
    found = found._permute([dims.index(dim) for dim in moving])
    found = found._view([extent if dim in moving else 1 for dim, extent in enumerate(shape)])
    return found if list(found._shape) == shape else found._expand(shape)
