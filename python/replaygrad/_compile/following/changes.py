"""The changes that a trace makes to objects from outside it.

A change happens at once, so that all code sees it. It is undone when the trace ends, and is
repeated after each replay as an effect. Only these changes are undone, so those of other threads
and of signal handlers stay.
"""

import functools
import operator
from collections import Counter
from collections.abc import Callable
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any, NamedTuple

from ... import _core
from ..guards import ABSENT, Site, Slot, read
from ..kinds import is_of_trace

# A method of a container and its arguments.
Addition = tuple[Callable[..., Any], tuple[Any, ...]]
# Whether guards that are only checked after an announcement must hear of a change. A function
# decides that for each call, from the dict and the key before the change.
Announces = bool | Callable[[Any, Any], bool]


def native(kind: type, name: str) -> Any:
    """Returns a class's method as its nearest base that is written in C has it. No signal handler
    runs in the middle of that."""
    found = (vars(base).get(name) for base in kind.__mro__)
    return next(x for x in found if type(x) in (MethodDescriptorType, WrapperDescriptorType))


class Place(NamedTuple):
    """A slot, and how to change it: by `set(target, key, value)` and `delete(target, key)`."""

    access: str
    owner: Any
    key: Any
    # The owner, or for the dict of a class the class.
    target: object
    set: Callable[..., Any]
    delete: Callable[..., Any]
    label: str
    announces: Announces = False

    @staticmethod
    def item(owner: Any, key: object, label: str, announces: Announces = False) -> "Place":
        """Returns an item of a dict or a list."""
        put, delete = (native(type(owner), name) for name in ("__setitem__", "__delitem__"))
        return Place("item", owner, key, owner, put, delete, label, announces)

    @property
    def slot(self) -> Slot:
        """Its key among guards."""
        return id(self.owner), self.access, self.key

    def read(self) -> Any:
        """Returns what is in it now."""
        return read(self.access, self.owner, self.key)

    def discard(self) -> None:
        """Empties it."""
        if self.read() is not ABSENT:
            self.delete(self.target, self.key)

    def put_back(self, old: object, later_keys: list[Any]) -> None:
        """Gives it an earlier content, and in a dict its place before these keys."""
        if old is ABSENT:
            return self.discard()
        self.set(self.target, self.key, old)
        for key in later_keys:
            if (value := read("item", self.owner, key)) is not ABSENT:
                self.delete(self.target, key)
                self.set(self.target, key, value)


class Effect(NamedTuple):
    """The call `function(target, *arguments)`, which each replay makes."""

    function: Callable[..., Any]
    target: object
    arguments: tuple[Any, ...]
    site: Site | None
    announces: Announces = False


class _Store:
    """Takes back a change of one slot, unless someone else has written it since."""

    def __init__(self, place: Place, old: object, later_keys: list[Any]) -> None:
        self._place, self._old, self._later_keys = place, old, later_keys
        # What the change left there. It is empty if the change was cut short.
        self.new: tuple[object, ...] = ()

    def __call__(self) -> None:
        now = self._place.read()
        if not self.new or is_of_trace(now) or _core.same(now, *self.new):
            self._place.put_back(self._old, self._later_keys)


def _restore_dict(container: Any, before: dict[Any, Any], after: list[dict[Any, Any]]) -> None:
    """As `_restore_sequence`. `after` is empty if the change was cut short."""
    now = dict(dict.items(container))
    for left in after:
        before = {key: x for key, x in before.items() if key in now or key not in left}
        before.update((key, x) for key, x in now.items() if left.get(key, ABSENT) is not x)
    native(type(container), "clear")(container)
    for key, value in before.items():
        native(type(container), "__setitem__")(container, key, value)


def _restore_sequence(container: Any, before: list[Any], after: list[Any]) -> None:
    """Takes back the change from `before` to `after`, and keeps any that came later."""
    now = list(container)
    if after and (len(now) != len(after) - 1 or any(map(operator.is_not, now, after))):
        # `after` ends with a marker, so it is empty only if the change was cut short.
        surplus = Counter(map(id, now))
        surplus.subtract(map(id, after))
        kept, added = [], []
        for element in before:
            is_taken = surplus[id(element)] < 0
            surplus[id(element)] += is_taken
            kept += [element] * (not is_taken)
        for element in reversed(now):
            is_new = surplus[id(element)] > 0
            surplus[id(element)] -= is_new
            added += [element] * is_new
        before = kept + added[::-1]
    native(type(container), "clear")(container)
    native(type(container), "update" if isinstance(container, set) else "extend")(container, before)


