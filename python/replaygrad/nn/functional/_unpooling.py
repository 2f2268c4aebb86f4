"""Putting the maxima of a pooling back where they were."""

import math

from ... import _core
from ..._base.publishing import publish
from ..._base.shapes import check_size, integers, repeated
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import colocated
from ..._tensors.tensor import Tensor, TensorLike
from ._input import check_spatial, floats
from ._windows import Sizes


def _max_unpool(
    dims: int,
    input: TensorLike,
    indices: TensorLike,
    windows: tuple[Sizes, Sizes | None, Sizes],
    output_size: Sizes | None,
) -> Tensor:
    op, (kernel_size, stride, padding) = f"max_unpool{dims}d", windows
    x, places = colocated(floats(op, input), indices), operand(indices)
    check_spatial(op, x, dims)
    if places._shape != x._shape:
        raise ValueError(
            f"{op}: indices must have the input's shape {x._shape}, not {places._shape}"
        )
    taps, margins = (
        repeated(op, "kernel_size", kernel_size, dims, 1),
        repeated(op, "padding", padding, dims, 0),
    )
    steps = taps if stride is None else repeated(op, "stride", stride, dims, 1)
    usual = [(x._shape[i - dims] - 1) * steps[i] + taps[i] - 2 * margins[i] for i in range(dims)]
    sizes = usual if output_size is None else integers(op, "output_size", [output_size])
    sizes = sizes[2:] if len(sizes) == dims + 2 else sizes
    if len(sizes) != dims or any(
        size < 1 or abs(size - near) >= step
        for size, near, step in zip(sizes, usual, steps, strict=True)
    ):
        raise ValueError(
            f"{op}: the output's size {tuple(sizes)} must be positive, and less than a stride from "
            f"{tuple(usual)}; pass the settings of the pooling, and the size of its input"
        )
    outer, area = x._shape[:-dims], math.prod(sizes)
    check_size([*outer, *sizes])
    places = _core.checked_index(op, places.flatten(-dims), area, False)
    spread = _core.scatter(x.new_zeros(*outer, area), len(outer), places, x.flatten(-dims), False)
    return spread._reshape([*outer, *sizes])._as_result()


def max_unpool1d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """As `max_unpool2d`, for (N, C, L) or (C, L)."""
    return _max_unpool(1, input, indices, (kernel_size, stride, padding), output_size)


def max_unpool2d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """Puts what `max_pool2d` gave, (N, C, H, W) or (C, H, W), at its `indices` among zeros.
    `output_size` chooses among the sizes that pool to this one."""
    return _max_unpool(2, input, indices, (kernel_size, stride, padding), output_size)


publish("replaygrad.nn.functional", max_unpool1d, max_unpool2d)
