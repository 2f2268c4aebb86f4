"""PyTorch's older constructors, one for each dtype."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ... import _core
from ..._base import dtypes
from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike, bool_, dtype, float32, float64, int64
from ..._base.shapes import Size
from ..stand_ins import StandIn
from .conversion import to
from .creation import empty, tensor

if TYPE_CHECKING:
    from ..tensor import Tensor


def from_data_or_sizes(op: str, data: Sequence[Any], kind: dtype) -> Tensor:
    """Returns a copy of one sequence of data, or an empty tensor of the given sizes. Where PyTorch
    takes a tensor, which is if it has this dtype, the copy keeps its history."""
    if all(isinstance(size, int | np.integer) for size in data) or type(data[0]) is Size:
        return empty(*(data or (0,)), dtype=kind)
    if len(data) > 1:
        raise TypeError(f"{op} takes one sequence of data, or sizes; put the numbers in a list")
    is_tensor = issubclass(type(data[0]), _core.TensorBase) and not isinstance(data[0], StandIn)
    if is_tensor and (op == "Tensor" or data[0].dtype is kind):
        return to(data[0], kind).clone()
    return tensor(data[0], dtype=kind)


def new(self: Tensor, *data: Any, device: DeviceLike | None = None) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, in this tensor's dtype and device."""
    return from_data_or_sizes("new", data, self.dtype).to(self).to(device=device)


def FloatTensor(*data: Any) -> Tensor:
    """Returns a float32 tensor of some data, or of the given sizes."""
    return from_data_or_sizes("FloatTensor", data, float32)


def DoubleTensor(*data: Any) -> Tensor:
    """Returns a float64 tensor of some data, or of the given sizes."""
    return from_data_or_sizes("DoubleTensor", data, float64)


def LongTensor(*data: Any) -> Tensor:
    """Returns an int64 tensor of some data, or of the given sizes."""
    return from_data_or_sizes("LongTensor", data, int64)


def BoolTensor(*data: Any) -> Tensor:
    """Returns a bool tensor of some data, or of the given sizes."""
    return from_data_or_sizes("BoolTensor", data, bool_)


def HalfTensor(*data: Any) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, as float16, which widens to float32."""
    return from_data_or_sizes("HalfTensor", data, dtypes.float16)


def IntTensor(*data: Any) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, as int32, which widens to int64."""
    return from_data_or_sizes("IntTensor", data, dtypes.int32)


def ShortTensor(*data: Any) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, as int16, which widens to int64."""
    return from_data_or_sizes("ShortTensor", data, dtypes.int16)


def CharTensor(*data: Any) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, as int8, which widens to int64."""
    return from_data_or_sizes("CharTensor", data, dtypes.int8)


def ByteTensor(*data: Any) -> Tensor:
    """Returns a tensor of some data, or of the given sizes, as uint8, which widens to int64."""
    return from_data_or_sizes("ByteTensor", data, dtypes.uint8)


_CONSTRUCTORS = {
    **{float32: FloatTensor, float64: DoubleTensor, int64: LongTensor, bool_: BoolTensor},
    **{dtypes.float16: HalfTensor, dtypes.int32: IntTensor, dtypes.int16: ShortTensor},
    **{dtypes.int8: CharTensor, dtypes.uint8: ByteTensor},
}


def _type_name(kind: dtype) -> str:
    return f"torch.{_CONSTRUCTORS[kind].__name__}"


def constructed_dtype(named: Any) -> dtype | None:
    """Returns the dtype of a constructor such as `FloatTensor`, or of PyTorch's name for one."""
    for kind, constructor in _CONSTRUCTORS.items():
        is_name = isinstance(named, str) and named == _type_name(kind)
        if is_name or inspect.unwrap(named) is constructor:
            return kind
    return None


@overload
def as_type(self: Tensor) -> str: ...
@overload
def as_type(
    self: Tensor, dtype: DTypeLike | Callable[..., Tensor], non_blocking: bool = False
) -> Tensor: ...
def as_type(self: Tensor, dtype: Any = ..., non_blocking: bool = False) -> Tensor | str:
    """Converts to a dtype, or to that of a constructor such as `FloatTensor`. With no argument, it
    returns PyTorch's name for the type, such as `"torch.FloatTensor"`."""
    if dtype is ...:
        return _type_name(self.dtype)
    return self.to(dtype=constructed_dtype(dtype) or dtype)
