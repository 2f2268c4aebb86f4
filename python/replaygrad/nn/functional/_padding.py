"""Padding and cropping."""

import math
from collections.abc import Sequence

from ... import _core
from ..._base.devices import UNPLACED
from ..._base.shapes import integers
from ..._tensors import ops
from ..._tensors.byte_masks import carried
from ..._tensors.convert import operand
from ..._tensors.ops.gathering import gather_slices
from ..._tensors.tensor import Tensor, TensorLike

__all__ = ["pad"]

# For this many planes, one index over a whole plane costs less than a second pass.
_MANY_PLANES = 16


def _cropped(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    start, cut = max(-before, 0), max(-after, 0)
    if start + cut > x._shape[dim]:
        raise ValueError(
            f"pad: cannot crop {start + cut} from dimension {dim} of {x._shape}; crop less"
        )
    return x.narrow(dim, start, x._shape[dim] - start - cut)


def _with_constant(x: Tensor, dim: int, before: int, after: int, value: float) -> Tensor:
    def border(size: int) -> list[Tensor]:
        shape = [*x._shape[:dim], size, *x._shape[dim + 1 :]]
        return [_core.cast(value, x._dtype)._expand(shape)] if size > 0 else []

    return _core.cat([*border(before), _cropped(x, dim, before, after), *border(after)], dim)


def _sources(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """Returns where along `dim` each element of the padded tensor comes from."""
    size, start = x._shape[dim], 0
    if mode == "circular":
        size, start = _cropped(x, dim, before, after)._shape[dim], max(-before, 0)
        before, after = max(before, 0), max(after, 0)
    most = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
    if not size or max(before, after) > most or size + before + after < 1:
        raise ValueError(
            f"pad: mode {mode!r} cannot pad dimension {dim} of {x._shape} by ({before}, {after}); "
            f"add at most {max(most, 0)} on a side, and neither start nor end with a size of 0"
        )
    places = ops.arange(-before, size + after, device=UNPLACED)
    if mode == "reflect":
        places = size - 1 - (size - 1 - places.abs()).abs()
    return places % size + start if mode == "circular" else places.clamp(0, size - 1)


def _with_own_values(x: Tensor, sources: dict[int, Tensor]) -> Tensor:
    """Gathers along each dimension of `sources`, the last first."""
    dims, rank = list(sources), x.ndim
    is_stack = math.prod(x._shape[:-2]) >= _MANY_PLANES
    if dims[:2] == [rank - 1, rank - 2] and is_stack:
        places = sources[rank - 2].unsqueeze(1) * x._shape[-1] + sources[rank - 1]
        x, dims = (
            gather_slices(x.flatten(-2), rank - 2, places).unflatten(-1, places._shape),
            dims[2:],
        )
    for dim in dims:
        x = gather_slices(x, dim, sources[dim])
    return x._as_result()


def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pads the last dimensions by (left, right, top, bottom, ...). A negative size crops.

    `mode` is "constant", for `value` or zero; "reflect"; "replicate"; or "circular".
    """
    x, sizes = operand(input), integers("pad", "a size", [pad])
    if len(sizes) % 2 or len(sizes) > 2 * x.ndim:
        raise ValueError(
            f"pad: {tuple(sizes)} does not fit the input {x._shape}; give two sizes for each "
            "padded dimension, starting from the last"
        )
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ValueError(
            f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}"
        )
    if mode != "constant" and value:
        raise ValueError(f"pad: mode {mode!r} takes no value; leave it out")
    if not any(sizes):
        return x.clone()
    listed = zip(reversed(range(x.ndim)), sizes[::2], sizes[1::2], strict=False)
    borders = [(dim, before, after) for dim, before, after in listed if before or after]
    if mode != "constant":
        return _with_own_values(x, {border[0]: _sources(x, *border, mode) for border in borders})
    for border in borders:
        x = _with_constant(x, *border, 0 if value is None else value)
    return carried(x, input)
