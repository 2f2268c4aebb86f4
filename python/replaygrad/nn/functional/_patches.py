"""Moving pixels between an image and its channels: sliding patches, and pixel shuffles."""

import math
from collections.abc import Sequence

from ... import _core
from ..._base.shapes import integer, repeated
from ..._tensors.convert import operand
from ..._tensors.ops.ranges import positions
from ..._tensors.tensor import Tensor, TensorLike
from ._input import check_spatial
from ._padding import pad
from ._windows import Sizes, Window, windows_over

__all__ = ["fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _places(windows: Sequence[Window]) -> Tensor:
    """Returns where in the flattened, padded image each tap of each patch lies, tap by tap."""
    rows, columns = (
        positions(w.taps)[:, None] * w.dilation + positions(w.count) * w.stride for w in windows
    )
    width = windows[1].size + 2 * windows[1].padding
    return (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten()


def unfold(
    input: TensorLike,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Returns the L patches of (N, C, H, W) as columns, (N, C * kH * kW, L). N is optional."""
    x = operand(input)
    check_spatial("unfold", x, 2)
    down, across = windows_over("unfold", x._shape[-2:], kernel_size, stride, padding, dilation)
    padded = pad(x, [across.padding] * 2 + [down.padding] * 2)
    patches = padded.flatten(-2).index_select(-1, _places([down, across]))
    rows = x._shape[-3] * down.taps * across.taps
    return patches._reshape([*x._shape[:-3], rows, down.count * across.count])._as_result()


def fold(
    input: TensorLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Adds columns (N, C * kH * kW, L) back where `unfold` took them: (N, C, *output_size)."""
    x, size = operand(input), repeated("fold", "output_size", output_size, 2, 1)
    down, across = windows = windows_over("fold", size, kernel_size, stride, padding, dilation)
    taps, count = down.taps * across.taps, down.count * across.count
    if x.ndim not in (2, 3) or x._shape[-2] % taps or x._shape[-1] != count:
        raise ValueError(
            f"fold: these settings take an input (N, C * {taps}, {count}), with or without N, not "
            f"{x._shape}; use the settings that unfold had"
        )
    planes, padded = (
        [*x._shape[:-2], x._shape[-2] // taps],
        [w.size + 2 * w.padding for w in windows],
    )
    values = x._reshape([*planes, taps * count])
    zeros = _core.full([*planes, math.prod(padded)], 0, x._dtype, x._device)
    sums = _core.scatter(zeros, len(planes), _places(windows)._expand(values._shape), values, True)
    return pad(sums._reshape(planes + padded), [-across.padding] * 2 + [-down.padding] * 2)


def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """Rearranges (..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    x, r = operand(input), integer("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x._shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle: expected (..., C * {r * r}, H, W), got {x._shape}")
    *batch, channels, height, width = x._shape
    planes = [*batch, channels // (r * r)]
    blocks = x._reshape([math.prod(planes), r, r, height, width]).permute(0, 3, 1, 4, 2)
    return blocks.clone()._reshape([*planes, height * r, width * r])._as_result()


def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """Rearranges (..., C, H * r, W * r) as (..., C * r * r, H, W)."""
    x, r = operand(input), integer("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x._shape[-2] % r or x._shape[-1] % r:
        raise ValueError(f"pixel_unshuffle: expected (..., C, H * {r}, W * {r}), got {x._shape}")
    *batch, channels, height, width = x._shape
    blocks = x._reshape([math.prod(batch) * channels, height // r, r, width // r, r])
    shape = [*batch, channels * r * r, height // r, width // r]
    return blocks.permute(0, 2, 4, 1, 3).clone()._reshape(shape)._as_result()
