"""Tensors as text."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.dtypes import get_default_dtype
from .._base.publishing import publish
from .._base.shapes import integer

if TYPE_CHECKING:
    from .tensor import Tensor

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_DIGITS, _MOST_DIGITS = 4, 1000
# What `set_printoptions` has set. NumPy's options stand in for the sizes that it has not.
_options: dict[str, Any] = {}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print: with `precision` digits after the point, in lines of `linewidth`, and
    if they have over `threshold` elements, with only `edgeitems` at each end of a dimension.

    `profile` is "default", "short" or "full", and the other arguments override it. `sci_mode` turns
    exponents on or off until the next call; with `None`, the range of the elements decides.
    """
    if profile is not None and not (isinstance(profile, str) and profile in _PROFILES):
        raise ValueError(
            f"set_printoptions: profile must be 'default', 'short' or 'full', not {profile!r}"
        )
    if sci_mode is not None and not isinstance(sci_mode, bool):
        raise TypeError(f"set_printoptions: sci_mode must be a bool or None, not {sci_mode!r}")
    new = {**(_options if profile is None else _PROFILES[profile]), "sci_mode": sci_mode}
    if precision is not None:
        new["precision"] = integer("set_printoptions", "precision", precision, 0, _MOST_DIGITS)
    if isinstance(threshold, float) and threshold >= 0:
        new["threshold"] = threshold
    elif threshold is not None:
        new["threshold"] = integer("set_printoptions", "threshold", threshold, 0, 1 << 63)  # type: ignore[arg-type]
    for name, size in ("edgeitems", edgeitems), ("linewidth", linewidth):
        if size is not None:
            new[name] = integer("set_printoptions", name, size, 1, 1 << 63)
    _options.clear()
    _options.update(new)


def _float_format(array: NDArray[Any], digits: int, sci_mode: bool | None) -> Callable[[Any], str]:
    """Returns what writes each float of an array with a fixed number of digits, at one width."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)], dtype=float)
    is_whole = bool((sizes % 1 == 0).all())
    if sci_mode is None and sizes.size:
        least, most = float(sizes.min()), float(sizes.max())
        sci_mode = most > 1000 * least or most > 1e8 or least < 1e-4
    spec = f".{digits}e" if sci_mode else "#.0f" if is_whole else f".{digits}f"
    width = max((len(format(x, spec)) for x in array[np.isfinite(array)].tolist()), default=0)
    return lambda number: format(float(number), spec).rjust(width)


def _shown(tensor: Tensor, options: dict[str, Any]) -> tuple[NDArray[Any], int]:
    """Returns an array that NumPy prints as it would the whole, and the threshold for that."""
    if tensor.numel() <= options["threshold"]:
        return tensor._numpy(), options["threshold"]
    edge, ends = options["edgeitems"], tensor.detach()
    for dim, size in enumerate(tensor._shape):
        if size > 2 * edge + 1:
            # One more than both ends, so that NumPy still puts its dots between them.
            ends = _core.cat(
                [ends.narrow(dim, 0, edge + 1), ends.narrow(dim, size - edge, edge)], dim
            )
    return ends._numpy(), 0


def describe(self: Tensor) -> str:
    """Returns the elements, with whatever about the tensor they do not show."""
    if self._is_traced or _core.is_tracing():
        return f"tensor(<traced>, size={tuple(self.shape)}, dtype={self.dtype})"
    if self._is_mapped:
        return f"tensor(<mapped>, size={tuple(self.shape)}, dtype={self.dtype})"
    options = {**np.get_printoptions(), **_options}
    array, threshold = _shown(self, options)
    style: dict[str, Any] = {"precision": _DIGITS, "separator": ", ", "floatmode": "maxprec_equal"}
    style.update(edgeitems=options["edgeitems"], max_line_width=options["linewidth"])
    digits, sci_mode = _options.get("precision"), _options.get("sci_mode")
    if self.is_floating_point() and (digits, sci_mode) != (None, None):
        digits = _DIGITS if digits is None else digits
        style["formatter"] = {"float_kind": _float_format(array, digits, sci_mode)}
    parts = [np.array2string(array, prefix="tensor(", threshold=threshold, **style)]
    if array.size == 0 and array.ndim != 1:
        parts.append(f"size={array.shape}")
    if self.device.type != "cpu":
        parts.append(f"device='{self.device}'")
    if self.is_floating_point() and self.dtype is not get_default_dtype():
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"


publish("replaygrad", set_printoptions)
