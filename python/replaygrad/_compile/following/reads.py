"""The guards of one trace. A read of a slot of an outside object gives one, unless the trace has
written that slot, or the slot is a [variable](../variables.py)."""

import functools
from collections import deque
from collections.abc import Callable, Iterable
from types import WrapperDescriptorType
from typing import Any

from ... import _core
from ..._base.watched import Watched
from ..guards import ABSENT, Guard, Slot, read, snapshot
from ..kinds import dict_of, is_users_class
from ..variables import Variables, as_opened, can_vary, is_unchanged
from .changes import Changes, Effect, Place
from .origins import Origins, item_label


class Reads:
    """Each method is for an owner from outside the trace."""

    def __init__(self, origins: Origins, changes: Changes, variables: Variables) -> None:
        self._origins, self._changes, self.variables = origins, changes, variables
        self.guards: dict[Slot, Guard] = {}
        # Guards on the keys of dicts that had been written, which are read once that is undone.
        self._late: list[Guard] = []
        # For some dicts, by their addresses, what reads an item in place of a guard, or else gives
        # `ABSENT`.
        self.readers: dict[int, Callable[[Any], Any]] = {}

    def guard(self, access: str, owner: object, key: object, label: str) -> Any:
        """Guards a slot, and returns what is in it."""
        value, slot = read(access, owner, key), (id(owner), access, key)
        if not self._changes.is_written(slot) and value is not self.variables.made.get(slot, self):
            if slot not in self.guards:
                self.guards[slot] = Guard(access, owner, key, label, value)
            self._origins.mark(value, label)
        return value

    def read(self, access: str, owner: object, key: object, label: str) -> Any:
        """As `guard`, but a variable slot gives its stand-in."""
        slot = id(owner), access, key
        if slot[0] in self.readers and (value := self.readers[slot[0]](key)) is not ABSENT:
            return value
        if slot in self.variables.known and not self._changes.is_written(slot):
            value = read(access, owner, key)
            if slot not in self.variables.made and self._origins.is_outside(value):
                self.variables.met_twice.add(id(value))
            stand_in = self.variables.stand_in(slot, owner, value)
            if stand_in is value:
                self._origins.mark(value, label)
            if stand_in is not ABSENT:
                return stand_in
        return self.guard(access, owner, key, label)

    def plant(self, owner: Any, key: Any, label: str) -> Any:
        """As `read` of an item, for code with no hooks, which then finds any stand-in there."""
        value = self.read("item", owner, key, label)
        if value is not read("item", owner, key):
            self._changes.borrow(Place.item(owner, key, label), value)
        return value

    def attributes(self, owner: object, label: str) -> None:
        """Guards which dict holds an instance's attributes, since a setter may replace it."""
        if (id(owner), "attribute", "__dict__") in self.guards:
            return
        self._origins.mark(dict_of(owner), f"vars({label})")
        kind = type(owner)
        is_plain = is_users_class(kind) and not issubclass(kind, type | Watched | _core.TensorBase)
        if is_plain and type(kind.__getattribute__) is WrapperDescriptorType:
            self.guard("attribute", owner, "__dict__", f"vars({label})")

    def length(self, container: Any, label: str) -> Any:
        """Returns the length of a dict, a list, a set or a deque."""
        changes, added = self._changes, 0
        waiting = changes.waiting.get(id(container), ())
        if waiting and (isinstance(container, set) or getattr(container, "maxlen", None)):
            return len(self.elements(container, label, plants=True))
        count = first = read("length", container, None)
        count += sum(len(items[0]) if "extend" in add.__name__ else 1 for add, items in waiting)
        if id(container) in changes.settled:
            return count
        if isinstance(container, dict):
            for slot, old in changes.written.get(id(container), {}).items():
                added += dict.__contains__(container, slot[2]) - (old is not ABSENT)
                if slot not in self.variables.made:
                    self.guards.setdefault(slot, Guard("item", container, slot[2], label, old))
        slot, first = (id(container), "length", None), first - added
        stand_in = self.variables.stand_in(slot, container, first)
        if stand_in is ABSENT:
            label = f"the length of {label}"
            self.guards.setdefault(slot, Guard("length", container, None, label, first))
            return count
        return stand_in + (count - first) if count != first else stand_in

    def items(self, container: dict[Any, Any], label: str, plants: bool = False) -> list[Any]:
        """Guards all of a dict, and returns its keys and values."""
        slot = id(container), "elements", None
        if id(container) not in self._changes.settled and slot not in self.guards:
            keys = read("elements", container, None)
            self.guards[slot] = Guard("elements", container, None, f"the keys of {label}", keys)
            if id(container) in self._changes.written:
                self._late.append(self.guards[slot])
        get = self.plant if plants else functools.partial(self.guard, "item")
        for key in list(dict.keys(container)):
            if not self._changes.is_written((id(container), "item", key)):
                self._origins.mark(key, label)
                get(container, key, item_label(label, key))
        return [*dict.keys(container), *dict.values(container)]

    def elements(self, container: Any, label: str, plants: bool = False) -> list[Any]:
        """Guards all of a list, a set or a deque, and returns its elements."""
        changes, slot = self._changes, (id(container), "elements", None)
        if id(container) in changes.settled:
            pass
        elif plants and slot in self.variables.known and not isinstance(container, set):
            self._plant_elements(container, label)
        elif (id(container), "planted", None) not in self.guards:
            first = list(read("elements", container, None))
            for (_, _, index), old in changes.written.get(id(container), {}).items():
                first[index] = old
            self.guards.setdefault(slot, Guard("elements", container, None, label, tuple(first)))
            self._origins.mark(tuple(first), f"an item of {label}")
        if waiting := changes.waiting.pop(id(container), None):
            changes.rewrite(container, lambda: [add(container, *items) for add, items in waiting])
        return list(read("elements", container, None))

    def _plant_elements(self, container: Any, label: str) -> None:
        variables, slot = self.variables, (id(container), "planted", None)
        if slot in self.guards:
            return
        elements = read("elements", container, None)
        self.guards[slot] = Guard("length", container, None, label, len(elements))
        for index, element in enumerate(elements):
            item = id(container), "item", index
            if self._changes.is_written(item):
                continue
            stand_in = variables.element(item, container, element)
            if stand_in is element:
                self._origins.mark(element, f"an item of {label}")
            else:
                self._changes.borrow(Place.item(container, index, label), stand_in)

    def array(self, array: Any, label: str) -> None:
        """Guards the contents of an array."""
        slot = id(array), "contents", None
        if slot not in self.guards:
            self.guards[slot] = Guard("item", [array], 0, label, snapshot(array))

    def forget(self, owner: object, keys: Iterable[object]) -> None:
        """Renews the guards on a dict whose `keys` the library has written for good."""
        for access, key in (("length", None), ("elements", None), *[("item", k) for k in keys]):
            if (old := self.guards.pop((id(owner), access, key), None)) is not None:
                self.guard(access, owner, key, old.label)

    def effects(self) -> list[Effect]:
        """Returns the effects, without the stores that leave a slot as the trace found it."""

        def is_needed(slot: Any, effect: Effect) -> bool:
            if type(slot) is not tuple or slot in self._changes.deleted:
                return True
            guard = self.guards.get(slot)
            old = self.variables.made.get(slot, guard.expected if guard else ABSENT)
            return not is_unchanged(old, effect.arguments[1])

        return [each for slot, each in self._changes.effects.items() if is_needed(slot, each)]

    def varying(self) -> Iterable[tuple[Slot, object]]:
        """Yields the slots that the trace both reads and changes, and which can be variables."""
        changes, tensors = self._changes, self.variables.dialect.variable_tensors
        for slot, guard in self.guards.items():
            if slot[1] in ("length", "elements"):
                is_changed = slot[0] in changes.settled or slot[0] in changes.waiting
                if is_changed and isinstance(guard.owner, list | deque):
                    yield slot, guard.owner
            elif (effect := changes.effects.get(slot)) and can_vary(guard.expected, tensors):
                is_librarys = guard.is_announced and not isinstance(
                    guard.expected, _core.TensorBase
                )
                if not (is_librarys or is_unchanged(guard.expected, effect.arguments[1])):
                    yield slot, guard.owner

    def opened(self) -> Iterable[tuple[Slot, object]]:
        """Yields a mark for each variable list to which the trace has done more than add."""
        variables, changes = self.variables, self._changes
        if variables.passed:
            guards = self.guards.values()
            held = (
                x
                for g in guards
                for x in (g.expected if type(g.expected) is tuple else [g.expected])
            )
            used = {*(x[0] for x in (*self.guards, *variables.made)), *map(id, held)}
            used.update(changes.written, changes.settled, variables.met_twice)
            for slot, value in variables.passed.items():
                if id(value) in used:
                    yield as_opened(slot), variables.known[slot]

    def finish(self) -> list[Guard]:
        """Returns the guards, once the trace's changes have been undone."""
        for guard in self._late:
            guard.expected = guard.found()
        return list(self.guards.values())
