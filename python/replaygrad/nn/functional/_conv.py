"""Convolutions."""

from collections.abc import Sequence

from ... import _core
from ..._base.shapes import integer, repeated
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ._input import as_images, check_spatial, floats, shaped_like
from ._windows import Sizes, windows_over

__all__ = ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"]


def padding_of(
    op: str,
    padding: str | Sizes,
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
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (N, C, H, W) or (C, H, W) with `weight` (out, C / groups, kH, kW)."""
    strides = repeated("conv2d", "stride", stride, 2, 1)
    dilations = repeated("conv2d", "dilation", dilation, 2, 1)
    weight = operand(weight)
    pads = padding_of("conv2d", padding, (1, 1, *weight._shape)[-2:], strides, dilations)
    settings = strides, pads, dilations, integer("conv2d", "groups", groups, 1)
    return _core.conv2d(input, weight, bias, settings)


def _operands(op: str, dims: int, input: TensorLike, weight: TensorLike) -> tuple[Tensor, Tensor]:
    filters = operand(weight)
    x = floats(op, input, filters)
    check_spatial(op, x, dims)
    if filters.ndim != dims + 2:
        raise ValueError(f"{op}: the weight must have {dims + 2} dimensions, not {filters._shape}")
    return x, filters


def _check_channels(op: str, x: Tensor, filters: Tensor, needed: int) -> None:
    channels = x._shape[1 - filters.ndim]
    if channels != needed:
        raise ValueError(
            f"{op}: the input {x._shape} has {channels} channels, but the weight {filters._shape} "
            f"needs {needed}; the channels come right after the batch"
        )


def conv1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (N, C, L) or (C, L) with `weight` (out, C / groups, k)."""
    x, filters = _operands("conv1d", 1, input, weight)
    groups = integer("conv1d", "groups", groups, 1)
    _check_channels("conv1d", x, filters, filters._shape[1] * groups)
    strides = repeated("conv1d", "stride", stride, 1, 1)
    dilations = repeated("conv1d", "dilation", dilation, 1, 1)
    pads = padding_of("conv1d", padding, filters._shape[2:], strides, dilations)
    # The kernel would report a misfit in terms of images.
    windows_over("conv1d", [x._shape[-1] + sum(pads[0])], filters._shape[2:], strides, 0, dilations)
    settings = [1, *strides], [(0, 0), *pads], [1, *dilations], groups
    return shaped_like(_core.conv2d(as_images(x, 1), as_images(filters, 1), bias, settings), x, 1)


def transposed_size(size: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    """Returns the smallest size that a convolution with these settings maps to `size`."""
    return (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding


def _conv_transpose(
    dims: int,
    tensors: tuple[TensorLike, TensorLike, TensorLike | None],
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    def both(name: str, value: Sizes, least: int) -> list[int]:
        return [least, *repeated(op, name, value, dims, least)][-2:]

    op, (input, weight, bias) = f"conv_transpose{dims}d", tensors
    x, filters = _operands(op, dims, input, weight)
    _check_channels(op, x, filters, len(filters))
    strides, dilations = both("stride", stride, 1), both("dilation", dilation, 1)
    pads, extras = both("padding", padding, 0), both("output_padding", output_padding, 0)
    if any(extra >= max(s, d) for extra, s, d in zip(extras, strides, dilations, strict=True)):
        raise ValueError(
            f"{op}: output_padding {output_padding} must be less than the stride {stride} or the "
            f"dilation {dilation}"
        )
    images, filters = as_images(x, dims), as_images(filters, dims)
    least = map(transposed_size, images._shape[2:], filters._shape[2:], strides, pads, dilations)
    size = [integer(op, "the output size", n + e, 1) for n, e in zip(least, extras, strict=True)]
    settings = strides, [(n, n) for n in pads], dilations, integer(op, "groups", groups, 1)
    return shaped_like(_core.conv_transpose2d(images, filters, bias, settings, size), x, dims)


def conv_transpose1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, on (N, C, L) or (C, L), with `weight` (C, out / groups, k)."""
    tensors = input, weight, bias
    return _conv_transpose(1, tensors, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, on (N, C, H, W) or (C, H, W).

    `weight` is (C, out / groups, kH, kW). `output_padding` adds rows and columns at the far edges.
    """
    tensors = input, weight, bias
    return _conv_transpose(2, tensors, stride, padding, output_padding, groups, dilation)
