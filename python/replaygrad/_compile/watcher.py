"""Collects guards on the objects that a trace can read, and notices when the trace changes them."""

import functools
import io
import os
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _core
from .context import Watched, WatchedDict
from .draws import Draws
from .floats import TracedFloat
from .guards import ABSENT, ATOMS, Guard, Site, holds_array, is_stored

# How far below an object that is used whole its parts are guarded.
_DEPTH = 3
# Code that mentions one of these may read any attribute.
_REFLECTION = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))
# A container that is only added to is not read.
_WRITE_ONLY = frozenset(("append", "appendleft", "extend", "add"))
_OPAQUE = (*ATOMS, _core.TensorBase, np.ndarray, TracedFloat)


def is_library(module: str) -> bool:
    """Whether a module is one whose state the user does not change between calls."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("replaygrad", "numpy")
    # The user's own `trace.py` or `code/` hides the standard module of that name.
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(os.path.dirname(functools.__file__))


def _is_library_part(value: object) -> bool:
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    return isinstance(value, type) and is_library(value.__module__)


def _dict_of(value: object) -> dict[str, Any]:
    found = getattr(value, "__dict__", None)
    return found if isinstance(found, dict) else {}


class Watcher:
    """The guards of one trace.

    An object is lasting if it was reached from something that was there before the trace. A change
    to a lasting object is an error. Any other may be the trace's own, and just loses its guards.
    """

    def __init__(self) -> None:
        self.draws = Draws()
        # Lasting iterators that the code can advance. No guard can tell how far they have got.
        self.iterators: list[tuple[str, Site | None]] = []
        self._guards: dict[tuple[int, str, object], Guard] = {}
        self._lasting: dict[int, object] = {}
        self._visited: dict[tuple[int, object], object] = {}
        self._ignored: dict[int, object] = {}
        # Objects that were passed on, whose attributes any code of the trace may have read.
        self._whole: dict[int, tuple[object, str]] = {}
        self._arrays: list[weakref.ref[Any]] = []

    def mark_lasting(self, value: object) -> None:
        """Notes that `value`, and whatever it would pass to a function, predates the trace."""
        if isinstance(value, _OPAQUE) or id(value) in self._lasting:
            return
        self._lasting[id(value)] = value
        parts: Iterable[object] = ()
        if isinstance(value, MethodType):
            parts = value.__self__, value.__func__
        elif isinstance(value, functools.partial):
            parts = value.func, *value.args, *value.keywords.values()
        elif isinstance(value, FunctionType):
            parts = *(value.__defaults__ or ()), getattr(value, "__wrapped__", None)
        elif isinstance(value, tuple):
            parts = value
        for part in parts:
            self.mark_lasting(part)

    def guard(self, access: str, owner: object, key: object, label: str, site: Site | None) -> Any:
        """Guards one fact, and returns its present value."""
        guard = self._guards.get((id(owner), access, key))
        if guard is None or (guard.is_quiet and holds_array(guard.value)):
            guard = self._guards[id(owner), access, key] = Guard(access, owner, key, label, site)
            guard.is_quiet = isinstance(owner, WatchedDict) and not holds_array(guard.value)
        guard.site = guard.site or site
        if id(owner) in self._lasting:
            self.mark_lasting(guard.value)
        return guard.value

    def add(self, guard: Guard) -> None:
        """Takes a guard on a lasting owner."""
        self._lasting[id(guard.owner)] = guard.owner
        self._guards.setdefault((id(guard.owner), guard.access, guard.key), guard)

    def guard_list(self, owner: list[Any], label: str) -> None:
        """Guards the elements of a lasting list."""
        self.mark_lasting(owner)
        self.guard("elements", owner, None, label, None)

    def _guard_quietly(self, owner: dict[str, Any], label: str) -> None:
        """Guards the items of a lasting container whose holder announces its changes."""
        self._lasting[id(owner)] = owner
        for key in (*owner, ABSENT):
            access, name = ("length", label) if key is ABSENT else ("item", f"{label}.{key}")
            guard = Guard(access, owner, key, name, None)
            guard.is_quiet, guard.expected = True, guard.value
            self.add(guard)
            self.mark_lasting(guard.value)

    def watch_object(self, value: Watched) -> None:
        """Guards every attribute of a module or an optimizer, and of the modules below it."""
        if id(value) in self._ignored or not self._is_new(value, None):
            return
        self.mark_lasting(value)
        self._guard_quietly(vars(value), type(value).__name__)
        if "_kinds" in vars(value):
            self._guard_quietly(vars(value)["_kinds"], type(value).__name__)
        for part in list(vars(value).values()):
            if isinstance(part, Watched):
                self.watch_object(part)

    def refresh(self, owner: object) -> None:
        """Renews the guards on a container that the library has filled outside the trace."""
        for key, old in list(self._guards.items()):
            if old.owner is owner:
                del self._guards[key]
                self.guard(old.access, owner, old.key, old.label, old.site)

    def _forget(self, owner: object) -> None:
        self._guards = {key: g for key, g in self._guards.items() if g.owner is not owner}
        self._visited = {key: v for key, v in self._visited.items() if v is not owner}

    def ignore(self, value: Watched) -> None:
        """Leaves unguarded a module that the trace itself is making."""
        self._ignored[id(value)] = value
        self._lasting.pop(id(value), None)
        self._lasting.pop(id(vars(value)), None)
        self._forget(vars(value))

    def watch_array(self, array: Any) -> None:
        """Guards the contents of an array that became a constant, if it outlives the trace."""
        self._arrays.append(weakref.ref(array))

    def follow(
        self,
        value: Any,
        steps: Iterable[tuple[bool, Any]],
        label: str,
        site: Site,
        names: Collection[str],
    ) -> None:
        """Guards a path of attributes and items from `value`, and then what it leads to."""
        for is_attribute, key in steps:
            if isinstance(value, _OPAQUE) or value is ABSENT or self.draws.watch(value, site):
                return
            if _is_library_part(value):
                value = getattr(value, key, None) if is_attribute else None
            elif is_attribute and is_stored(value, key):
                value = self._attribute(value, key, f"{label}.{key}", site)
            elif is_attribute and key in _WRITE_ONLY and isinstance(value, list | set | deque):
                return
            elif not is_attribute and _is_plain_item(value, key):
                value = self.guard("item", value, key, f"{label}[{key!r}]", site)
            else:
                break
            label += f".{key}" if is_attribute else f"[{key!r}]"
        self.use(value, label, site, names)

    def _attribute(self, owner: object, name: str, label: str, site: Site | None) -> Any:
        if isinstance(owner, Watched):
            self.watch_object(owner)
        if name in _dict_of(owner):
            if id(owner) in self._lasting:
                self._lasting[id(vars(owner))] = vars(owner)
            return self.guard("item", vars(owner), name, label, site)
        return self.guard("attribute", owner, name, label, site)

    def use(
        self, value: Any, label: str, site: Site | None, names: Collection[str], depth: int = _DEPTH
    ) -> None:
        """Guards a value that is used whole: a container's items, and an object's attributes that
        the code could name."""
        if isinstance(value, _OPAQUE) or value is ABSENT or depth == 0:
            return
        if self.draws.watch(value, site) or not self._is_new(value, id(names)):
            return
        if "next" in names and id(value) in self._lasting and _is_opaque_iterator(value):
            self.iterators.append((label, site))
        if isinstance(value, Watched):
            self.watch_object(value)
        for part, name in self._parts(value, label, site, names):
            if id(value) in self._lasting:
                self.mark_lasting(part)
            self.use(part, name, site, names, depth - (not isinstance(part, Watched)))

    def _parts(
        self, value: Any, label: str, site: Site | None, names: Collection[str]
    ) -> list[tuple[object, str]]:
        if getattr(type(value), "_guards_itself", False):
            return []
        if isinstance(value, dict):
            self.guard("length", value, None, f"the length of {label}", site)
            items = [
                (key, f"{label}[{key!r}]" if isinstance(key, ATOMS) else label) for key in value
            ]
            return [(self.guard("item", value, key, name, site), name) for key, name in items]
        if isinstance(value, list | set | deque | tuple):
            if not isinstance(value, tuple):
                self.guard("elements", value, None, label, site)
            return [(item, f"an item of {label}") for item in value if not isinstance(item, ATOMS)]
        if isinstance(value, FunctionType | MethodType) or _is_library_part(value):
            return []
        self._whole.setdefault(id(value), (value, label))
        if not _REFLECTION.isdisjoint(names) and not isinstance(value, ModuleType | type):
            names = [*_dict_of(value), *getattr(type(value), "__slots__", ()), *names]
        present = [name for name in names if is_stored(value, name) and hasattr(value, name)]
        named = [(name, f"{label}.{name}") for name in present if not name.startswith("__")]
        return [(self._attribute(value, name, full, site), full) for name, full in named]

    def _is_new(self, value: object, purpose: object) -> bool:
        is_new = (id(value), purpose) not in self._visited
        self._visited[id(value), purpose] = value
        return is_new

    def finish(self, names: frozenset[str]) -> tuple[list[Guard], list[Guard]]:
        """Returns the guards that hold, and the broken ones on lasting objects. `names` are those
        that any code of the trace mentions."""
        for value, label in list(self._whole.values()):
            self.use(value, label, None, names, 2)
        guarded = {id(guard.value) for guard in self._guards.values() if not guard.is_quiet}
        for array in (ref() for ref in self._arrays):
            if array is not None and id(array) not in guarded:
                guarded.add(id(array))
                self.guard("item", [array], 0, f"a captured array of shape {array.shape}", None)
        kept, broken = [], []
        for guard in self._guards.values():
            is_lasting = id(guard.owner) in self._lasting
            if not guard.holds():
                broken += [guard] * is_lasting
            elif is_lasting or not _is_of_trace(guard.value):
                kept.append(guard)
        return kept, broken


def _is_opaque_iterator(value: object) -> bool:
    is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
    return is_iterator and is_library(type(value).__module__)


def _is_plain_item(container: object, key: object) -> bool:
    if isinstance(container, list):
        return type(key) is int and 0 <= key < len(container)
    return isinstance(container, dict) and not getattr(container, "_guards_itself", False)


def _is_of_trace(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_is_of_trace, value))
    return type(value) is TracedFloat or (isinstance(value, _core.TensorBase) and value._is_traced)
