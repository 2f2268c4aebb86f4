"""Padding and cropping."""

from collections.abc import Sequence

from ... import _core, _ops
from ..._convert import operand
from ..._device import UNPLACED
from ..._shapes import integers
from ..._tensor import Tensor, TensorLike

__all__ = ["pad"]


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


def _with_own_values(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    if mode == "circular":
        x, before, after = _cropped(x, dim, before, after), max(before, 0), max(after, 0)
    size = x._shape[dim]
    most = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
    if not size or max(before, after) > most or size + before + after < 1:
        raise ValueError(
            f"pad: mode {mode!r} cannot pad dimension {dim} of {x._shape} by ({before}, {after}); "
            f"add at most {max(most, 0)} on a side, and neither start nor end with a size of 0"
        )
    places = _ops.arange(-before, size + after, device=UNPLACED)
    if mode == "reflect":
        places = size - 1 - (size - 1 - places.abs()).abs()
    return x.index_select(dim, places % size if mode == "circular" else places.clamp(0, size - 1))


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
    for dim, before, after in zip(reversed(range(x.ndim)), sizes[::2], sizes[1::2], strict=False):
        if not (before or after):
            continue
        if mode == "constant":
            x = _with_constant(x, dim, before, after, 0 if value is None else value)
        else:
            x = _with_own_values(x, dim, before, after, mode)
    return x
