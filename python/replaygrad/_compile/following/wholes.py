"""Guards all that is handed to code with no hooks, and all that the library reads of a module."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..._base.watched import Watched
from ..guards import ABSENT, Guard
from ..kinds import dict_of, is_container_code, is_namespace, is_opaque_iterator, is_users_class
from .changes import Changes
from .origins import Origins
from .probes import Probe, probe_of
from .reads import Reads
from .swaps import Swaps, class_dict

CONTAINERS = (dict, list, set, deque)
# What the bases of the library's modules and optimizers keep on an instance, beside its members.
_OF_BASES = {
    "Module": ("training", "_kinds", "_hooks", "forward"),
    "Optimizer": ("defaults", "state", "_groups", "step"),
}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant


@functools.cache
def _names_of_class(cls: type) -> frozenset[str]:
    if cls.__name__ in _OF_BASES or cls.__name__ in ("Watched", "Hooked"):
        return frozenset(_OF_BASES.get(cls.__name__, ()))
    functions = (getattr(x, "fget", None) or getattr(x, "func", x) for x in vars(cls).values())
    codes = (x.__code__ for x in functions if type(x) is FunctionType)
    return frozenset(name for code in codes for name in _names_in(code))


@functools.lru_cache(maxsize=1024)
def _library_names(cls: type) -> frozenset[str]:
    bases = (base for base in cls.__mro__[:-1] if not is_users_class(base))
    return frozenset[str]().union(*map(_names_of_class, bases))


def _is_standard_container(cls: type) -> bool:
    return any(is_container_code(base.__module__, base.__name__) for base in cls.__mro__[:-1])


def is_read_by_library(watched: Watched, name: object) -> bool:
    """Whether the library's own code may read an attribute of a module or an optimizer."""
    cls: type = type(watched)
    return name in _library_names(cls) or name in vars(watched).get("_kinds", ())


