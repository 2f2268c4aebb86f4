"""The methods of dicts, lists, sets and deques from outside a trace, each with exact guards."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from ..._base.watched import WatchedDict
from ..guards import ABSENT, read
from ..numbers import read as pinned
from .changes import Effect, Place, native
from .origins import item_label

if TYPE_CHECKING:
    from .follower import Follower
    from .invocation import Call

__follows__ = True

# Those that only add, and so read nothing.
_ADDING = frozenset(("append", "appendleft", "add", "extend", "extendleft", "__iadd__"))
_READING = frozenset(
    (
        *("keys", "values", "items", "copy", "index", "count", "__iter__", "__reversed__"),
        *("__contains__", "__add__", "__mul__", "__or__", "union", "intersection", "difference"),
        *("issubset", "issuperset", "isdisjoint", "__getitem__", "__eq__", "__ne__", "__repr__"),
    )
)
# Those that a replay can call again with the same arguments.
_REPEATABLE = frozenset(
    (
        *("insert", "pop", "popleft", "remove", "discard", "reverse", "rotate", "move_to_end"),
        *("__setitem__", "__delitem__"),
    )
)


class Containers:
    """A method named `_dict_x` or `_list_x` makes a call of `x` with exact guards, or returns
    `ABSENT` if it cannot. Any other call reads the whole container."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._reads, self._changes = follower, follower.reads, follower.changes

    def _label(self, container: object) -> str:
        return self._follower.origins.label(container)

    def call(self, call: Call) -> Any:
        """Calls a method of an outside container."""
        name, container, args, kwargs = call.name, call.receiver, call.args, call.kwargs
        if name == "__len__":
            return pinned(self._reads.length(container, self._label(container)))
        if name == "clear":
            self._changes.waiting.pop(id(container), None)
            self._repeat(container, "clear", ())
            return self._changes.rewrite(container, call.make)
        own = getattr(
            self, f"_{'dict' if isinstance(container, dict) else 'list'}_{name.strip('_')}", None
        )
        result = own(call, container, *args) if own and args and not kwargs else ABSENT
        if result is not ABSENT:
            return result
        if name in _ADDING and len(args) == 1 and not isinstance(container, dict):
            return self._add(name, container, args[0])
        self._follower.iterate(container)
        for argument in (*args, *kwargs.values()):
            self._follower.swaps.callable(argument)
            if name not in _REPEATABLE or isinstance(args[0], slice):
                self._follower.iterate(argument)
        if name in _READING:
            return call.make()
        is_repeatable = (
            name in _REPEATABLE and not kwargs and not (args and isinstance(args[0], slice))
        )
        result = self._changes.rewrite(container, call.make)
        if is_repeatable:
            self._repeat(container, name, args)
        else:
            self.replace_contents(container)
        return result

    def _repeat(self, container: Any, name: str, args: tuple[Any, ...]) -> None:
        method, announces = native(type(container), name), self._announces(container)
        self._changes.add(Effect(method, container, args, self._follower.site, announces))

    def _announces(self, container: object) -> bool:
        return isinstance(container, WatchedDict) or id(container) in self._follower.wholes.watched

    def replace_contents(self, container: Any) -> None:
        """Has each replay give a container what it holds now."""
        self._repeat(container, "clear", ())
        if isinstance(container, dict):
            for pair in dict.items(container):
                self._repeat(container, "__setitem__", pair)
        else:
            self._repeat(
                container, "update" if isinstance(container, set) else "extend", (tuple(container),)
            )

    def _add(self, name: str, container: Any, added: Any) -> Any:
        if name in ("extend", "extendleft", "__iadd__"):
            added = tuple(self._follower.iterate(added))
        own = "extend" if name == "__iadd__" else name
        self._repeat(container, own, (pinned(added) if name == "add" else added,))
        self._changes.waiting.setdefault(id(container), []).append(
            (native(type(container), own), (added,))
        )
        # An iterator over it may be alive.
        is_seen = any(
            (id(container), x, None) in self._reads.guards for x in ("elements", "planted")
        )
        if is_seen or id(container) in self._changes.settled:
            self._follower.iterate(container)
        return container if name == "__iadd__" else None

    def _place(self, container: Any, key: object) -> Place:
        return self._follower.item_place(container, key, item_label(self._label(container), key))

    def _read(self, container: Any, key: object) -> Any:
        hash(key)
        return self._reads.read("item", container, key, item_label(self._label(container), key))

    def dict_contains(self, container: Any, key: object) -> bool:
        """Whether an outside dict has a key."""
        if getattr(type(container), "_guards_itself", False):
            return container.get(key, ABSENT) is not ABSENT
        return self._read(container, key) is not ABSENT

    def _dict_contains(self, call: Call, container: Any, key: object) -> Any:
        return self.dict_contains(container, key)

    def _dict_get(self, call: Call, container: Any, key: object, default: Any = None) -> Any:
        value = self._read(container, key)
        return default if value is ABSENT else value

    def _dict_getitem(self, call: Call, container: Any, key: object) -> Any:
        value = self._read(container, key)
        if value is not ABSENT:
            return value
        if self._follower.swaps.method(type(container), "__missing__"):
            return call.make()
        self._follower.swaps.callable(getattr(container, "default_factory", None))
        place = self._place(container, key)
        self._changes.before(place)
        value = call.make()
        if place.read() is not ABSENT:
            self._changes.after(place, ABSENT, self._follower.site)
        return value

    def _dict_setitem(self, call: Call, container: Any, key: object, value: object) -> None:
        hash(key)
        self._changes.change(self._place(container, key), self._follower.site, call.make)

    def _dict_delitem(self, call: Call, container: Any, key: object) -> None:
        self._follower.delete(self._place(container, key))

    def _dict_setdefault(self, call: Call, container: Any, key: object, default: Any = None) -> Any:
        value = self._read(container, key)
        if value is ABSENT:
            self._follower.store(self._place(container, key), default)
        return default if value is ABSENT else value

    def _dict_pop(self, call: Call, container: Any, key: object, *default: Any) -> Any:
        value = self._read(container, key)
        if value is ABSENT:
            return call.make()
        place = self._place(container, key)
        self._changes.change(place, self._follower.site, place.discard, may_delete=True)
        return value

    def update(self, container: Any, items: dict[Any, Any]) -> None:
        """Stores items in an outside dict, and reads nothing of it."""
        for key, value in items.items():
            self._follower.store(self._place(container, key), value)

    def _index(self, container: Any, index: Any) -> int | None:
        """Returns the place of an element that a guard can read by itself."""
        is_plain = isinstance(container, list) and type(index) is int
        if not is_plain or id(container) in self._changes.waiting:
            return None
        if index < 0:
            index += pinned(self._reads.length(container, self._label(container)))
        return index if index >= 0 and read("item", container, index) is not ABSENT else None

    def _list_getitem(self, call: Call, container: Any, index: Any) -> Any:
        if type(index) is int and index < 0 and not getattr(container, "maxlen", None):
            newest = self._changes.waiting.get(id(container), [])[index:]
            if len(newest) == -index and all(add.__name__ == "append" for add, _ in newest):
                return newest[0][1][0]
        place = self._index(container, index)
        return ABSENT if place is None else self._read(container, place)

    def _list_setitem(self, call: Call, container: Any, index: Any, value: object) -> Any:
        place = self._index(container, index)
        if place is None or isinstance(container, deque):
            return ABSENT
        # The list must be long enough on each call.
        bool(self._reads.length(container, self._label(container)) > place)
        self._follower.store(self._place(container, place), value)
        return None