class Changes:
    """The changes of one run of a function."""

    def __init__(self) -> None:
        # In order. One that a later store into its slot replaces has that slot for its key.
        self.effects: dict[object, Effect] = {}
        # For each owner, what was first in each slot that the trace has written.
        self.written: dict[int, dict[Slot, object]] = {}
        self.deleted: set[Slot] = set()
        # Containers whose contents all follow from guards and from the trace's own changes.
        self.settled: dict[int, object] = {}
        # Additions to containers that nothing has read since. They wait, so that another thread
        # which takes from a queue never meets a stand-in.
        self.waiting: dict[int, list[Addition]] = {}
        # The locks that the trace has taken and not yet released, once for each time.
        self.locks: list[Any] = []
        self._undoing: list[Callable[[], object]] = [self._release]
        self._latest: dict[Slot, _Store] = {}

    def _release(self) -> None:
        while self.locks:
            self.locks.pop().release()

    def _keep(self, place: Place, old: object, later_keys: list[Any]) -> None:
        self._latest[place.slot] = _Store(place, old, later_keys)
        self._undoing.append(self._latest[place.slot])

    def is_written(self, slot: Slot) -> bool:
        """Whether what is in a slot now is the trace's own doing."""
        return slot[0] in self.settled or slot in self.written.get(slot[0], ())

    def is_changed(self, container: object) -> bool:
        """Whether the trace has changed anything in a container."""
        return any(id(container) in x for x in (self.written, self.settled, self.waiting))

    def borrow(self, place: Place, stand_in: object) -> None:
        """Puts a stand-in into a slot for the length of the trace."""
        self._keep(place, place.read(), [])
        place.set(place.target, place.key, stand_in)
        self._latest[place.slot].new = (stand_in,)

    def before(self, place: Place, may_delete: bool = False) -> Any:
        """Makes ready to undo a change of one slot, and returns what is in it."""
        old = place.read()
        keys = list(place.owner) if may_delete and isinstance(place.target, dict) else []
        later = keys[keys.index(place.key) + 1 :] if keys and old is not ABSENT else []
        self._keep(place, old, later)
        return old

    def after(self, place: Place, old: object, site: Site | None) -> None:
        """Notes that a slot has been set or deleted."""
        slot, new = place.slot, place.read()
        self._latest[slot].new = (new,)
        self.written.setdefault(slot[0], {}).setdefault(slot, old)
        if new is ABSENT:
            self.deleted.add(slot)
            self.effects.pop(slot, None)
            call = (Place.discard, place, ())
        else:
            call = (place.set, place.target, (place.key, new))  # type: ignore[assignment]
        key = object() if new is ABSENT or slot[0] in self.settled else slot
        self.effects[key] = Effect(
            *call, site, bool(place.announces) if new is ABSENT else place.announces
        )

    def change(
        self, place: Place, site: Site | None, action: Callable[[], Any], may_delete: bool = False
    ) -> Any:
        """Runs an action that sets or deletes one slot, and returns its result."""
        old = self.before(place, may_delete)
        try:
            result = action()
        except Exception:
            if place.read() is old:
                self._undoing.pop()
            raise
        self.after(place, old, site)
        return result

    def found_changed(self, place: Place, old: object, site: Site | None) -> None:
        """Notes a change that code with no hooks has made to a slot."""
        self._keep(place, old, [])
        self.after(place, old, site)

    def rewrite(self, container: Any, action: Callable[[], Any], before: Any = None) -> Any:
        """Runs an action that may change all of a container, whose contents the caller has
        guarded. `before` is those contents, if the change has been made already."""
        self.settled[id(container)] = container
        after: list[Any] = []
        if isinstance(container, dict):
            ordered = ((key, dict.get(container, key)) for key in read("elements", container, None))
            items = dict(ordered if before is None else before)
            self._undoing.append(functools.partial(_restore_dict, container, items, after))
            try:
                return action()
            finally:
                after.append(dict(dict.items(container)))
        before = list(container) if before is None else before
        self._undoing.append(functools.partial(_restore_sequence, container, before, after))
        try:
            return action()
        finally:
            after += [*container, after]

    def add(self, effect: Effect) -> None:
        """Notes a call that each replay makes."""
        self.effects[object()] = effect

    def undo(self) -> None:
        """Leaves the objects as they were. An interrupt meanwhile is raised afterwards."""
        interrupt = None
        while self._undoing:
            count = len(self._undoing)
            try:
                while self._undoing:
                    self._undoing[-1]()
                    self._undoing.pop()
                _core.note_change()
            except BaseException as error:
                # What fails a second time is no interrupt, and is left out.
                if interrupt is not None and len(self._undoing) == count:
                    self._undoing.pop()
                interrupt = interrupt or error
        if interrupt is not None:
            _core.note_change()
            raise interrupt
