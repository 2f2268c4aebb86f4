"""Norms over neighbouring elements, channels and rows, and the shuffle that mixes channels."""

import functools
import math
from collections.abc import Callable

from ..._base.publishing import publish
from ..._base.shapes import check_size, integer, repeated
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ._input import floats
from ._lengths import counting
from ._padding import pad
from ._pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from ._windows import Sizes


def _lp_pool(
    dims: int,
    input: TensorLike,
    p: float,
    kernel_size: Sizes,
    stride: Sizes | None,
    ceil_mode: bool,
) -> Tensor:
    op = f"lp_pool{dims}d"
    x = floats(op, input)
    if not p > 0:
        raise ValueError(f"{op}: norm_type must be positive, not {p}")
    pools: list[Callable[..., Tensor]] = [avg_pool1d, avg_pool2d]
    if p == math.inf:
        pools = [max_pool1d, max_pool2d]
        return pools[dims - 1](x.abs(), kernel_size, stride, ceil_mode=ceil_mode)
    taps = math.prod(repeated(op, "kernel_size", kernel_size, dims, 1))
    sums = pools[dims - 1](x**p, kernel_size, stride, ceil_mode=ceil_mode) * taps
    # The root has no slope at 0, where a window of zeros gets a gradient of zeros.
    return ops.where(sums == 0, 0, ops.where(sums == 0, 1, sums) ** (1 / p))


def lp_pool1d(
    input: TensorLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """As `lp_pool2d`, for (N, C, L) or (C, L)."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: TensorLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Returns `sum(x ** p) ** (1 / p)` over each window of (N, C, H, W) or (C, H, W), where `p` is
    `norm_type`. The stride defaults to the kernel size."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def local_response_norm(
    input: TensorLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides (N, C, ...) by `(k + alpha * mean square) ** beta`, where the mean is over `size`
    neighbouring channels, with zeros beyond the ends."""
    op = "local_response_norm"
    x, size = floats(op, input), integer(op, "size", size, 1)
    if x.ndim < 3:
        raise ValueError(f"{op}: expected an input (N, C, L) or (N, C, H, W), got {x._shape}")
    if not x.numel():
        return x
    channels = x.size(1)
    before, after = min(size // 2, channels), min((size - 1) // 2, channels)
    squares = pad(x.square(), (0, 0) * (x.ndim - 2) + (before, after))
    shifted = (squares.narrow(1, start, channels) for start in range(before + after + 1))
    return x / (functools.reduce(ops.add, shifted) / size * alpha + k) ** beta


def pdist(input: TensorLike, p: float = 2) -> Tensor:
    """Returns the `p`-norm distance of each row of (N, D) to each later one: (N * (N - 1) / 2,)."""
    x = floats("pdist", input)
    if x.ndim != 2:
        raise ValueError(f"pdist takes rows (N, D), not shape {x._shape}")
    count = len(x)
    check_size([count, count])
    # Row i has count - 1 - i pairs, and the last of them is with the last row.
    ends = (count - 1 - counting(count, x)).cumsum(0)
    pair = counting(count * (count - 1) // 2, x)
    row = ops.searchsorted(ends, pair, right=True)
    places = (row + 1) * count - (ends.index_select(0, row) - pair)
    return ops.cdist(x, x, p).flatten().index_select(0, places)


def channel_shuffle(input: TensorLike, groups: int) -> Tensor:
    """Interleaves the channels of (N, C, ...), taken as `groups` runs, as ShuffleNet does."""
    x, groups = operand(input), integer("channel_shuffle", "groups", groups, 1)
    if x.ndim < 3 or x.size(1) % groups:
        raise ValueError(
            f"channel_shuffle: expected an input (N, C, ...) with C a multiple of {groups}, got "
            f"{x._shape}"
        )
    runs = x.unflatten(1, (groups, x.size(1) // groups))
    return runs.transpose(1, 2).clone().flatten(1, 2)._as_result()


publish(
    "replaygrad.nn.functional", channel_shuffle, local_response_norm, lp_pool1d, lp_pool2d, pdist
)
