"""Calls of code that has no hooks, and is not the library's own.

All that such a call is given counts as read. What it changes of that is found by comparing, and
becomes an effect. Its own state, such as a cache, is no concern of the trace.
"""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _core
from ..._base import tracing
from ..._base.foreign.pytorch import PORT
from ..._base.pytree import flatten, unflatten
from ..._tensors.stand_ins import StandIn
from ..guards import ABSENT, ATOMS, Site, snapshot
from ..kinds import dict_of, is_of_trace, is_users_class
from ..numbers import TracedNumber
from . import draws
from .invocation import BOUND, UNBOUND, Call, plain
from .probes import Probe, changed_container, probe_of

if TYPE_CHECKING:
    from .follower import Follower

__follows__ = True

_CACHED = type(functools.cache(id))
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
# How a function looks at what other threads and processes signal.
_QUERIES = ("is_set", "qsize", "empty", "full")
_SHARING_PACKAGES = ("threading", "queue", "_queue", "multiprocessing")
_CHANGING = ("__setitem__", "__delitem__", "append", "extend", "setdefault")
_MOST_OBSERVATIONS = 1000


class Observation(NamedTuple):
    """A number or a string that such a call gave. An audit looks for one that has changed."""

    site: Site | None
    function: str
    value: object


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
        # An audit might find other objects in it.
        self.fills_cache = False
        self._cache_calls: list[tuple[Call, str]] = []

    def call(self, call: Call) -> Any:
        """Makes a call."""
        is_outside = self._origins.is_outside(call.function) or self._origins.is_outside(
            call.receiver
        )
        if is_outside:
            self._refuse_changes(call)
        if is_outside and call.name in _QUERIES and call.package in _SHARING_PACKAGES:
            return self._ask_each_call(call, f"{self._origins.label(call.receiver)}.{call.name}()")
        if type(call.receiver) in _LOCKS and call.name in ("acquire", "release"):
            return self._lock(call.plain())
        if type(call.function) is _CACHED:
            return self._cached(call.plain())
        if call.package == "json":
            # It only reads, and tells numbers by their very types.
            leaves: list[Any] = []
            structure = flatten(self._follower.use(call.args), leaves)
            call = call._replace(args=unflatten(structure, map(plain, leaves)))
        # A copy of a stand-in is that stand-in, and NumPy hands an array's on to its own methods.
        has_arrays = any(
            issubclass(type(x), StandIn) and type(x) is not TracedNumber for x in call.args
        )
        return self._compared(call if has_arrays or call.module == "copy" else call.plain())

    def _refuse_changes(self, call: Call) -> None:
        """Refuses a change that could be neither undone nor repeated, before it is made."""
        label = self._origins.label(call.receiver)
        if call.package.endswith("queue") and call.name in ("get", "get_nowait"):
            raise self._follower.refuse(
                f"the function takes from the queue {label}, which a replay would not do; take "
                "the item outside, and pass it in"
            )
        is_array = isinstance(call.receiver, np.ndarray)
        if call.name in _CHANGING and not is_array and probe_of(call.receiver):
            raise self._follower.refuse(changed_container(label))

    def _lock(self, call: Call) -> Any:
        """A run may end anywhere, and must not leave the next one waiting for its locks."""
        result, locks = call.make(), self._follower.changes.locks
        if call.name == "acquire" and result:
            locks.append(call.receiver)
        elif call.name == "release" and call.receiver in locks:
            locks.remove(call.receiver)
        return result

    def _cached(self, call: Call) -> Any:
        """A cache outlives the trace, so it is filled eagerly, and never with a stand-in."""
        if is_of_trace((*call.args, *call.kwargs.values())):
            return self._follower.callee(call.function.__wrapped__)(*call.args, **call.kwargs)
        result = tracing.unfollowed(lambda: _core.untraced(call.make))
        label = f"{call.function.__name__}()"
        self._origins.mark(result, label)
        self._cache_calls.append((call, label))
        return result

    def guard_caches(self) -> None:
        """A cache may be cleared. Asking a full one would push out its other entries."""
        for call, label in self._cache_calls:
            info = call.function.cache_info()
            if info.maxsize is None or info.currsize < info.maxsize:
                _core.untraced(functools.partial(self._ask_each_call, call, label))
            elif info.currsize:
                self.fills_cache = True

    def _ask_each_call(self, call: Call, label: str) -> Any:
        """Guards the answer of a call that changes nothing, and returns that."""
        probe = Probe(Call.make, call)
        return tracing.unfollowed(lambda: self._follower.wholes.probe(probe, label))

    def _compared(self, call: Call) -> Any:
        follower, site, function = self._follower, self._follower.site, call.function
        given = [x for x in (call.receiver, *call.args, *call.kwargs.values()) if x is not ABSENT]
        is_object = not issubclass(type(function), (type, *BOUND, *UNBOUND))
        reached = follower.wholes.use(given + [function] * is_object, opens_objects=True)
        before = [(container, _contents(container)) for container in reached]
        objects = [
            (x, dict_of(x))
            for x in given
            if is_users_class(type(x)) and self._origins.is_outside(x)
        ]
        states = draws.states(filter(self._origins.is_outside, given), call.module)
        # NumPy's RandomState(seed) takes a seed from the system too, and then replaces it.
        follower.is_seeding = call.name == "RandomState" and any(x is not None for x in given)
        try:
            result = call.make()
        except TypeError as error:
            if call.package == "torch" and any(
                issubclass(type(x), _core.TensorBase) for x in given
            ):
                raise TypeError(
                    f"PyTorch's {call.name} got replaygrad's tensors; {PORT}"
                ) from error
            raise
        finally:
            follower.site, follower.is_seeding = site, False
            self._note_replaced_attributes(objects)
            self._note_changes(before, states)
        if type(function) is weakref.ref and self._origins.is_outside(function):
            self._origins.mark(result, f"{self._origins.label(function)}()")
        if issubclass(type(result), ATOMS) and len(self.observations) < _MOST_OBSERVATIONS:
            self.observations.append(Observation(site, call.name, result))
        return result

    def _note_replaced_attributes(self, objects: list[tuple[object, Any]]) -> None:
        """A validating setter gives its object a new dict, which becomes stores into the old."""
        follower = self._follower
        for owner, old in objects:
            if (new := dict_of(owner) or old) is not old:
                object.__setattr__(owner, "__dict__", old)
                for name in [name for name in new if new[name] is not old.get(name, ABSENT)]:
                    label = f"{self._origins.label(owner)}.{name}"
                    follower.store(follower.item_place(old, name, label), new[name])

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
