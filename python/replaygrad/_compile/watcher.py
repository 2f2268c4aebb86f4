"""Collects guards on the objects that a trace can read, and notices when the trace changes them."""

import functools
import gc
import weakref
from collections import deque
from collections.abc import Collection, Iterable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _core
from .._base.watched import Watched, WatchedDict
from .._tensors.stand_ins import StandIn
from .draws import Draws
from .guards import ABSENT, ATOMS, Guard, Site, holds_array, is_stored
from .kinds import dict_of, is_library_part, is_of_trace, is_opaque_iterator, is_plain_item
from .probes import probe_of

# How far below an object that is used whole its parts are guarded.
_DEPTH = 3
# Code that mentions one of these may read any attribute.
_REFLECTION = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))
# Code that mentions one of these may notice an attribute that is added later.
_PROBING = _REFLECTION | {"hasattr", "dir", "AttributeError"}
# A container that is only added to is not read.
_WRITE_ONLY = frozenset(("append", "appendleft", "extend", "add"))
# These cost no depth.
_NO_LEVEL = (Watched, functools.partial)
_OPAQUE = (*ATOMS, _core.TensorBase, StandIn)


class Watcher:
    """The guards of one trace.

    An object is preexisting if it was reached from something that was there before the trace. A
    change to such an object is an error. Any other may be the trace's own, and just loses its
    guards.
    """

    def __init__(self) -> None:
        self.draws = Draws()
        # Preexisting iterators that the code can advance. No guard can tell how far they have got.
        self.iterators: list[tuple[str, Site | None]] = []
        self._guards: dict[tuple[int, str, object], Guard] = {}
        self._preexisting: dict[int, object] = {}
        self._visited: dict[tuple[int, object], object] = {}
        self._ignored: dict[int, object] = {}
        # Objects that were passed on, whose attributes any code of the trace may have read.
        self._whole: dict[int, tuple[object, str]] = {}
        # Each array that was read, and then the arrays that it is a view of.
        self._arrays: list[list[weakref.ref[Any]]] = []
        self._compared: set[int] = set()

    def mark_preexisting(self, value: object) -> None:
        """Notes that `value`, and whatever it would pass to a function, predates the trace."""
        if id(value) in self._preexisting or isinstance(value, _OPAQUE):
            return
        self._preexisting[id(value)] = value
        parts: Iterable[object] = ()
        if isinstance(value, MethodType):
            parts = value.__self__, value.__func__
        elif isinstance(value, functools.partial):
            parts = value.func, *value.args, value.keywords, *value.keywords.values()
        elif isinstance(value, FunctionType):
            defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
            parts = *defaults, getattr(value, "__wrapped__", None)
        elif isinstance(value, tuple):
            parts = value
        for part in parts:
            self.mark_preexisting(part)

    def guard(self, access: str, owner: object, key: object, label: str, site: Site | None) -> Any:
        """Guards one fact, and returns its present value."""
        guard = self._guards.get((id(owner), access, key))
        if guard is None or (guard.is_announced and holds_array(guard.value)):
            guard = self._guards[id(owner), access, key] = Guard(access, owner, key, label, site)
            guard.is_announced = isinstance(owner, WatchedDict) and not holds_array(guard.value)
        guard.site = guard.site or site
        if isinstance(guard.value, np.ndarray):
            self._compared.add(id(guard.value))
        if id(owner) in self._preexisting:
            self.mark_preexisting(guard.value)
        return guard.value

    def add(self, guard: Guard) -> None:
        """Takes a guard on a preexisting owner."""
        self._preexisting[id(guard.owner)] = guard.owner
        self._guards.setdefault((id(guard.owner), guard.access, guard.key), guard)

    def guard_list(self, owner: list[Any], label: str) -> None:
        """Guards the elements of a preexisting list."""
        self.mark_preexisting(owner)
        self.guard("elements", owner, None, label, None)

    def _guard_announced_items(self, owner: dict[str, Any], label: str) -> None:
        """Guards the items of a preexisting container whose holder announces its changes."""
        self._preexisting[id(owner)] = owner
        for key in (*owner, ABSENT):
            access, name = ("length", label) if key is ABSENT else ("item", f"{label}.{key}")
            guard = Guard(access, owner, key, name, None)
            guard.is_announced, guard.expected = True, guard.value
            self.add(guard)
            self.mark_preexisting(guard.value)

    def watch_object(self, value: Watched) -> None:
        """Guards every attribute of a module or an optimizer, and of the modules below it."""
        if (id(value), None) in self._visited or id(value) in self._ignored:
            return
        self._visited[id(value), None] = value
        self.mark_preexisting(value)
        self._guard_announced_items(vars(value), type(value).__name__)
        if "_kinds" in vars(value):
            self.guard("attribute", type(value), "forward", f"{type(value).__name__}.forward", None)
            self._guard_announced_items(vars(value)["_kinds"], type(value).__name__)
        for part in list(vars(value).values()):
            if isinstance(part, Watched):
                self.watch_object(part)

    def refresh(self, owner: object, keys: Iterable[object]) -> None:
        """Renews the guards on a dict whose `keys` the library has written outside the trace."""
        for access, key in (("length", None), ("elements", None), *[("item", k) for k in keys]):
            if (old := self._guards.pop((id(owner), access, key), None)) is not None:
                self.guard(access, owner, key, old.label, old.site)

    def _forget(self, owner: object) -> None:
        self._guards = {key: g for key, g in self._guards.items() if g.owner is not owner}
        self._visited = {key: v for key, v in self._visited.items() if v is not owner}

    def ignore(self, value: Watched) -> None:
        """Leaves unguarded a module that the trace itself is making."""
        self._ignored[id(value)] = value
        self._preexisting.pop(id(value), None)
        self._preexisting.pop(id(vars(value)), None)
        self._forget(vars(value))

    def watch_array(self, array: Any) -> None:
        """Guards the contents of an array that became a constant, if it outlives the trace."""
        self._arrays.append([])
        while isinstance(array, np.ndarray):
            self._arrays[-1].append(weakref.ref(array))
            array = array.base

    def _guard_array(self, array: Any, label: str, site: Site | None) -> None:
        if id(array) not in self._compared:
            holder = [array]
            self.mark_preexisting(holder)
            self.guard("item", holder, 0, label, site)

    def watch_method(self, owner: object, name: str, site: Site | None) -> None:
        """Guards the method or property that `name` finds on an instance or a class."""
        cls = owner if isinstance(owner, type) else type(owner)
        home = next((base for base in cls.__mro__ if name in vars(base)), None)
        if home is None or is_library_part(cls):
            return
        label, member = f"{cls.__name__}.{name}", vars(home)[name]
        if isinstance(member, FunctionType | property | staticmethod):
            self.guard("attribute", cls, name, label, site)
        else:
            # Any other descriptor may give a new object each time, so read the class's own dict.
            self.guard("item", gc.get_referents(vars(home))[0], name, label, site)
        is_open = (
            isinstance(getattr(owner, "__dict__", None), dict) and id(owner) in self._preexisting
        )
        is_hidable = isinstance(member, FunctionType) and not name.startswith("__")
        if is_open and is_hidable and not isinstance(owner, Watched):
            self.guard("item", vars(owner), name, label, site)

    def watch_function(self, function: FunctionType, site: Site) -> None:
        """Guards the parts of a function that reloading its module in a notebook replaces."""
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                label = f"{function.__name__}.{name}"
                self.guard("attribute", function, name, label, site)
        for name in function.__kwdefaults__ or ():
            self.guard("item", function.__kwdefaults__, name, f"the default of {name}", site)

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
            if isinstance(value, np.ndarray):
                break
            if isinstance(value, _OPAQUE) or value is ABSENT or self.draws.watch(value, site):
                return
            if is_library_part(value):
                value = getattr(value, key, None) if is_attribute else None
            elif is_attribute and is_stored(value, key):
                owner, value = value, self._attribute(value, key, f"{label}.{key}", site)
                # A write into `vars(module)` is not announced, so settings are always compared.
                guard = self._guards.get((id(dict_of(owner)), "item", key))
                if guard is not None and isinstance(value, ATOMS) and key != "training":
                    guard.is_announced = False
            elif is_attribute and key in _WRITE_ONLY and isinstance(value, list | set | deque):
                return
            elif not is_attribute and is_plain_item(value, key):
                value = self.guard("item", value, key, f"{label}[{key!r}]", site)
            else:
                if is_attribute:
                    self.watch_method(value, key, site)
                break
            label += f".{key}" if is_attribute else f"[{key!r}]"
        self._note_iterator(value, label, site)
        self.use(value, label, site, names)

    def _note_iterator(self, value: object, label: str, site: Site | None) -> None:
        if id(value) in self._preexisting and is_opaque_iterator(value):
            self.iterators.append((label, site))

    def _attribute(self, owner: object, name: str, label: str, site: Site | None) -> Any:
        if isinstance(owner, Watched):
            self.watch_object(owner)
        if name in dict_of(owner):
            if id(owner) in self._preexisting:
                self._preexisting[id(vars(owner))] = vars(owner)
            return self.guard("item", vars(owner), name, label, site)
        return self.guard("attribute", owner, name, label, site)

    def use(
        self, value: Any, label: str, site: Site | None, names: Collection[str], depth: int = _DEPTH
    ) -> None:
        """Guards a value that is used whole: a container's items, and an object's attributes that
        the code could name."""
        if isinstance(value, _OPAQUE) or value is ABSENT or depth == 0:
            return
        if isinstance(value, np.ndarray):
            if id(value) in self._preexisting:
                self._guard_array(value, label, site)
            else:
                self.watch_array(value)
            return
        if self.draws.watch(value, site) or not self._is_new(value, id(names)):
            return
        if "next" in names:
            self._note_iterator(value, label, site)
        if isinstance(value, Watched):
            self.watch_object(value)
        parts = self._parts(value, label, site, names)
        if isinstance(value, dict | list | set | deque | tuple) and dict_of(value):
            self._whole.setdefault(id(value), (value, label))
            named = [(name, f"{label}.{name}") for name in names if name in vars(value)]
            parts += [(self._attribute(value, name, full, site), full) for name, full in named]
        for part, name in parts:
            if id(value) in self._preexisting:
                self.mark_preexisting(part)
            self.use(part, name, site, names, depth - (not isinstance(part, _NO_LEVEL)))

    def _parts(
        self, value: Any, label: str, site: Site | None, names: Collection[str]
    ) -> list[tuple[object, str]]:
        if getattr(type(value), "_guards_itself", False):
            return []
        if isinstance(value, dict):
            access = "elements" if len(value) > 1 else "length"
            self.guard(access, value, None, f"the keys of {label}", site)
            items = [
                (key, f"{label}[{key!r}]" if isinstance(key, ATOMS) else label) for key in value
            ]
            return [(self.guard("item", value, key, name, site), name) for key, name in items]
        if isinstance(value, list | set | deque | tuple):
            if not isinstance(value, tuple):
                self.guard("elements", value, None, label, site)
            return [(item, f"an item of {label}") for item in value if not isinstance(item, ATOMS)]
        if isinstance(value, weakref.ref):
            return [(value(), label)]
        if isinstance(value, functools.partial):
            bound = value.keywords, *value.args
            return [(x, f"an argument of {label}") for x in bound if not isinstance(x, Watched)]
        if isinstance(value, BuiltinMethodType):
            return [] if value.__name__ in _WRITE_ONLY else [(value.__self__, label)]
        if isinstance(value, FunctionType | MethodType) or is_library_part(value):
            return []
        probe = probe_of(value) if id(value) in self._preexisting else None
        if probe is not None and not isinstance(value, Watched):
            if self._is_new(value, "contents"):
                self.add(Guard("attribute", probe, "contents", f"the contents of {label}", site))
            return [(item, f"an item of {label}") for item in probe.parts()]
        self._whole.setdefault(id(value), (value, label))
        if not _REFLECTION.isdisjoint(names) and not isinstance(value, ModuleType | type):
            names = [*dict_of(value), *getattr(type(value), "__slots__", ()), *names]
        present = [name for name in names if is_stored(value, name) and hasattr(value, name)]
        named = [(name, f"{label}.{name}") for name in present if not name.startswith("__")]
        return [(self._attribute(value, name, full, site), full) for name, full in named]

    def _is_new(self, value: object, purpose: object) -> bool:
        is_new = (id(value), purpose) not in self._visited
        self._visited[id(value), purpose] = value
        return is_new

    def _guard_added_attributes(self, names: frozenset[str]) -> None:
        """Guards the attributes that were put on tensors, and the absence of further ones."""
        holders = [pair for key, pair in self._whole.items() if key in self._preexisting]
        for guard in list(self._guards.values()):
            for value in guard.value if type(guard.value) is tuple else (guard.value,):
                if isinstance(value, _core.TensorBase) and not is_of_trace(value):
                    holders.append((value, guard.label))
                    for name in names & dict_of(value).keys():
                        label = f"{guard.label}.{name}"
                        self.use(self._attribute(value, name, label, None), label, None, names)
        if not _PROBING.isdisjoint(names):
            for value, label in holders:
                is_open = isinstance(getattr(value, "__dict__", None), dict)
                if is_open and not isinstance(value, Watched):
                    self.guard("length", vars(value), None, f"the attributes of {label}", None)

    def finish(self, names: frozenset[str]) -> tuple[list[Guard], list[Guard]]:
        """Returns the guards that hold, and the broken ones on preexisting objects. `names` are
        those that any code of the trace mentions."""
        # A guarded string may be the name that `getattr` is given.
        if "getattr" in names:
            names |= {guard.value for guard in self._guards.values() if type(guard.value) is str}
        for value, label in list(self._whole.values()):
            self.use(value, label, None, names, 2)
        self._guard_added_attributes(names)
        for views in self._arrays:
            array = next((found for ref in views if (found := ref()) is not None), None)
            if array is not None:
                self._guard_array(array, f"a captured array of shape {array.shape}", None)
        kept, broken = [], []
        for guard in self._guards.values():
            is_preexisting = id(guard.owner) in self._preexisting
            if not guard.holds():
                broken += [guard] * is_preexisting
            elif is_preexisting or not is_of_trace(guard.value):
                kept.append(guard)
        return kept, broken
