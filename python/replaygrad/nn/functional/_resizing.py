"""Resizing sequences, images and volumes, one dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.shapes import check_size, integer, repeated
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ._input import floats
from ._pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from ._resampling import resampled
from ._windows import Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["interpolate"]

# The numbers of spatial dimensions that each mode takes.
_MODES = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
}
# The slope of the cubic convolution kernel at distance 1 (Keys, 1981), as PyTorch sets it.
_SHARPNESS = -0.75


def _nearest(x: Tensor, dim: int, new: int, step: float, offset: float) -> Tensor:
    old, shape = x._shape[dim], list(x._shape)
    # Single precision decides which neighbour a borderline position gets, as in PyTorch.
    positions = (np.arange(new, dtype=np.float32) + np.float32(offset)) * np.float32(step)
    places = np.minimum(positions.astype(np.int64), old - 1)
    if new <= old or new % old or (places != np.arange(new) // (new // old)).any():
        return x.index_select(dim, places)
    # Plain repetition is a copy of a view, whose gradient is a sum and not a scatter.
    repeats = x.unsqueeze(dim + 1)._expand([*shape[: dim + 1], new // old, *shape[dim + 1 :]])
    return repeats.clone().flatten(dim, dim + 1)._as_result()


def _cubic_weight(distance: NDArray[Any]) -> NDArray[Any]:
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance**2 + 1
    far = _SHARPNESS * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


def _interpolated(x: Tensor, dim: int, positions: NDArray[Any], is_cubic: bool) -> Tensor:
    """Returns the values at fractional `positions`, as weighted sums of their neighbours."""
    positions = positions if is_cubic else np.maximum(positions, 0)
    offsets = np.array((-1, 0, 1, 2) if is_cubic else (0, 1))
    places = np.floor(positions).astype(np.int64)[:, None] + offsets
    distance = np.abs(positions[:, None] - places)
    weights = _cubic_weight(distance) if is_cubic else 1 - distance
    return resampled(x, dim, places.clip(0, x._shape[dim] - 1), weights)


def _factors(scale_factor: float | Sequence[float], count: int) -> list[float]:
    given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * count
    factors = [float(factor) for factor in given]
    if len(factors) != count or not all(0 < factor < 1e18 for factor in factors):
        raise ValueError(
            f"interpolate: scale_factor must be one positive number or {count} of them, "
            f"not {scale_factor}"
        )
    return factors


def interpolate(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after (N, C) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    With `align_corners`, the last four map the corner pixels' centres onto each other.
    """
    is_nearest = mode in ("nearest", "nearest-exact")
    x = operand(input) if is_nearest else floats("interpolate", input)
    olds = x._shape[2:]
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {list(_MODES)}, not {mode!r}")
    if len(olds) not in _MODES[mode] or 0 in olds:
        raise ValueError(
            f"interpolate: mode {mode!r} takes (N, C) and {' or '.join(map(str, _MODES[mode]))} "
            f"more dimensions that are not empty, but the input has shape {x._shape}"
        )
    if antialias:
        raise ValueError("interpolate: antialias is not supported; shrink with mode='area'")
    if align_corners is not None and (is_nearest or mode == "area"):
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners; leave it out")
    factors = None
    if size is not None and scale_factor is None:
        news = repeated("interpolate", "size", size, len(olds), 1)
    elif size is None and scale_factor is not None:
        factors = _factors(scale_factor, len(olds))
        scaled = (math.floor(old * factor) for old, factor in zip(olds, factors, strict=True))
        news = [integer("interpolate", "the scaled size", new, 1) for new in scaled]
    else:
        raise ValueError("interpolate: pass exactly one of size and scale_factor")
    check_size([*x._shape[:2], *news])
    if mode == "area":
        return (adaptive_avg_pool1d if len(olds) == 1 else adaptive_avg_pool2d)(x, news)
    # A pass along the last dimension is the slowest, so it gets the tensor at its smallest.
    for i in sorted(range(len(olds)), key=lambda i: (0, i) if news[i] < olds[i] else (1, -i)):
        old, new = olds[i], news[i]
        step = old / new if factors is None or recompute_scale_factor else 1 / factors[i]
        if is_nearest:
            x = _nearest(x, i + 2, new, step, 0.5 if mode == "nearest-exact" else 0)
        elif align_corners:
            x = _interpolated(x, i + 2, np.linspace(0, old - 1, new), mode == "bicubic")
        else:
            x = _interpolated(x, i + 2, (np.arange(new) + 0.5) * step - 0.5, mode == "bicubic")
    return x
