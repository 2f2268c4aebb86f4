"""Gives the user's functions their instrumented code for the length of a trace.

A function is swapped when the trace is about to reach it, and what it finds by a lookup on a class
is guarded. Other threads may run the swapped code meanwhile, as bystanders.
"""

import contextlib
import functools
import gc
from types import FunctionType, MethodType
from typing import Any

from ..guards import ABSENT, Guard
from ..kinds import is_container_code, is_library, is_users_class, module_of
from .instrument import can_instrument, instrumented, original
from .origins import Origins
from .reads import Reads

# What the library calls on the user's subclasses of its own classes.
_OVERRIDDEN = ("__call__", "forward", "backward", "setup_context", "step", "zero_grad")


def class_dict(cls: type) -> dict[str, Any]:
    """Returns the dict behind `vars(cls)`, in which a guard can read one item."""
    return gc.get_referents(vars(cls))[0]  # type: ignore[no-any-return]


def lookup(cls: type, name: str) -> Any:
    """Returns a class's member, as it is stored, or `ABSENT`."""
    for base in cls.__mro__:
        if (member := base.__dict__.get(name, ABSENT)) is not ABSENT:
            return member
    return ABSENT


def is_followed(function: Any) -> bool:
    """Whether it is a Python function that a trace follows."""
    if type(function) is not FunctionType or not can_instrument(function.__code__):
        return False
    module = module_of(function.__globals__)
    return not is_library(module) or is_container_code(module, function.__qualname__)


class Swaps:
    """The functions that one trace has swapped."""

    def __init__(self, origins: Origins, reads: Reads) -> None:
        self._origins, self._reads = origins, reads
        self.functions: dict[int, FunctionType] = {}
        # What `member` has found, and the names that the trace has since set or deleted on a class.
        self._members: dict[tuple[object, ...], tuple[object, Any]] = {}
        self.changed_members: set[str] = set()

    def swap(self, function: Any) -> bool:
        """Makes ready for a call of a function, and returns whether it will be followed."""
        if id(function) in self.functions and original(function.__code__) is not function.__code__:
            return True
        if not is_followed(function):
            # A decorator of a library's, such as `no_grad`, only passes its arguments on.
            is_wrapper = type(function) is FunctionType and "__wrapped__" in vars(function)
            return is_wrapper and self.swap(function.__wrapped__)
        self.functions[id(function)], code = function, original(function.__code__)
        if self._origins.is_outside(function) and not is_library(module_of(function.__globals__)):
            # Reloading a module in a notebook replaces these. The code that the function holds
            # just now may be the copy of another thread's trace.
            guard = Guard("attribute", function, "__code__", f"{code.co_name}.__code__", code)
            self._reads.guards.setdefault((id(function), "attribute", "__code__"), guard)
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self._reads.guard("attribute", function, name, f"{code.co_name}.{name}")
            if function.__kwdefaults__:
                self._reads.items(function.__kwdefaults__, f"the defaults of {code.co_name}")
        function.__code__ = instrumented(code)
        return True

    def member(self, bases: tuple[type, ...], name: str) -> Any:
        """As `lookup`, with a guard on each of the user's classes that it passes."""
        key = *map(id, bases), name
        if key not in self._members or name in self.changed_members:
            self._members[key] = bases, self._look_up(bases, name)
        return self._members[key][1]

    def _look_up(self, bases: tuple[type, ...], name: str) -> Any:
        for base in bases:
            if is_users_class(base):
                found = self._reads.read("item", class_dict(base), name, f"{base.__name__}.{name}")
            else:
                found = base.__dict__.get(name, ABSENT)
            if found is not ABSENT:
                return found
        return ABSENT

    def method(self, cls: type, name: str) -> bool:
        """Makes ready for a call of a method that Python or the library looks up by itself."""
        member = lookup(cls, name)
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if type(function) is not FunctionType or not self.swap(function):
            return False
        self.member(cls.__mro__, name)
        return True

    def callable(self, value: Any) -> None:
        """Makes ready for whatever code with no hooks may call of a value that it is given."""
        kind = type(value)
        if kind is FunctionType:
            self.swap(value)
        elif kind is MethodType:
            self.swap(value.__func__)
        elif issubclass(kind, functools.partial):
            self.callable(value.func)
        elif is_users_class(cls := value if issubclass(kind, type) else kind):
            for name in _OVERRIDDEN:
                self.method(cls, name)

    def restore(self) -> None:
        """Gives each its own code again. One that an interrupt leaves out still works."""
        while self.functions:
            with contextlib.suppress(ValueError):
                function = self.functions.popitem()[1]
                function.__code__ = original(function.__code__)
