"""Which objects are from outside a trace, and what the user's code calls them.

An object is from outside if it was reached from one that is: the function, its arguments, a module
or a class. Any other is taken to be the trace's own.
"""

import functools
from collections.abc import Iterable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from ... import _core
from ..._base.watched import Watched
from ..._tensors.stand_ins import StandIn
from ..guards import ABSENT, ATOMS

# A trace does not look into these, and need not know where they come from.
OPAQUE = (*ATOMS, StandIn, _core.TensorBase)
# These are from outside unless the trace has been seen to make them.
_LASTING = (type, ModuleType, FunctionType, Watched)


def item_label(label: str, key: object) -> str:
    """Returns how the user's code would write an item."""
    return f"{label}[{key!r}]" if isinstance(key, int | str) else f"an item of {label}"


class Origins:
    """What one trace knows of where its objects come from. It keeps them alive."""

    def __init__(self, tensors: tuple[type, ...] = ()) -> None:
        # The tensors of the trace's dialect. Those that the trace makes are stand-ins.
        self.tensors, self.opaque = tensors, (*OPAQUE, *tensors)
        self._outside: dict[int, tuple[object, str]] = {}
        self._own: dict[int, object] = {}

    def mark(self, value: Any, label: str) -> None:
        """Notes that a value predates the trace, and so does whatever it would pass on."""
        kind = type(value)
        if issubclass(kind, OPAQUE) or value is ABSENT:
            return
        if id(value) in self._outside or id(value) in self._own:
            return
        self._outside[id(value)] = value, label
        parts: Iterable[object] = ()
        if kind in (MethodType, BuiltinMethodType, MethodWrapperType):
            parts = (value.__self__,)
        elif issubclass(kind, functools.partial):
            parts = value.func, *value.args, value.keywords
        elif issubclass(kind, tuple):
            parts = tuple.__iter__(value)
        elif kind is frozenset:
            parts = value
        for part in parts:
            self.mark(part, label)

    def own(self, value: object) -> None:
        """Notes that the trace has made a module, a function or a cell."""
        self._own[id(value)] = value

    def is_own(self, value: object) -> bool:
        """Whether `own` has been told of it."""
        return id(value) in self._own

    def is_outside(self, value: Any) -> bool:
        """Whether a value is known to predate the trace."""
        if id(value) in self._outside:
            return True
        kind = type(value)
        if issubclass(kind, _core.TensorBase):
            return not value._is_traced
        if issubclass(kind, self.tensors):
            return not issubclass(kind, StandIn)
        if issubclass(kind, np.ndarray):
            return value.base is not None and self.is_outside(value.base)
        return issubclass(kind, _LASTING) and id(value) not in self._own

    def label(self, value: Any) -> str:
        """Returns the way by which the user's code reached a value, or else a name for it."""
        if id(value) in self._outside:
            return self._outside[id(value)][1]
        kind = type(value)
        return value.__name__ if kind in (type, ModuleType, FunctionType) else kind.__name__
