"""From lists, arrays of any kind and objects with `__array__` to what the engine reads."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base import tracing
from .._base.dtypes import widened
from .._base.foreign import readable
from .._base.foreign.cells import unboxed, why_not_numeric
from .stand_ins import ListStandIn, StandIn, holds_tensor, stacked

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .tensor import Tensor, TensorLike


def _has_mask(data: object) -> bool:
    if isinstance(data, list | tuple) and data and isinstance(data[0], np.ndarray | list | tuple):
        return any(map(_has_mask, data))
    return isinstance(data, np.ma.MaskedArray)


def _refusal(data: object, array: NDArray[Any]) -> str:
    if array.dtype.names:
        return "records; pick a field, or use numpy.lib.recfunctions.structured_to_unstructured"
    if array.dtype.hasobject and array.ndim:
        return f"object data: {why_not_numeric(array)}"
    held = type(data).__name__ if array.ndim == 0 else f"{array.dtype.name} data"
    return f"{held}; pass real numbers or bools"


def plain_array(data: object) -> NDArray[Any]:
    """Returns a contiguous, aligned, native array of one of our dtypes, copying only if it must."""
    if "numpy.ma" in sys.modules and _has_mask(data):
        raise TypeError("a masked array would lose its mask; pass array.filled(value)")
    data = readable(data)
    try:
        array = unboxed(np.asarray(data))
    except ValueError as error:
        raise ValueError(
            f"cannot make a tensor of this {type(data).__name__}: {error} "
            "Give every row the same length."
        ) from None
    kind = widened(array.dtype)
    if kind is None:
        raise TypeError(f"cannot make a tensor of {_refusal(data, array)}")
    if array.dtype.kind == "u" and array.itemsize == 8 and array.size and array.max() >= 1 << 63:
        raise ValueError(f"the uint64 value {array.max()} does not fit int64; convert it to float")
    return np.require(array, kind._name, ("C", "A"))


def is_weakly_typed(data: object) -> bool:
    """Whether it is made of Python numbers, which have no precision of their own."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    if isinstance(data, ListStandIn):
        return data.is_weakly_typed
    is_number = isinstance(data, int | float | list | tuple | range)
    return is_number and not isinstance(data, np.generic)


def prepare(data: Any) -> object:
    """Converts an operand that the engine cannot read as it is."""
    if isinstance(data, StandIn):
        return data._as_operand()
    if isinstance(data, tuple) and getattr(data, "_fields", ())[:2] == ("data", "batch_sizes"):
        raise TypeError(
            "only recurrent layers take a PackedSequence; unpack it with pad_packed_sequence, or "
            "work on its data"
        )
    if _core.is_tracing() and holds_tensor(data):
        return _core.weakened(stacked(data)) if is_weakly_typed(data) else stacked(data)
    if isinstance(data, np.bool_ | np.integer | np.float16 | np.float32):
        return data.item()
    array = plain_array(data)
    if not is_weakly_typed(data):
        if _core.is_tracing() and isinstance(data, np.ndarray):
            tracing.current().watch_array(data)
        return array
    return _core.weakened(_core.to_tensor(array))


def operand(data: TensorLike) -> Tensor:
    """Returns a tensor as it is, and anything else as a new tensor."""
    if isinstance(data, StandIn):
        return data._as_tensor()
    if isinstance(data, _core.TensorBase):
        return data
    tensor = _core.to_tensor(np.asarray(data) if isinstance(data, np.generic) else data)
    is_default = tensor.dtype.is_floating_point and is_weakly_typed(data)
    return _core.cast(tensor, _core.get_default_dtype()) if is_default else tensor
