"""Pooling. The 1-d forms take (N, C, L) or (C, L), and the 2-d forms (N, C, H, W) or (C, H, W)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ... import _core
from ..._base.precision import exactly
from ..._base.shapes import check_size, integer, repeated
from ..._tensors import ops
from ..._tensors.ops.fusion import fused
from ..._tensors.ops.slabs import has_slabs, slabs
from ..._tensors.tensor import Tensor, TensorLike
from ._input import as_images, check_spatial, floats, shaped_like
from ._resampling import resampled
from ._windows import Sizes, Window, windows_over

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "max_pool1d",
    "max_pool2d",
]

# None keeps the input's size.
OutputSize: TypeAlias = int | Sequence[int | None]

# A convolution's vectors run across the channels, and it takes time for each tap. With fewer
# channels, or from this many taps on, it is quicker to sum down and then across.
_FEW_CHANNELS, _MANY_TAPS = 4, 36
# Up to this many taps, comparing slices of a sequence beats moving its channels last.
_FEW_TAPS = 4


def _checked(op: str, input: TensorLike, dims: int) -> Tensor:
    x = floats(op, input)
    check_spatial(op, x, dims)
    return x


def _windows(
    op: str,
    sizes: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Window]:
    """Returns the windows down and across. A sequence is an image of one row."""
    steps = kernel_size if stride is None or not np.size(stride) else stride
    windows = windows_over(op, sizes, kernel_size, steps, padding, dilation, ceil_mode)
    if any(window.padding > window.taps // 2 for window in windows):
        raise ValueError(f"{op}: padding {padding} must be at most half the kernel {kernel_size}")
    return [Window(1, 1, 1, 0, 1, 1), *windows][-2:]


def _settings(
    windows: Sequence[Window], channels: int
) -> tuple[list[int], list[tuple[int, int]], list[int], int]:
    pads = [(window.padding, window.overhang) for window in windows]
    return [w.stride for w in windows], pads, [w.dilation for w in windows], channels


def _maxima(images: Tensor, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    return _core.max_pool2d(images, [window.taps for window in windows], _settings(windows, 1))


def _stretch_sums(
    x: Tensor, dim: int, starts: NDArray[Any], ends: NDArray[Any], divisors: NDArray[Any]
) -> Tensor:
    """Returns the sum of each stretch along `dim`, over its divisor."""
    places = starts[:, None] + np.arange((ends - starts).max())
    weights = np.broadcast_to(1 / divisors[:, None], places.shape)
    return resampled(x, dim, np.where(places < ends[:, None], places, -1), weights)


def _averages(images: Tensor, windows: Sequence[Window], lengths: Sequence[NDArray[Any]]) -> Tensor:
    """Returns the sum of each window, over the product of its `lengths` down and across."""
    channels, taps = images._shape[1], windows[0].taps * windows[1].taps
    if channels < _FEW_CHANNELS or taps >= _MANY_TAPS:
        for dim, window, divisors in zip((2, 3), windows, lengths, strict=True):
            if dim == 3 or window.size > 1 or window.count > 1 or (divisors != 1).any():
                starts = np.arange(window.count) * window.stride - window.padding
                ends = np.minimum(starts + window.taps, window.size)
                images = _stretch_sums(images, dim, starts.clip(0), ends, divisors)
        return images
    divisors = np.outer(*lengths)
    is_uniform = (divisors == divisors.flat[0]).all()
    shape = [channels, 1, *(window.taps for window in windows)]
    factor = 1 / float(divisors.flat[0]) if is_uniform else 1
    weight = _core.full(shape, factor, images._dtype, images._device, (2, 3, 1, 0))
    sums = exactly(_core.conv2d, images, weight, None, _settings(windows, channels))
    return sums if is_uniform else sums / _core.cast(divisors, images._dtype)


@fused
def _largest_of_taps(x: Tensor, *settings: int) -> Tensor:
    window = Window(*settings)
    starts = range(0, window.taps * window.dilation, window.dilation)
    reach = (window.count - 1) * window.stride + 1
    taps = (x[..., start : start + reach : window.stride] for start in starts)
    # Of equal ones, such as both zeros, a clamp keeps the first.
    return functools.reduce(ops.clamp_min, taps)


def _max_pool(
    dims: int, input: TensorLike, settings: tuple[Sizes, Sizes | None, Sizes, Sizes, bool]
) -> tuple[Tensor, Tensor]:
    op = f"max_pool{dims}d"
    x = _checked(op, input, dims)
    values, places = _maxima(as_images(x, dims), _windows(op, x._shape[-dims:], *settings))
    return shaped_like(values, x, dims), shaped_like(places, x, dims)


def max_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, for (N, C, L) or (C, L)."""
    x = _checked("max_pool1d", input, 1)
    is_tracked = x.requires_grad and _core.is_grad_enabled()
    if not (return_indices or is_tracked) and _core.is_worth_fusing((x,)):
        settings = kernel_size, stride, padding, dilation, ceil_mode
        _, window = _windows("max_pool1d", x._shape[-1:], *settings)
        if 1 < window.taps <= _FEW_TAPS and not (window.padding or window.overhang):
            return _largest_of_taps(x, *window)
    found = _max_pool(1, x, (kernel_size, stride, padding, dilation, ceil_mode))
    return found if return_indices else found[0]


