"""Reading images at any places, as a spatial transformer does."""

import functools
import itertools
from collections.abc import Sequence

from ... import _core
from ..._base.publishing import publish
from ..._base.shapes import check_size, integers
from ..._tensors import ops
from ..._tensors.ops.conversion import colocated
from ..._tensors.tensor import Tensor, TensorLike
from ._activation import hardtanh
from ._input import floats

# The free parameter of Keys' cubic kernel, as in PyTorch.
_CUBIC = -0.75


def affine_grid(
    theta: TensorLike, size: Sequence[int], align_corners: bool | None = None
) -> Tensor:
    """Returns the grid (N, H, W, 2) with which `grid_sample` applies the maps `theta` (N, 2, 3) to
    give images of `size` (N, C, H, W). Pass both the same `align_corners`."""
    maps, shape = floats("affine_grid", theta), integers("affine_grid", "a size", [size], 1)
    if len(shape) != 4 or maps._shape != (shape[0], 2, 3):
        raise ValueError(
            f"affine_grid takes theta (N, 2, 3) and a size (N, C, H, W), not {maps._shape} and "
            f"{tuple(shape)}"
        )
    check_size([shape[0], *shape[2:], 2])

    def centres(count: int) -> Tensor:
        steps = ops.arange(1 - count, count, 2, dtype=maps.dtype, device=maps.device)
        return steps / (max(count - 1, 1) if align_corners else count)

    of_x, of_y, shift = maps[:, None, None].unbind(-1)
    return of_x * centres(shape[3])[:, None] + (of_y * centres(shape[2])[:, None, None] + shift)


def _brought_inside(place: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return place
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span:
        turned = (place - low).abs() % (2 * span)
        place = ops.where(turned < span, turned, 2 * span - turned) + low
    return hardtanh(place, 0, size - 1)


def _cubic_weights(part: Tensor) -> list[Tensor]:
    """Returns the weights of four neighbours, for a place that is `part` past the second."""
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (part, 1 - part)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (1 + part, 2 - part)]
    return [far[0], *near, far[1]]


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Returns, for each pixel that is read along one axis, its index, its weight, and whether it
    lies in the image."""
    inside = functools.partial(
        _brought_inside, size=size, padding_mode=padding_mode, align_corners=align_corners
    )
    place = (
        (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    )
    place = place if mode == "bicubic" else inside(place)
    first = place.detach().floor()
    if mode == "nearest":
        # Through this weight of 1 the grid gets its gradient of zeros.
        pixel = place.round()
        pixels, weights = [pixel.detach()], [pixel - pixel.detach() + 1]
    elif mode == "bilinear":
        pixels, weights = [first, first + 1], [first + 1 - place, place - first]
    else:
        pixels, weights = [inside(first + i) for i in (-1, 0, 1, 2)], _cubic_weights(place - first)
    taps = []
    for pixel, weight in zip(pixels, weights, strict=True):
        is_in = (pixel >= 0) & (pixel < size)
        taps.append((ops.where(is_in, pixel, 0).long(), ops.where(is_in, weight, 0), is_in))
    return taps


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads images (N, C, H, W) at the places (x, y) of `grid` (N, H', W', 2): (N, C, H', W').

    -1 and 1 are the images' edges, or with `align_corners` the centres of their outer pixels.
    `mode` is "bilinear", "nearest" or "bicubic". Outside lie "zeros", the "border" or a
    "reflection".
    """
    op = "grid_sample"
    images = colocated(floats(op, input), grid)
    places = colocated(floats(op, grid, images), images)
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"{op}: mode must be 'bilinear', 'nearest' or 'bicubic', not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"{op}: padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}"
        )
    is_fit = images.ndim == places.ndim == 4 and places._shape[::3] == (len(images), 2)
    if not is_fit or 0 in images._shape[2:]:
        raise ValueError(
            f"{op} takes images (N, C, H, W) that have pixels, and a grid (N, H', W', 2), not "
            f"{images._shape} and {places._shape}"
        )
    count, channels, height, width = images._shape
    across, down = (
        _taps(coordinate.flatten(1).unsqueeze(1), size, mode, padding_mode, bool(align_corners))
        for coordinate, size in zip(places.unbind(3), (width, height), strict=True)
    )
    pixels, terms = images.flatten(2), []
    for (y, of_y, has_y), (x, of_x, has_x) in itertools.product(down, across):
        values = _core.gather(pixels, 2, (y * width + x).expand(-1, channels, -1))
        terms.append(ops.where(has_y & has_x, values, 0) * (of_y * of_x))
    total: Tensor = functools.reduce(ops.add, terms)
    return total._reshape([count, channels, *places._shape[1:3]])._as_result()


publish("replaygrad.nn.functional", affine_grid, grid_sample)
