"""NumPy's dtypes, held in tensors of the four that the engine has."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from ... import _core
from ..._base.dtypes import float32, float64, widened
from ..._tensors.ops.conversion import converted, is_on_gpu
from ..._tensors.ops.elementwise import where
from ..._tensors.tensor import Tensor

Kind: TypeAlias = np.dtype[Any]

_HALF = np.finfo(np.float16)


@functools.lru_cache(maxsize=64)
def name_of(kind: Kind) -> str:
    """Returns `kind.name`, which NumPy takes microseconds to work out."""
    return kind.name


def stored(tensor: Tensor, kind: Kind) -> Tensor:
    """Converts to the dtype that holds `kind`. The GPU holds float64 as float32."""
    wide = widened(kind)
    if wide is None:
        raise NotImplementedError(f"no tensor holds {kind}")
    return converted(tensor, float32 if wide is float64 and is_on_gpu(tensor) else wide)


def fitted(tensor: Tensor, kind: Kind) -> Tensor:
    """Returns the values that an array of `kind` would keep: integers wrap, and floats round."""
    tensor = stored(tensor, kind)
    if kind == np.float16:
        return _rounded_to_half(tensor)
    if kind == np.uint64:
        _core.require(tensor >= 0, "a uint64 result does not fit int64; use astype(int) first")
    elif kind.kind in "iu" and kind.itemsize < 8:
        lowest, mask = int(np.iinfo(kind).min), (1 << 8 * kind.itemsize) - 1
        return ((tensor - lowest) & mask) + lowest if lowest else tensor & mask
    return tensor


def _rounded_to_half(tensor: Tensor) -> Tensor:
    """Rounds to a multiple of the spacing of float16 at each value."""
    size, least = tensor.abs(), float(_HALF.smallest_subnormal)
    spacing = where(size < 2 * float(_HALF.tiny), least, 2 * least).to(tensor.dtype)
    # A search for the exponent, in steps that halve. Powers of two multiply exactly.
    for step in (16, 8, 4, 2, 1):
        wider = spacing * float(1 << step)
        spacing = where(size >= wider * float(1 << _HALF.nmant), wider, spacing)
    rounded = (tensor / spacing).round() * spacing
    return where(rounded.abs() > float(_HALF.max), rounded * math.inf, rounded)
