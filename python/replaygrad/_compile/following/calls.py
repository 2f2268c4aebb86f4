"""The calls that the user's code makes. One of a function that is followed needs only a swap. Any
other goes to the code that knows what that callee may read and change."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import Counter
from contextvars import ContextVar
from operator import itemgetter
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ... import _core
from ..._base.watched import Watched
from ..guards import ABSENT, Site
from ..numbers import TracedNumber, apply, are_numbers
from .builtins import Builtins, has_item
from .containers import Containers
from .foreign import Foreign
from .invocation import Call, plain
from .probes import Probe
from .reports import Reports
from .swaps import lookup
from .wholes import CONTAINERS

if TYPE_CHECKING:
    from .follower import Follower

__follows__ = True

# These look at their caller's frame, or at no more than the identity and the class of an object.
_DIRECT = (
    *(super, locals, dir, eval, exec, breakpoint, sys._getframe, sys.setprofile),
    *(isinstance, issubclass, callable, property, staticmethod, classmethod, slice),
    *(functools.partial, functools.wraps, weakref.ref, weakref.proxy, MethodType),
    *(SimpleNamespace, object.__new__, tuple.__new__, cast),
)
# These only loop over their arguments, and pass on or add up what they find.
_LOOPING = (
    *(iter, next, list, tuple, dict, set, frozenset, enumerate, zip, reversed, map, filter),
    *(sum, min, max, any, all, sorted, functools.reduce, abs, round, pow, divmod),
)
# Where those of them and of itertools that call a function take it, if not by keyword.
_FUNCTION_AT = {
    **dict.fromkeys(("map", "filter", "reduce", "starmap"), 0),
    **dict.fromkeys(("takewhile", "dropwhile", "filterfalse"), 0),
    **dict.fromkeys(("accumulate", "groupby"), 1),
}
_KEYED = frozenset(("min", "max", "sorted", "groupby", "accumulate"))
# Those that add, compare or unpack the elements of their first argument.
_OPENING = frozenset(("sum", "min", "max", "sorted", "any", "all", "dict", "from_iterable"))
_DIRECT_IDS, _LOOPING_IDS = (frozenset(map(id, each)) for each in (_DIRECT, _LOOPING))
# The library's functions that take an integer as an operand, and so need not know its value.
ARITHMETIC = frozenset(
    (
        *("add", "sub", "mul", "div", "true_divide", "pow", "lerp", "addcmul", "addcdiv"),
        *("clamp", "fill", "where", "tensor", "as_tensor"),
    )
)


class Calls:
    """The calls of one run."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._origins, self._swaps = follower, follower.origins, follower.swaps
        self.containers, self.foreign = Containers(follower), Foreign(follower)
        self.reports = Reports(follower)
        self._builtins = Builtins(follower).by_address()
        # The tensors on arrays that the trace has made, each with its version and its line.
        self._wrapped: list[tuple[Any, int, Site | None]] = []

    def callee(self, function: Any) -> Any:
        """Returns what to call in a function's place."""
        kind, swaps = type(function), self._swaps
        if (replacement := self._follower.dialect.replacement(function)) is not None:
            return replacement
        if swaps.swap(function.__func__ if kind is MethodType else function):
            return function
        if id(function) in _DIRECT_IDS or issubclass(kind, _core.Dispatcher):
            return function
        if issubclass(kind, functools.partial):
            return functools.partial(self._partial, function)
        if swaps.method(kind, "__call__") or (issubclass(kind, type) and self._makes(function)):
            return function
        if issubclass(kind, Watched):
            self._follower.wholes.watch(function)
            forward = vars(function).get("forward") or lookup(kind, "forward")
            if swaps.swap(getattr(forward, "__func__", forward)):
                return function
        return self._builtins.get(id(function)) or functools.partial(self.call, function)

    def _makes(self, cls: type) -> bool:
        """Whether all the code that makes an instance is followed."""
        has_new, has_init = (self._swaps.method(cls, name) for name in ("__new__", "__init__"))
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return True
        return has_init or (has_new and lookup(cls, "__init__") is object.__init__)

    def _partial(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        keywords = self._follower.iterate(function.keywords)
        return self.callee(function.func)(*function.args, *args, **{**keywords, **kwargs})

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function that has no hooks."""
        call = Call.of(function, args, kwargs)
        if call.receiver is not ABSENT and (result := self._method(call)) is not ABSENT:
            return result
        if call.package == "replaygrad":
            return self._library(call)
        is_numpys = type(function) is np.ufunc or function is np.clip
        is_of_numbers = (
            call.module == "math"
            or (function in (min, max) and len(args) > 1)
            or (is_numpys and are_numbers(args))
        )
        if is_of_numbers and not kwargs and any(type(x) is TracedNumber for x in args):
            return apply(function, *args)
        makes_container = call.module == "collections" and type(function) is type
        if id(function) in _LOOPING_IDS or call.module == "itertools" or makes_container:
            self._ready_loop(call, args)
            return self._loop(function, call.name, list(args), kwargs)
        result = self.reports.call(call)
        result = self._follower.dialect.call(call) if result is ABSENT else result
        return self.foreign.call(call) if result is ABSENT else result

    def _loop(self, function: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Has a built-in loop call and look at things as the user's own loop would."""
        follower, place = self._follower, _FUNCTION_AT.get(name, len(args))
        if place < len(args) and callable(args[place]):
            args[place] = self.callee(args[place])
        keywords = [key for key in ("key", "func") if name in _KEYED and callable(kwargs.get(key))]
        kwargs.update((key, self.callee(kwargs[key])) for key in keywords)
        if name == "starmap" and len(args) == 2:
            args[1] = map(follower.iterate, args[1])
        elif name in ("filter", "filterfalse") and len(args) == 2 and args[0] is None:
            args[0] = self.callee(bool)
        elif name in _OPENING and args and not keywords:
            look = follower.use if name in ("sum", "min", "max", "sorted") else follower.iterate
            if name in ("min", "max") and len(args) > 1:
                follower.use(args)
            elif not issubclass(type(args[0]), self._origins.opaque) and not hasattr(
                type(args[0]), "keys"
            ):
                args[0] = map(follower.test if name in ("any", "all") else look, args[0])
        return function(*args, **kwargs)

    def _ready_loop(self, call: Call, looped: tuple[Any, ...]) -> None:
        for argument in (*call.args, *call.kwargs.values()):
            self._swaps.callable(argument)
        for argument in looped:
            self._follower.iterate(argument)

    def _method(self, call: Call) -> Any:
        """Makes a call of a method that needs no wide guards, or returns `ABSENT`."""
        receiver, name, args, follower = call.receiver, call.name, call.args, self._follower
        kind = type(receiver)
        if name == "item" and not args and has_item(receiver):
            return follower.numbers.item(receiver)
        if name == "__get__" and kind is FunctionType:
            return call.make()
        if name in ("__getattribute__", "__setattr__", "__delattr__") and args:
            return follower.attributes.call_method(call)
        if issubclass(kind, (*CONTAINERS, tuple)):
            return self._of_container(call)
        if not self._origins.is_outside(receiver):
            return ABSENT
        if issubclass(kind, np.ndarray) and name == "__getitem__":
            index = plain(args[0])
            if type(index) is int and receiver.ndim == 1:
                label = f"{self._origins.label(receiver)}[{index}]"
                return follower.wholes.probe(Probe(itemgetter(index), receiver), label)
            if type(index) is not int:
                return ABSENT
            # A row is a view, whose contents are guarded if they are used.
            self._origins.mark(row := receiver[index], f"{self._origins.label(receiver)}[{index}]")
            return row
        if kind is ContextVar and name == "get":
            follower.iterate(receiver)
            self._origins.mark(value := call.make(), f"{self._origins.label(receiver)}.get()")
            return value
        return ABSENT

    def _of_container(self, call: Call) -> Any:
        receiver, name, kind = call.receiver, call.name, type(call.receiver)
        is_dict = issubclass(kind, dict)
        has_key = name in ("pop", "insert") or name.endswith("item__") or is_dict
        if has_key and call.args and name not in ("update", "__init__", "__or__", "__ior__"):
            call = call._replace(
                args=(self._follower.as_key(receiver, call.args[0]), *call.args[1:])
            )
        else:
            has_key = False
        reports_itself = getattr(kind, "_guards_itself", False) and call.package == "replaygrad"
        if issubclass(kind, tuple) or reports_itself or not self._origins.is_outside(receiver):
            only_holds = name in ("append", "appendleft", "add") or (
                has_key and type(call.args[0]) is not slice
            )
            if name in ("sort", "index", "count", "remove"):
                self._follower.use((receiver, call.args))
            self._ready_loop(call, () if only_holds else call.args)
            return call.make()
        if name == "update" and is_dict and not issubclass(kind, Counter):
            items = dict(*map(self._follower.iterate, call.args), **call.kwargs)
            return self.containers.update(receiver, items)
        return self.containers.call(call)

    def _library(self, call: Call) -> Any:
        follower = self._follower
        if call.name == "step" and getattr(type(call.receiver), "_steps_after_replay", False):
            follower.deferred += [vars(call.receiver), *call.receiver.optimizer._groups]
            return self.reports.defer(call)
        for argument in (call.receiver, *call.args, *call.kwargs.values()):
            if argument is not ABSENT:
                follower.use(argument)
        is_arithmetic = call.name.strip("_") in ARITHMETIC
        result = (call if is_arithmetic else call.plain(keeps_floats=True)).make()
        given = call.args[0] if call.name == "from_numpy" and call.args else None
        if type(given) is np.ndarray and not self._origins.is_outside(given):
            self._wrapped.append((result, result._version, follower.site))
        return result

    def is_wrapped(self, tensor: object) -> bool:
        """Whether it is a tensor on an array that the trace has made."""
        return any(tensor is each for each, _, _ in self._wrapped)

    def refuse_written_arrays(self) -> None:
        """An array that the function makes is made once, so a write into it would add up."""
        for tensor, version, site in self._wrapped:
            if tensor._version != version:
                self._follower.site = site
                raise self._follower.refuse(
                    "the function writes into a tensor from from_numpy() of an array that it has "
                    "made, and a replay would not make that anew; use tensor(array)"
                )