class Wholes:
    """The reads of one trace that are wider than a slot."""

    def __init__(
        self,
        origins: Origins,
        changes: Changes,
        reads: Reads,
        swaps: Swaps,
        refuse: Callable[[str], Exception],
    ) -> None:
        self._refuse = refuse
        self._origins, self._changes, self._reads, self._swaps = origins, changes, reads, swaps
        # Each module or optimizer, by the address of the dict of its attributes.
        self.watched: dict[int, Watched] = {}
        # The containers whose attributes or contents are being read, which may lead back to them.
        self._opening: set[int] = set()
        self._probing: set[int] = set()
        # Each array that became a constant, and then the arrays that it is a view of.
        self._arrays: list[list[weakref.ref[Any]]] = []

    def contents(self, value: Any, plants: bool = False) -> Iterable[Any]:
        """Guards what a loop over a value would see, and returns the objects among that."""
        kind, reads = type(value), self._reads
        if issubclass(kind, tuple | frozenset):
            return (tuple if issubclass(kind, tuple) else frozenset).__iter__(value)
        is_outside = self._origins.is_outside(value)
        if issubclass(kind, dict):
            if is_outside and not getattr(kind, "_guards_itself", False):
                return reads.items(value, self._origins.label(value), plants)
            return () if is_outside else list(dict.values(value))
        if issubclass(kind, CONTAINERS):
            if is_outside:
                return reads.elements(value, self._origins.label(value), plants)
            return list(next(x for x in CONTAINERS if isinstance(value, x)).__iter__(value))
        if _is_standard_container(kind) and id(value) not in self._opening:
            self._opening.add(id(value))
            try:
                for part in self._attributes(value):
                    self.use(part)
            finally:
                self._opening.remove(id(value))
        if not is_outside:
            return ()
        label = self._origins.label(value)
        if issubclass(kind, np.ndarray):
            reads.array(value, label)
        elif is_opaque_iterator(value):
            raise self._refuse(
                f"the function advances the iterator {label}, which a replay would not do; keep "
                "its items in a list, or call next() outside the function and pass the item in"
            )
        elif issubclass(kind, Watched):
            self.watch(value)
        elif not getattr(kind, "_guards_itself", False):
            return self._probed(value, label)
        return ()

    def _probed(self, value: Any, label: str) -> Iterable[Any]:
        """Guards the contents of a container that only a probe can read, the first time."""
        slot, guards = (id(value), "contents", None), self._reads.guards
        # A probe may run the followed methods of `Mapping`, which loop over the container in turn.
        if slot in guards or id(value) in self._probing:
            return ()
        self._probing.add(id(value))
        try:
            if (probe := probe_of(value)) is None:
                return ()
            guards[slot] = probe.guard(f"the contents of {label}")
            self._origins.mark(parts := probe.parts(), f"an item of {label}")
            return parts
        finally:
            self._probing.remove(id(value))

    def probe(self, probe: Probe, label: str) -> Any:
        """Guards what a probe finds, and returns that."""
        found = probe.contents
        self._reads.guards[id(probe), "attribute", None] = probe.guard(label)
        self._origins.mark(found, label)
        return found

    def _attributes(self, value: object) -> list[Any]:
        own, is_outside = dict_of(value), self._origins.is_outside(value)
        label = self._origins.label(value)
        if not is_outside:
            return list((own or {}).values())
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        names = [name for name in slots if not name.startswith("__")]
        parts = [self._reads.guard("attribute", value, name, f"{label}.{name}") for name in names]
        if own is not None:
            self._reads.attributes(value, label)
        return [*parts, own]

    def use(self, value: Any, opens_objects: bool = False) -> list[Any]:
        """Guards all that can be reached from a value, and returns the outside containers and
        arrays among that. The library reads no attributes of the user's objects, but others may."""
        pending, seen, found = [value], set(), []
        while pending:
            value = pending.pop()
            kind = type(value)
            if issubclass(kind, self._origins.opaque) or id(value) in seen:
                continue
            seen.add(id(value))
            self._swaps.callable(value)
            if issubclass(kind, (type, ModuleType, FunctionType)):
                continue
            if issubclass(kind, (*CONTAINERS, np.ndarray)) and self._origins.is_outside(value):
                found.append(value)
            pending += self.contents(value)
            if issubclass(kind, functools.partial):
                is_followed = self._swaps.swap(getattr(value.func, "__func__", value.func))
                pending += () if is_followed else (value.func, *value.args, value.keywords)
            elif kind is BuiltinMethodType or (
                kind is MethodType and isinstance(value.__self__, Watched)
            ):
                pending.append(value.__self__)
            elif is_namespace(kind) or (opens_objects and is_users_class(kind)):
                pending += self._attributes(value)
        return found

    def watch(self, value: Watched) -> None:
        """Guards what the library may read of a module or an optimizer, and of the modules below
        it. Those announce their changes, so a call can skip these guards until one does."""
        own = object.__getattribute__(value, "__dict__")
        if id(own) in self.watched or self._origins.is_own(value):
            return
        self.watched[id(own)] = value
        cls, reads, kinds = type(value), self._reads, own.get("_kinds")
        label, is_all_read = cls.__name__, kinds is None and not is_users_class(cls)
        self._origins.mark(own, f"vars({label})")
        self._swaps.callable(value)
        if kinds is not None:
            # A patched `forward` of a layer counts, though no other function of the library does.
            for base in cls.__mro__:
                reads.guard("item", class_dict(base), "forward", f"{label}.forward")
                if "forward" in vars(base):
                    break
            self._announced(kinds, None, label)
            for name in kinds:
                self._announced(kinds, name, label)
        for name in [name for name in own if is_all_read or is_read_by_library(value, name)]:
            if (id(own), "item", name) in reads.variables.known and name in (kinds or ()):
                reads.plant(own, name, f"{label}.{name}")
            part = self._announced(own, name, label)
            if issubclass(type(part), Watched):
                self.watch(part)
            elif name == "_hooks":
                self._origins.mark(tuple(hook.function for hook in part), f"a hook of {label}")
                self.use([hook.function for hook in part])
            elif (
                kinds is not None
                and name != "_kinds"
                and not issubclass(type(part), self._origins.opaque)
            ):
                self.use(part)
        self._announced(own, "forward" if kinds is not None else "step", label)

    def _announced(self, owner: dict[str, Any], name: str | None, label: str) -> Any:
        slot = id(owner), "length" if name is None else "item", name
        value = len(owner) if name is None else dict.get(owner, name, ABSENT)
        reads = self._reads
        if slot in reads.guards or slot in reads.variables.made or self._changes.is_written(slot):
            return value
        label = f"{label}.{name or '_kinds'}"
        guard = reads.guards[slot] = Guard(slot[1], owner, name, label, value)
        guard.is_announced = True
        self._origins.mark(value, label)
        return value

    def watch_array(self, array: Any) -> None:
        """Guards the contents of an array that became a constant, if it outlives the trace."""
        self._arrays.append([])
        while isinstance(array, np.ndarray):
            self._arrays[-1].append(weakref.ref(array))
            array = array.base

    def finish(self) -> None:
        """Adds the guards that can be made only at the end."""
        for views in self._arrays:
            array = next((found for ref in views if (found := ref()) is not None), None)
            if array is not None:
                self._reads.array(array, f"a captured array of shape {array.shape}")
