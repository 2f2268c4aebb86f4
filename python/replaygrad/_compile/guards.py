"""One fact about Python state that a plan depends on."""

from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .probes import Probe

ABSENT: Any = object()

# Values with no parts that could change.
ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic, range)


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def snapshot(value: object) -> object:
    """Returns a value that stays as `value` is now, as far as `_core.same` compares."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if type(value) is tuple and holds_array(value):
        return tuple(map(snapshot, value))
    return value


def holds_array(value: object) -> bool:
    """Whether the value can change with no assignment, by a write into an array."""
    return isinstance(value, np.ndarray) or (type(value) is tuple and any(map(holds_array, value)))


def is_stored(owner: object, name: str) -> bool:
    """Whether an attribute is plain data, which reads the same until it is assigned."""
    if name in getattr(owner, "__dict__", ()) and not isinstance(owner, type):
        return True
    for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if name in vars(cls):
            kind = type(vars(cls)[name])
            return kind is MemberDescriptorType or not hasattr(kind, "__get__")
    if hasattr(type(owner), "__getattr__"):
        return isinstance(_read("attribute", owner, name), ATOMS)
    return not isinstance(owner, type) or not hasattr(type, name)


def _read(access: str, owner: Any, key: Any) -> object:
    try:
        if access == "attribute":
            return getattr(owner, key)
        if access == "item":
            return dict.get(owner, key, ABSENT) if isinstance(owner, dict) else owner[key]
        return len(owner) if access == "length" else tuple(owner)
    except Exception:
        return ABSENT


class Guard:
    """An attribute, an item, the length or the elements of `owner`, as they were when first met."""

    __slots__ = (
        "_items",
        "access",
        "expected",
        "is_announced",
        "key",
        "label",
        "owner",
        "site",
        "value",
    )

    def __init__(self, access: str, owner: object, key: object, label: str, site: Site | None):
        self.access, self.owner, self.key = access, owner, key
        self.label, self.site = label, site
        self.value = _read(access, owner, key)
        self.expected = snapshot(self.value)
        is_whole = access in ("length", "elements")
        self._items = dict(dict.items(owner)) if is_whole and isinstance(owner, dict) else {}
        # Its owner announces changes, so it need not be checked while none has been announced.
        self.is_announced = False

    def holds(self) -> bool:
        """Whether the state is as it was."""
        return _core.same(_read(self.access, self.owner, self.key), self.expected)

    def restore(self) -> None:
        """Undoes the change, so that a refused trace leaves nothing of itself behind."""
        owner: Any = self.owner
        if isinstance(owner, Probe):
            return
        if isinstance(self.value, np.ndarray) and not _core.same(self.value, self.expected):
            self.value[...] = self.expected
        if self.access == "attribute" and self.value is ABSENT:
            delattr(owner, str(self.key))
        elif self.access == "attribute":
            setattr(owner, str(self.key), self.value)
        elif self.access == "elements" and not isinstance(owner, dict):
            owner.clear()
            getattr(owner, "update" if isinstance(owner, set) else "extend")(self.value)
        elif self.access != "item":
            owner.clear()
            for key, item in self._items.items():
                owner[key] = item
        elif self.value is ABSENT:
            owner.pop(self.key, None)
        else:
            owner[self.key] = self.value
        _core.note_change()

    def native(self) -> tuple[str, object, object, tuple[object, ...]]:
        """Returns it in the form that `_core.Entry` takes."""
        expected = () if self.expected is ABSENT else (self.expected,)
        return self.access, self.owner, self.key, expected
