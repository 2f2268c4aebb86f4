"""Gives classes and functions the public paths by which pickles name them, so files can move."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ForwardRef, TypeVar

_T = TypeVar("_T", bound=Callable[..., Any])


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
    # `typing.get_type_hints` would look for the names in the new module.
    hints = members.get("__annotations__", {})
    for name, hint in hints.items():
        if isinstance(hint, str):
            hints[name] = ForwardRef(hint, module=cls.__module__, is_class=True)
    cls.__module__ = module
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
