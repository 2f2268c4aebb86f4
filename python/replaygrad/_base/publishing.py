"""Gives classes and functions the public paths by which pickles name them, so files can move."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, Self, TypeVar

_T = TypeVar("_T", bound=Callable[..., Any])


class _ClassModule(str):
    """A class's `__module__`: it reads and pickles as the public path, but finds the defining
    module in `sys.modules`.

    `inspect.getsource` and `typing.get_type_hints` have no other way to a class's file and globals,
    and both fail if `__module__` is a plain string that names another module.
    """

    _defining: str

    @classmethod
    @functools.cache
    def of(cls, public: str, defining: str) -> Self:
        self = cls(public)
        self._defining = defining
        return self

    def __hash__(self) -> int:
        return hash(self._defining)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self._defining)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[object, ...]:
        return str, (str(self),)


def _is_private(thing: type | FunctionType) -> bool:
    module = thing.__module__
    return "._" in module and module.startswith("replaygrad.")


def _as_method(function: FunctionType, cls: type, name: str) -> FunctionType:
    """Returns a copy of a function under a method's name. A wrapper would slow every call."""
    code, closure = function.__code__, function.__closure__
    method = FunctionType(code, function.__globals__, name, function.__defaults__, closure)
    method.__kwdefaults__ = function.__kwdefaults__
    method.__doc__, method.__annotations__ = function.__doc__, function.__annotations__
    vars(method).update(vars(function), __wrapped__=function)
    method.__qualname__ = f"{cls.__qualname__}.{name}"
    return method


def _publish_class(module: str, cls: Any) -> None:
    members = vars(cls).copy()
    cls.__module__ = _ClassModule.of(module, cls.__module__)
    if "__firstlineno__" in members:
        # Python 3.13 drops it when `__module__` is set.
        cls.__firstlineno__ = members["__firstlineno__"]
    for name, member in members.items():
        if type(member) is FunctionType and _is_private(member):
            if member.__qualname__ != f"{cls.__qualname__}.{name}":
                setattr(cls, name, member := _as_method(member, cls, name))
            member.__module__ = module


def publish(module: str, *things: object) -> None:
    """Names `module` as the home of each class and function that has no public one yet."""
    for thing in things:
        if isinstance(thing, type) and _is_private(thing):
            _publish_class(module, thing)
        elif isinstance(thing, FunctionType) and _is_private(thing):
            thing.__module__ = module


def publish_all(package: str) -> None:
    """Publishes what is loaded of a package's `__all__`. A module that loads on first use publishes
    its own names, since an import of the package is not the only way to it."""
    names = vars(sys.modules[package])
    publish(package, *map(names.get, names["__all__"]))


def serializable(thing: _T) -> _T:
    """Marks what is not public, but ends up in pickles. `serialization` must list it."""
    publish("replaygrad.serialization", thing)
    return thing
