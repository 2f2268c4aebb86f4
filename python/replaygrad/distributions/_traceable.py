"""What distributions and transforms share, so that a compiled function may make, capture, store or
return them."""

from __future__ import annotations

from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from .. import _core
from .._base import tracing
from .._base.watched import Watched
from ..nn import Module

_T = TypeVar("_T")
# For each trace in progress, the addresses of the objects that it has made.
_made: WeakKeyDictionary[object, set[int]] = WeakKeyDictionary()


class Traceable(Watched):
    """An object that is cheap to make, and on which a plan that captures it depends."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if _core.is_tracing():
            tracing.current().own(self)
            _made.setdefault(tracing.current(), set()).add(id(self))
        return self

    def __setattr__(self, name: str, value: object) -> None:
        # Making one must not send every compiled function back to its guards. But a subclass that
        # is also a module has to register its parameters.
        if name in vars(self) or _core.is_tracing() or isinstance(self, Module):
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def _is_captured(self) -> bool:
        """Whether a trace is in progress, and this object is from outside it."""
        return _core.is_tracing() and id(self) not in _made.get(tracing.current(), ())

    def _guarded(self, items: list[_T]) -> list[_T]:
        """Returns a list that this object holds. A plan then depends on it and on its items."""
        if self._is_captured():
            tracing.current().use(items, f"a list of {type(self).__name__}")
        return items
