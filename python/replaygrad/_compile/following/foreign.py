"""Calls of code that has no hooks, and is not the library's own.

All that such a call is given counts as read. What it changes of that is found by comparing, and
becomes an effect. Its own state, such as a cache, is no concern of the trace.
"""

from __future__ import annotations

import functools
import io
import operator
import weakref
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
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _core
from ..._base import tracing
from ..._base.watched import Watched
from ..._tensors.stand_ins import StandIn
from ..guards import ABSENT, ATOMS, Site, snapshot
from ..kinds import REPORTING_PACKAGES, is_of_trace, is_users_class, module_of
from ..numbers import TracedNumber
from . import draws
from .changes import Effect
from .swaps import lookup

if TYPE_CHECKING:
    from .follower import Follower

__follows__ = True

_BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
_UNBOUND = (FunctionType, MethodDescriptorType, WrapperDescriptorType)
_CACHED = type(functools.cache(id))
_MOST_OBSERVATIONS = 1000
# What prints or logs a message. It is made only in a trace, and shows the trace's values.
_MESSAGES = frozenset("print debug info warning warn error exception critical log".split())  # noqa: SIM905
# What records a value for later. Each replay makes such a call, and the trace does not.
_RECORDS = {
    "queue": ("put", "put_nowait"),
    "_queue": ("put", "put_nowait"),
    "tqdm": ("update", "set_postfix", "set_description"),
    "wandb": ("log",),
    **dict.fromkeys(("torch", "tensorboardX"), ("add_scalar", "add_scalars")),
}


class Observation(NamedTuple):
    """A number or a string that such a call gave. An audit looks for one that has changed."""

    site: Site | None
    function: str
    value: object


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
        is_named = kind in _BOUND or kind in _UNBOUND or issubclass(kind, type)
        name = function.__name__ if is_named else kind.__name__
        if kind in _BOUND and not issubclass(type(function.__self__), ModuleType | NoneType):
            receiver = function.__self__
        elif kind in _UNBOUND and args:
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
        is_passed = self.receiver is not ABSENT and type(self.function) in _UNBOUND
        return (self.receiver, *self.args) if is_passed else self.args

    def make(self) -> Any:
        """Makes the call."""
        return self.function(*self.all_args, **self.kwargs)

    def plain(self, keeps_floats: bool = False) -> Call:
        """Returns the call with `plain` arguments."""
        kwargs = {key: plain(value, keeps_floats) for key, value in self.kwargs.items()}
        return self._replace(args=plain(self.args, keeps_floats), kwargs=kwargs)


def _make(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function(*args, **kwargs)


def _contents(container: Any) -> Any:
    if isinstance(container, np.ndarray):
        return snapshot(container)
    return list(dict.items(container)) if isinstance(container, dict) else list(container)


def _is_as_before(container: Any, before: Any) -> bool:
    if isinstance(container, np.ndarray):
        return _core.same(container, before)
    now = _contents(container)
    if isinstance(container, dict):
        now, before = ([part for pair in pairs for part in pair] for pairs in (now, before))
    return len(now) == len(before) and all(map(operator.is_, now, before))


class Foreign:
    """Such calls of one run."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._origins = follower, follower.origins
        self.observations: list[Observation] = []
        # How many messages the run has come to, and how many an earlier run has shown.
        self.messages, self.shown_messages = 0, 0.0

    def call(self, call: Call) -> Any:
        """Makes a call, or leaves it to each replay."""
        is_outside = self._origins.is_outside(call.function) or self._origins.is_outside(
            call.receiver
        )
        is_write = issubclass(type(call.receiver), io.IOBase) and call.name in ("write", "flush")
        if is_outside and (is_write or call.name in _RECORDS.get(call.package, ())):
            return self.defer(call)
        if call.function is print or call.package in (*REPORTING_PACKAGES, "_warnings"):
            return self._report(call)
        if type(call.function) is _CACHED:
            return self._cached(call.plain())
        # A copy of a stand-in is that stand-in, and NumPy hands an array's on to its own methods.
        has_arrays = any(
            issubclass(type(x), StandIn) and type(x) is not TracedNumber for x in call.args
        )
        return self._compared(call if has_arrays or call.module == "copy" else call.plain())

    def defer(self, call: Call) -> None:
        """Leaves a call to each replay."""
        effect = Effect(_make, call.function, (call.all_args, call.kwargs), self._follower.site)
        self._follower.changes.add(effect)

    def _report(self, call: Call) -> Any:
        """The plan does not depend on what a message shows."""
        if call.name in _MESSAGES:
            self.messages += 1
            args = tuple(x.peek() if type(x) is TracedNumber else x for x in call.args)
            return (
                tracing.unfollowed(call._replace(args=args).make)
                if self.messages > self.shown_messages
                else None
            )
        for argument in call.args:
            self._follower.iterate(argument)
        return tracing.unfollowed(call.plain().make)

    def _cached(self, call: Call) -> Any:
        """A cache outlives the trace, so it is filled eagerly, and never with a stand-in."""
        if is_of_trace((*call.args, *call.kwargs.values())):
            return self._follower.callee(call.function.__wrapped__)(*call.args, **call.kwargs)
        result = tracing.unfollowed(lambda: _core.untraced(call.make))
        self._origins.mark(result, f"{call.function.__name__}()")
        return result

    def _compared(self, call: Call) -> Any:
        follower, site, function = self._follower, self._follower.site, call.function
        given = [x for x in (call.receiver, *call.args, *call.kwargs.values()) if x is not ABSENT]
        is_object = not issubclass(type(function), (type, *_BOUND, *_UNBOUND))
        reached = follower.wholes.use(given + [function] * is_object, opens_objects=True)
        before = [(container, _contents(container)) for container in reached]
        states = draws.states(filter(self._origins.is_outside, given), call.module)
        # NumPy's RandomState(seed) takes a seed from the system too, and then replaces it.
        follower.is_seeding = call.name == "RandomState" and any(x is not None for x in given)
        try:
            result = call.make()
        finally:
            follower.site, follower.is_seeding = site, False
            self._note_changes(before, states)
        if type(function) is weakref.ref and self._origins.is_outside(function):
            self._origins.mark(result, f"{self._origins.label(function)}()")
        if issubclass(type(result), ATOMS) and len(self.observations) < _MOST_OBSERVATIONS:
            self.observations.append(Observation(site, call.name, result))
        return result

    def _note_changes(self, before: list[tuple[Any, Any]], states: list[draws.State]) -> None:
        follower, refusal = self._follower, None
        for container, contents in before:
            if _is_as_before(container, contents):
                continue
            if isinstance(container, np.ndarray):
                container[...] = contents
                refusal = (
                    f"the function writes into the array {self._origins.label(container)}, which a "
                    "replay would not do; write into a tensor from from_numpy() instead"
                )
            else:
                follower.changes.rewrite(container, lambda: None, contents)
                follower.calls.containers.replace_contents(container)
        for state in filter(draws.State.has_moved, states):
            state.set(state.saved)
            refusal = draws.REFUSAL
        if refusal:
            raise follower.refuse(refusal)
