"""What a Python float is inside a trace: an input of the plan, until Python itself reads it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base.dtypes import resolve_dtype
from .._tensors.stand_ins import StandIn
from .kinds import runs_in

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor


class FloatInput:
    """A float that each call provides, and how much of it the trace has read."""

    def __init__(self, value: float, label: str) -> None:
        self.value = value
        self.label = label
        self.is_read = False
        self.is_tested_for_zero = False
        self.is_type_read = False


class TracedFloat(StandIn):
    """Arithmetic on it goes into the graph. Anything else reads its value, and then that value
    selects the plan. It is no subclass of float, because C code would read it unseen.

    It may stand for one of NumPy's floats, and then its value has that type. Its tensor is float64.
    """

    __slots__ = ("_inputs", "_is_input", "_value", "tensor")

    def __init__(self, value: Any, tensor: Tensor, inputs: set[FloatInput], is_input: bool):
        self._value = value
        self.tensor = tensor
        self._inputs = inputs
        self._is_input = is_input

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if runs_in(sys._getframe(1), "replaygrad") else type(self._typed())

    @property
    def _is_scalar(self) -> bool:
        return True

    def _as_operand(self) -> Tensor:
        return _core.weakened(self.tensor)

    def _as_tensor(self, shares: bool = False) -> Tensor:
        kind = resolve_dtype(getattr(self._typed(), "dtype", None))
        return _core.cast(self._as_operand(), kind._code)

    def _typed(self) -> Any:
        """Returns the value, of which the caller must use only the type."""
        for source in self._inputs:
            source.is_type_read = True
        return self._value

    def _read(self) -> Any:
        return type(self._typed())(float(self))

    def __float__(self) -> float:
        if not _core.is_tracing():
            self.tensor.item()  # Raises the error for an escaped tensor.
        for source in self._inputs:
            source.is_read = True
        return float(self._value)

    def __bool__(self) -> bool:
        if not self._is_input or not _core.is_tracing():
            return bool(float(self))
        for source in self._inputs:
            source.is_tested_for_zero = True
        return bool(self._value)

    def __eq__(self, other: object) -> Any:
        if type(other) in (int, float) and other == 0:
            return not self
        return self._read() == other

    def __ne__(self, other: object) -> Any:
        if type(other) in (int, float) and other == 0:
            return bool(self)
        return self._read() != other

    def __hash__(self) -> int:
        return hash(float(self))

    def __copy__(self) -> TracedFloat:
        return self

    def __deepcopy__(self, memo: object) -> TracedFloat:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._read(), dtype)

    def __getattr__(self, name: str) -> Any:
        # A probe for an attribute that it lacks, or that its type fixes, is no read of its value.
        found = getattr(self._typed(), name)
        return found if name in ("dtype", "shape", "ndim", "size") else getattr(self._read(), name)

    def __neg__(self) -> TracedFloat:
        return TracedFloat(-self._value, -self.tensor, self._inputs, False)

    def __abs__(self) -> TracedFloat:
        return TracedFloat(abs(self._value), abs(self.tensor), self._inputs, False)


def _arithmetic(op: Callable[[Any, Any], Any], reflected: bool) -> Callable[..., Any]:
    def method(self: TracedFloat, other: Any) -> Any:
        if isinstance(other, _core.TensorBase):
            return NotImplemented
        pair = (other, self) if reflected else (self, other)
        traced = [x for x in pair if type(x) is TracedFloat]
        if type(other) in (bool, int, float, TracedFloat):
            value = op(*(x._value if type(x) is TracedFloat else x for x in pair))
            if type(value) in (float, np.float64, np.float32):
                tensor = op(*(x.tensor if type(x) is TracedFloat else float(x) for x in pair))
                inputs = traced[0]._inputs | traced[-1]._inputs
                if any(type(x._value) is np.float32 for x in traced):
                    for source in inputs:
                        source.is_type_read = True
                tensor = tensor.float().double() if type(value) is np.float32 else tensor
                return TracedFloat(value, tensor, inputs, False)
        return op(*(x._read() if type(x) is TracedFloat else x for x in pair))

    return method


def _reading(name: str) -> Callable[..., Any]:
    def method(self: TracedFloat, *args: Any) -> Any:
        if args and isinstance(args[0], _core.TensorBase):
            return NotImplemented
        others = (x._read() if type(x) is TracedFloat else x for x in args)
        return getattr(self._read(), name)(*others)

    return method


for _name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(TracedFloat, f"__{_name}__", _arithmetic(getattr(operator, _name), False))
    setattr(TracedFloat, f"__r{_name}__", _arithmetic(getattr(operator, _name), True))
for _name in (
    *("lt", "le", "gt", "ge", "int", "round", "floor", "ceil", "trunc", "pos", "repr", "format"),
    *("floordiv", "rfloordiv", "mod", "rmod", "divmod", "rdivmod"),
):
    setattr(TracedFloat, f"__{_name}__", _reading(f"__{_name}__"))
