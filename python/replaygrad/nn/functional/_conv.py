"""Convolutions."""

from collections.abc import Sequence

from ... import _core
from ..._convert import operand
from ..._shapes import integer, repeated
from ..._tensor import Tensor, TensorLike

__all__ = ["conv2d"]


def padding_of(
    op: str,
    padding: str | int | Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[tuple[int, int]]:
    """Returns the padding before and after each spatial dimension."""
    if not isinstance(padding, str):
        return [(size, size) for size in repeated(op, "padding", padding, len(stride), 0)]
    if padding == "valid":
        return [(0, 0)] * len(stride)
    if padding != "same" or max(stride) > 1:
        raise ValueError(
            f"{op}: padding must be integers, 'valid', or 'same' with a stride of 1; got "
            f"{padding!r} with stride {tuple(stride)}"
        )
    totals = [
        integer(op, "the padding for 'same'", max(size - 1, 0) * step)
        for size, step in zip(kernel, dilation, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def conv2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (N, C, H, W) or (C, H, W) with `weight` (out, C / groups, kH, kW)."""
    strides = repeated("conv2d", "stride", stride, 2, 1)
    dilations = repeated("conv2d", "dilation", dilation, 2, 1)
    weight = operand(weight)
    pads = padding_of("conv2d", padding, (1, 1, *weight._shape)[-2:], strides, dilations)
    settings = strides, pads, dilations, integer("conv2d", "groups", groups, 1)
    return _core.conv2d(input, weight, bias, settings)
