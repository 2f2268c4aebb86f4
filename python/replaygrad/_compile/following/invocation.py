"""A call that the user's code is about to make: what is called, on what, and with what."""

from __future__ import annotations

import operator
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from ..._base.watched import Watched
from ..guards import ABSENT
from ..kinds import is_users_class, module_of
from ..numbers import TracedNumber
from .swaps import lookup

__follows__ = True

BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
UNBOUND = (FunctionType, MethodDescriptorType, WrapperDescriptorType)


def plain(value: Any, keeps_floats: bool = False) -> Any:
    """Returns a value with the traced numbers in it read, for code that cannot take a stand-in.
    The library takes traced floats, and changes no list that it is given."""
    kind = type(value)
    if kind is TracedNumber:
        return value if keeps_floats and value.is_float else value.read()
    if kind is slice:
        return slice(*plain((value.start, value.stop, value.step)))
    if kind is tuple or (kind is list and keeps_floats):
        parts = [plain(part, keeps_floats) for part in value]
        return value if all(map(operator.is_, parts, value)) else kind(parts)
    return value


def _library_base(cls: type) -> type:
    return next(base for base in cls.__mro__ if not is_users_class(base))


class Call(NamedTuple):
    """A call that is about to be made. For a method, `args` are those after the receiver."""

    function: Any
    name: str
    receiver: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Where the callee's code is.
    module: str

    @staticmethod
    def of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Tells what is called, on what."""
        kind, receiver = type(function), ABSENT
        is_named = kind in BOUND or kind in UNBOUND or issubclass(kind, type)
        name = function.__name__ if is_named else kind.__name__
        if kind in BOUND and not issubclass(type(function.__self__), ModuleType | NoneType):
            receiver = function.__self__
        elif kind in UNBOUND and args:
            is_method = kind is not FunctionType or lookup(type(args[0]), name) is function
            receiver, args = (args[0], args[1:]) if is_method else (ABSENT, args)
        inner = function.__func__ if kind is MethodType else function
        if type(inner) is FunctionType:
            module = module_of(inner.__globals__)
        elif issubclass(kind, Watched):
            module = "replaygrad"
        elif receiver is not ABSENT or issubclass(kind, type):
            owner = function if receiver is ABSENT else receiver
            module = _library_base(
                owner if issubclass(type(owner), type) else type(owner)
            ).__module__
        else:
            is_function = kind is BuiltinMethodType or hasattr(kind, "__get__")
            module = (is_function and getattr(function, "__module__", None)) or kind.__module__
        return Call(function, name, receiver, args, kwargs, module)

    @property
    def package(self) -> str:
        """The first part of `module`."""
        return self.module.partition(".")[0]

    @property
    def all_args(self) -> tuple[Any, ...]:
        """The positional arguments as the function takes them."""
        is_passed = self.receiver is not ABSENT and type(self.function) in UNBOUND
        return (self.receiver, *self.args) if is_passed else self.args

    def make(self) -> Any:
        """Makes the call."""
        return self.function(*self.all_args, **self.kwargs)

    def plain(self, keeps_floats: bool = False) -> Call:
        """Returns the call with `plain` arguments."""
        kwargs = {key: plain(value, keeps_floats) for key, value in self.kwargs.items()}
        return self._replace(args=plain(self.args, keeps_floats), kwargs=kwargs)
