"""Contact sheets of images, with the names and results of `torchvision.utils`."""

import importlib
import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from .._base.shapes import integer
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.tensor import Tensor, TensorLike
from ..autograd import no_grad

# A flat image is divided by this, and not by its range of zero.
_LEAST_RANGE = 1e-5


def _as_batch(tensor: TensorLike | list[Tensor]) -> Tensor:
    """Returns images of shape (N, C, H, W), where grey ones have three equal channels."""
    given: Any = tensor
    images = ops.stack(given) if isinstance(given, list | tuple) else operand(given)
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(
            "make_grid takes images of shape (N, C, H, W), (C, H, W) or (H, W), with at least one "
            f"pixel, not {images._shape}"
        )
    images = images[(None,) * (4 - images.ndim)]
    return images.expand(-1, 3, -1, -1) if images.size(1) == 1 else images


def _normalized(images: Tensor, value_range: Sequence[float] | None, scale_each: bool) -> Tensor:
    if value_range is None:
        dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        least = images.amin(dims, True)
        return (images - least) / (images.amax(dims, True) - least).clamp(min=_LEAST_RANGE)
    if not isinstance(value_range, Sequence) or len(value_range) != 2:
        raise TypeError(f"make_grid: value_range must be a pair (low, high), not {value_range!r}")
    low, high = value_range
    return (images.clamp(low, high) - low) / max(high - low, _LEAST_RANGE)


@no_grad()
def make_grid(
    tensor: TensorLike | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: Sequence[float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lays images (N, C, H, W), or a list of them, side by side in one of shape (C, height, width).

    Each row holds `nrow` images, and `padding` pixels of `pad_value` surround each, unless there is
    only one. A single channel becomes three. `normalize` maps `value_range` to [0, 1]; by default
    that is the range of all the images, or with `scale_each` of each.
    """
    images = _as_batch(tensor)
    count, channels, height, width = images._shape
    columns = min(integer("make_grid", "nrow", nrow, 1), count)
    rows, gap = -(-count // columns), integer("make_grid", "padding", padding, 0)
    if normalize:
        images = _normalized(images, value_range, scale_each)
    if count == 1:
        return images[0].clone()
    # Each cell has the gap above and to its left, and the grid adds the last one on each axis.
    cells = images.new_full((rows * columns, channels, gap + height, gap + width), pad_value)
    cells[:count, :, gap:, gap:] = images
    down, across = rows * (gap + height), columns * (gap + width)
    grid = images.new_full((channels, down + gap, across + gap), pad_value)
    tiled = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
    grid[:, :down, :across] = tiled.reshape(channels, down, across)
    return grid


def save_image(
    tensor: TensorLike | list[Tensor],
    fp: str | os.PathLike[str] | IO[bytes],
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Writes `make_grid(tensor, **kwargs)` to a path or an open file, through the package Pillow.

    0 is black and 1 is white. The format, such as "png", is by default that of the path's suffix.
    """
    if not isinstance(format, str | None):
        raise TypeError(
            f"save_image: format must be a name such as 'png', not {type(format).__name__}; "
            "give nrow and the other settings of the grid by keyword"
        )
    try:
        pillow = importlib.import_module("PIL.Image")
    except ImportError as error:
        raise ImportError("save_image needs the package Pillow: pip install pillow") from error
    grid = make_grid(tensor, **kwargs)
    if len(grid) > 4:
        raise ValueError(
            f"save_image takes at most 4 channels, not {len(grid)}; put them before the height and "
            "the width, as permute(2, 0, 1) does for one image"
        )
    levels = (grid * 255 + 0.5).nan_to_num().clamp(0, 255).permute(1, 2, 0).numpy()
    pillow.fromarray(levels.astype(np.uint8)).save(fp, format=format)
