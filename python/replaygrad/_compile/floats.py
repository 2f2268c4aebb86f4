"""What a Python float is inside a trace: an input of the plan, until Python itself reads it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core

if TYPE_CHECKING:
    from .._tensor import Tensor


class FloatInput:
    """A float that each call provides, and how much of it the trace has read."""

    def __init__(self, value: float, label: str) -> None:
        self.value = value
        self.label = label
        self.is_read = False
        self.is_tested_for_zero = False


class TracedFloat:
    """Arithmetic on it goes into the graph. Anything else reads its value, and then that value
    selects the plan. It is no subclass of float, because C code would read it unseen."""

    __slots__ = ("_inputs", "_is_input", "_value", "tensor")

    def __init__(self, value: float, tensor: Tensor, inputs: set[FloatInput], is_input: bool):
        self._value = value
        self.tensor = tensor
        self._inputs = inputs
        self._is_input = is_input

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def operand(self) -> Tensor:
        """Returns it as a tensor that promotes as a Python float does."""
        return _core.weakened(self.tensor)

    def __float__(self) -> float:
        if not _core.is_tracing():
            self.tensor.item()  # Raises the error for an escaped tensor.
        for source in self._inputs:
            source.is_read = True
        return self._value

    def __bool__(self) -> bool:
        if not self._is_input or not _core.is_tracing():
            return bool(float(self))
        for source in self._inputs:
            source.is_tested_for_zero = True
        return bool(self._value)

    def __eq__(self, other: object) -> Any:
        if type(other) in (int, float) and other == 0:
            return not self
        return float(self) == other

    def __ne__(self, other: object) -> Any:
        if type(other) in (int, float) and other == 0:
            return bool(self)
        return float(self) != other

    def __hash__(self) -> int:
        return hash(float(self))

    def __copy__(self) -> TracedFloat:
        return self

    def __deepcopy__(self, memo: object) -> TracedFloat:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(0.0, name)  # A probe for an attribute that floats lack must not count as a read.
        return getattr(float(self), name)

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
            if type(value) is float:
                tensor = op(*(x.tensor if type(x) is TracedFloat else float(x) for x in pair))
                return TracedFloat(value, tensor, traced[0]._inputs | traced[-1]._inputs, False)
        return op(*(float(x) if type(x) is TracedFloat else x for x in pair))

    return method


def _reading(name: str) -> Callable[..., Any]:
    def method(self: TracedFloat, *args: Any) -> Any:
        if args and isinstance(args[0], _core.TensorBase):
            return NotImplemented
        others = (float(x) if type(x) is TracedFloat else x for x in args)
        return getattr(float(self), name)(*others)

    return method


for _name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(TracedFloat, f"__{_name}__", _arithmetic(getattr(operator, _name), False))
    setattr(TracedFloat, f"__r{_name}__", _arithmetic(getattr(operator, _name), True))
for _name in (
    *("lt", "le", "gt", "ge", "int", "round", "floor", "ceil", "trunc", "pos", "repr", "format"),
    *("floordiv", "rfloordiv", "mod", "rmod", "divmod", "rdivmod"),
):
    setattr(TracedFloat, f"__{_name}__", _reading(f"__{_name}__"))
