"""The built-in functions that do an instruction's work, or that keep a number traced."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections import ChainMap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._base.watched import Watched
from ..._tensors.stand_ins import ListStandIn, StandIn
from ..guards import ABSENT
from ..kinds import asker
from ..numbers import TracedNumber, apply
from .probes import Probe
from .wholes import CONTAINERS

if TYPE_CHECKING:
    from .follower import Follower

__follows__ = True


def has_item(value: Any) -> bool:
    """Whether it is a tensor of one element."""
    is_tensor = issubclass(type(value), _core.TensorBase) and not issubclass(type(value), StandIn)
    return is_tensor and math.prod(value._shape) == 1


class Builtins:
    """Each method takes the place of the built-in function that it is named for."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._origins = follower, follower.origins

    def by_address(self) -> dict[int, Callable[..., Any]]:
        """Returns the methods, by the addresses of those functions."""
        names = (name for name in vars(Builtins) if name.startswith("call_"))
        homes = ChainMap(vars(builtins), vars(operator))
        return {id(homes[name[5:]]): getattr(self, name) for name in names}

    def call_id(self, value: object, /) -> int:
        variables = self._follower.reads.variables
        return id(variables.real(value) if id(value) in variables.of_slots else value)

    def call_is_(self, left: object, right: object, /) -> bool:
        return operator.is_(*self._follower.identify((left, right)))

    def call_is_not(self, left: object, right: object, /) -> bool:
        return not self.call_is_(left, right)

    def call_len(self, value: Any, /) -> Any:
        kind, follower = type(value), self._follower
        if issubclass(kind, (*self._origins.opaque, tuple)) or follower.swaps.method(
            kind, "__len__"
        ):
            return len(value)
        if self._origins.is_outside(value) and hasattr(kind, "__len__"):
            label = self._origins.label(value)
            if issubclass(kind, CONTAINERS):
                return follower.reads.length(value, label)
            if getattr(kind, "_guards_itself", False):
                return len(value)
            if not issubclass(kind, Watched):
                return follower.wholes.probe(Probe(len, value), f"the length of {label}")
            follower.wholes.watch(value)
        return len(value)

    def call_getattr(self, owner: object, name: str, /, *default: Any) -> Any:
        if not isinstance(name, str) or len(default) > 1:
            return getattr(owner, name, *default)
        try:
            return self._follower.get_attribute(owner, name)
        except AttributeError:
            if not default:
                raise
        return default[0]

    def call_hasattr(self, owner: object, name: str, /) -> bool:
        return self.call_getattr(owner, name, ABSENT) is not ABSENT

    def call_setattr(self, owner: object, name: str, value: object, /) -> None:
        self._follower.set_attribute((value, owner), name)

    def call_delattr(self, owner: object, name: str, /) -> None:
        self._follower.delete_attribute(owner, name)

    def call_vars(self, *owner: Any) -> Any:
        if not owner:
            return asker(sys._getframe()).f_locals
        self._follower.attributes.open(owner[0])
        found = vars(*owner)
        if self._origins.is_outside(owner[0]):
            self._origins.mark(found, f"vars({self._origins.label(owner[0])})")
        return found

    def call_globals(self) -> dict[str, Any]:
        found = asker(sys._getframe()).f_globals
        self._origins.mark(found, "globals()")
        return found

    def call_type(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) is TracedNumber:
            return type(args[0].typed())
        if len(args) == 1 and issubclass(type(args[0]), ListStandIn):
            args[0].open()
        return self._follower.dialect.type_of(*args) if len(args) == 1 else type(*args, **kwargs)

    def call_float(self, *args: Any) -> Any:
        if len(args) == 1 and has_item(tensor := self._follower.dialect.as_ours(args[0])):
            args = (self._follower.numbers.item(tensor),)
        return self._convert(float, args, {})

    def call_int(self, *args: Any, **kwargs: Any) -> Any:
        tensor: Any = self._follower.dialect.as_ours(args[0]) if len(args) == 1 else None
        if has_item(tensor) and not tensor.is_floating_point():
            args = (self._follower.numbers.item(tensor),)
        return self._convert(int, args, kwargs)

    def _convert(self, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and type(args[0]) is TracedNumber and not kwargs:
            return apply(kind, *args)
        return self._follower.calls.call(kind, *args, **kwargs)

    def call_bool(self, value: object = False, /) -> bool:
        return bool(self._follower.test(value))
