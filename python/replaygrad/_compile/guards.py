"""One fact about Python state that a plan depends on."""

from collections import OrderedDict, deque
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core

ABSENT: Any = object()

# Values with no parts that could change.
ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic, range)

# The containers whose length and elements a guard reads, past any override of a subclass.
_CONTAINERS = (OrderedDict, dict, list, set, deque)

# What a guard reads: the address of an owner, the way in, and a key. The ways are "attribute",
# "item" (of a dict or a list, past any override), "length", "elements", "call" (of a function, with
# the key for its arguments) and "empty" (whether the items that the key names are empty dicts).
Slot: TypeAlias = tuple[int, str, Any]


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def snapshot(value: object) -> object:
    """Returns a value that stays as `value` is now, as far as `_core.same` compares."""
    if issubclass(type(value), np.ndarray):
        return np.array(value, order="C")
    if type(value) is tuple and holds_array(value):
        return tuple(map(snapshot, value))
    return value


def holds_array(value: object) -> bool:
    """Whether `_core.same` would compare the contents of an array in it."""
    if type(value) is tuple:
        return any(map(holds_array, value))
    return issubclass(type(value), np.ndarray)


def read(access: str, owner: Any, key: Any) -> Any:
    """Returns what is in a slot, or `ABSENT`."""
    try:
        if access == "item":
            if isinstance(owner, list):
                return list.__getitem__(owner, key)
            return dict.get(owner, key, ABSENT) if isinstance(owner, dict) else owner[key]
        if access == "attribute":
            return getattr(owner, key)
        if access == "empty":
            return all(owner[name] == {} for name in key)
        if access == "call":
            return owner(*key)
        kind: Any = next(base for base in type(owner).__mro__ if base in _CONTAINERS)
        return kind.__len__(owner) if access == "length" else tuple(kind.__iter__(owner))
    except (AttributeError, LookupError, ValueError):
        return ABSENT


class Guard:
    """A slot, and what was in it when the trace first read it."""

    __slots__ = ("access", "expected", "is_announced", "key", "label", "owner")

    def __init__(self, access: str, owner: object, key: object, label: str, expected: object):
        self.access, self.owner, self.key, self.label = access, owner, key, label
        self.expected = expected
        # Its owner announces changes, so it need not be checked while none has been announced.
        self.is_announced = False

    def found(self) -> Any:
        """Returns what is in the slot now."""
        return read(self.access, self.owner, self.key)

    def holds(self) -> bool:
        """Whether the state is as it was."""
        return _core.same(self.found(), self.expected)

    def native(self) -> tuple[str, object, object, tuple[object, ...]]:
        """Returns it in the form that `_core.Entry` takes."""
        expected = () if self.expected is ABSENT else (self.expected,)
        return self.access, self.owner, self.key, expected
