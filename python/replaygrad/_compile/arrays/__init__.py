"""Array arguments inside a trace, which mean what they mean in the eager call.

NumPy and PyTorch give many names other meanings: `std`, `max(1)`, `size`, `repeat`, `/` on
integers. So an array's stand-in follows NumPy, and so does whatever is computed from arrays alone.
Each call is first made by NumPy itself, on small arrays of zeros, which gives the dtype of the
result or shows that the eager call would raise. A function that would raise, as at `x.float()`, is
written for tensors, and is given tensors throughout.
"""

from typing import Any

import numpy as np

from ..._base.foreign import is_from
from .dtypes import name_of
from .nesting import call_nested
from .stand_in import ArrayArguments, Form, TracedArray

__all__ = ["ArrayArguments", "Form", "call_nested", "form_of", "name_of", "stand_in_class"]

_NARROW_IN_PYTORCH = {f"torch.{name}": name for name in ("uint8", "int8", "int16", "int32")}


def form_of(value: Any, leaf: Any, labels: list[Any]) -> Form | None:
    """Returns what is lost when `value` becomes `leaf`, or None if nothing is. `labels` gathers
    the different labels that the call's tables have along their axes."""
    if type(value) in (np.ndarray, np.memmap):
        if name_of(value.dtype) == name_of(leaf.dtype) or value.dtype.hasobject:
            return None
        return Form(np.ndarray, name_of(value.dtype))
    if isinstance(value, np.generic):
        return Form(type(value), name_of(value.dtype))
    if is_from("torch", "Tensor", value):
        return Form(type(value), _NARROW_IN_PYTORCH.get(str(value.dtype), ""))
    if not (is_from("pandas", "DataFrame", value) or is_from("pandas", "Series", value)):
        return Form(type(value), name_of(leaf.dtype))
    kinds = {value.dtype} if value.ndim == 1 else set(value.dtypes)
    kind = kinds.pop() if len(kinds) == 1 else None
    name = (
        name_of(kind) if isinstance(kind, np.dtype) and not kind.hasobject else name_of(leaf.dtype)
    )
    return Form(type(value), name, tuple(_number(axis, labels) for axis in value.axes))


def _number(axis: Any, labels: list[Any]) -> int:
    for number, other in enumerate(labels):
        if axis.equals(other):
            return number
    labels.append(axis)
    return len(labels) - 1


def stand_in_class(form: Form) -> type[TracedArray] | None:
    """Returns the class of an argument's stand-in, or None if that is a tensor."""
    if form.type is np.ndarray:
        return TracedArray
    from .foreign import TracedNarrow, TracedTable  # Most programs pass only NumPy's arrays.

    if hasattr(form.type, "__torch_function__"):
        return TracedNarrow if form.dtype else None
    return TracedTable