def max_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Returns the largest of each window of (N, C, H, W) or (C, H, W). NaN wins, then the first.

    The stride defaults to the kernel size. `return_indices` adds each one's place, `y * W + x`.
    """
    found = _max_pool(2, input, (kernel_size, stride, padding, dilation, ceil_mode))
    return found if return_indices else found[0]


def _avg_pool(
    dims: int,
    input: TensorLike,
    settings: tuple[Sizes, Sizes | None, Sizes, Sizes, bool],
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    def lengths(window: Window) -> NDArray[Any]:
        starts = np.arange(window.count) * window.stride - window.padding
        margin = window.padding if count_include_pad else 0
        ends = np.minimum(starts + window.taps, window.size + margin)
        return np.asarray(ends - np.maximum(starts, -margin))

    op = f"avg_pool{dims}d"
    x = _checked(op, input, dims)
    windows = _windows(op, x._shape[-dims:], *settings)
    if divisor is not None and integer(op, "divisor_override", divisor) == 0:
        raise ValueError(f"{op}: divisor_override must not be 0; pass None for the mean")
    divisors = [*map(lengths, windows)] if divisor is None else [np.ones(1), np.array([divisor])]
    return shaped_like(_averages(as_images(x, dims), windows, divisors), x, dims)


def avg_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """As `avg_pool2d`, for (N, C, L) or (C, L)."""
    settings = kernel_size, stride, padding, 1, ceil_mode
    return _avg_pool(1, input, settings, count_include_pad, None)


def avg_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Returns the mean of each window of (N, C, H, W) or (C, H, W).

    The stride defaults to the kernel size. Padding counts as zeros if `count_include_pad`.
    """
    settings = kernel_size, stride, padding, 1, ceil_mode
    return _avg_pool(2, input, settings, count_include_pad, divisor_override)


class _Bins:
    """`count` stretches that cover `size` elements, and may overlap and differ in length."""

    def __init__(self, size: int, count: int) -> None:
        starts, ends = np.arange(count) * size // count, -(np.arange(1, count + 1) * -size // count)
        self.starts, self.ends, self.lengths = starts, ends, ends - starts
        longest = int(self.lengths.max())
        # Side by side, each brought to one length by repeating its last element, they pool evenly.
        places = starts[:, None] + np.arange(longest)
        self.places = np.minimum(places, ends[:, None] - 1).ravel()
        self.window = Window(count * longest, longest, longest, 0, 1, count)


def _output_size(op: str, output_size: OutputSize, sizes: Sequence[int]) -> list[int]:
    wanted: Any = output_size
    if isinstance(wanted, Sequence) and len(wanted) == len(sizes):
        wanted = [old if new is None else new for old, new in zip(sizes, wanted, strict=True)]
    return repeated(op, "output_size", wanted, len(sizes), 1)


def _bins(images: Tensor, counts: Sequence[int]) -> list[_Bins]:
    """Returns the bins down and across."""
    check_size([*images._shape[:2], *counts])
    return list(map(_Bins, images._shape[2:], (1, *counts)[-2:]))


def _adaptive_avg_pool(dims: int, input: TensorLike, output_size: OutputSize) -> Tensor:
    op = f"adaptive_avg_pool{dims}d"
    x = _checked(op, input, dims)
    counts = _output_size(op, output_size, x._shape[-dims:])
    if max(counts) == 1:
        return x.mean(range(-dims, 0), keepdim=True)
    images = as_images(x, dims)
    bins = _bins(images, counts)
    if [it.window.size for it in bins] == list(images._shape[2:]):
        images = _averages(images, [it.window for it in bins], [it.lengths for it in bins])
    else:
        for dim, it in list(zip((2, 3), bins, strict=True))[-dims:]:
            images = _stretch_sums(images, dim, it.starts, it.ends, it.lengths)
    return shaped_like(images, x, dims)


def adaptive_avg_pool1d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Averages (N, C, L) or (C, L) down to the length `output_size`."""
    return _adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Averages (N, C, H, W) or (C, H, W) down to `output_size`, where None keeps a size."""
    return _adaptive_avg_pool(2, input, output_size)


def _largest_in_bins(images: Tensor, bins: Sequence[_Bins]) -> Tensor:
    """Returns where each bin's largest lies, once the bins are laid side by side."""
    for dim, it in zip((2, 3), bins, strict=True):
        if it.window.size != images._shape[dim]:
            images = images.index_select(dim, it.places)
    return _maxima(images, [it.window for it in bins])[1]


def _adaptive_max_pool(
    dims: int, input: TensorLike, output_size: OutputSize, return_indices: bool
) -> Any:
    op = f"adaptive_max_pool{dims}d"
    x = _checked(op, input, dims)
    counts = _output_size(op, output_size, x._shape[-dims:])
    images = as_images(x, dims)
    down, across = bins = _bins(images, counts)
    if [it.window.size for it in bins] == list(images._shape[2:]):
        values, places = _maxima(images, [down.window, across.window])
    else:
        # The gradient goes straight to the places that were found, and not through the copies.
        parts = slabs(images._shape) if has_slabs(images._shape) else [slice(None)]
        found = _core.cat([_largest_in_bins(images.detach()[part], bins) for part in parts], 0)
        rows, columns = found.flatten() // across.window.size, found.flatten() % across.window.size
        places = _core.gather(down.places * x._shape[-1], 0, rows)
        places = (places + _core.gather(across.places, 0, columns))._reshape(found._shape)
        values = _core.gather(images.flatten(2), 2, places.flatten(2))._reshape(found._shape)
    if not return_indices:
        return shaped_like(values, x, dims)
    return shaped_like(values, x, dims), shaped_like(places, x, dims)


def adaptive_max_pool1d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Takes maxima of (N, C, L) or (C, L), down to the length `output_size`."""
    return _adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Takes maxima of (N, C, H, W) or (C, H, W), down to `output_size`, where None keeps a size."""
    return _adaptive_max_pool(2, input, output_size, return_indices)
