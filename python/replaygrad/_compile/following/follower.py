"""What the hooks do on the thread of a trace: each instruction's own work, and the bookkeeping."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ... import _core
from ..._base.watched import WatchedDict
from ..._tensors.tensor import Tensor
from ..guards import ABSENT, Site
from ..kinds import is_namespace, is_opaque_iterator, is_users_class
from ..numbers import Numbers
from ..variables import Variables
from .attributes import Attributes
from .calls import Calls
from .changes import Announces, Changes, Place
from .hooks import IN_PLACE, Bystander, callers_globals
from .invocation import plain
from .origins import Origins
from .reads import Reads
from .swaps import Swaps, lookup
from .wholes import CONTAINERS, Wholes, is_read_by_library

__follows__ = True

_LOOP_METHODS = ("__next__", "__len__", "__getitem__", "keys")


def _holds_no_number(container: dict[Any, Any], key: object) -> bool:
    return type(dict.get(container, key)) not in (int, float)


def _lacks(container: dict[Any, Any], key: object) -> bool:
    return key not in container


class Follower(Bystander):
    """Follows one run of a function."""

    def __init__(self, numbers: Numbers, variables: Variables) -> None:
        self.dialect = variables.dialect
        self.numbers, self.origins, self.changes = numbers, Origins(self.dialect.tensors), Changes()
        self.reads = Reads(self.origins, self.changes, variables)
        self.swaps = Swaps(self.origins, self.reads)
        self.wholes = Wholes(self.origins, self.changes, self.reads, self.swaps, self.refuse)
        self.attributes, self.calls = Attributes(self), Calls(self)
        # The dicts that a call will change which has been left to each replay.
        self.deferred: list[object] = []
        # For the profile hook: whether a generator is being given a seed, and its own way back.
        self.is_seeding = False
        self.resume: Callable[[], None] = lambda: None
        # The first refusal, which the function may have caught.
        self.refusal: tuple[_core.TraceError, Site | None] | None = None

    def refuse(self, message: str) -> _core.TraceError:
        """Returns the error to raise for something that a replay could not repeat."""
        error = _core.TraceError(message)
        self.refusal = self.refusal or (error, self.site)
        return error

    def refuse_deferred(self) -> _core.TraceError:
        """Returns the error for a read of what is `deferred`."""
        return self.refuse(
            "the function uses a scheduler or its optimizer after scheduler.step(), which a replay "
            "calls last; move that call to the end, or out of the function"
        )

    # Variables.

    def get_global(self, value: Any, name: str) -> Any:
        # A built-in is guarded as absent, since a later cell of a notebook can hide it.
        found = self.reads.read("item", callers_globals(), name, name)
        return value if found is ABSENT else found

    def set_global(self, value: object, name: str) -> None:
        self.store(Place.item(callers_globals(), name, name), value)

    def delete_global(self, nothing: object, name: str) -> None:
        place = Place.item(callers_globals(), name, name)
        if self.reads.guard("item", place.owner, name, name) is ABSENT:
            raise NameError(f"name {name!r} is not defined")
        self.delete(place)

    def get_cell(self, operands: tuple[Any, CellType], name: str) -> Any:
        value, cell = operands
        return (
            value
            if self.origins.is_own(cell)
            else self.reads.read("attribute", cell, "cell_contents", name)
        )

    def set_cell(self, operands: tuple[object, CellType], name: str) -> None:
        value, cell = operands
        if self.origins.is_own(cell):
            cell.cell_contents = value
        else:
            self.store(
                Place("attribute", cell, "cell_contents", cell, setattr, delattr, name), value
            )

    def delete_cell(self, cell: CellType, name: str) -> None:
        if self.origins.is_own(cell):
            del cell.cell_contents
        else:
            self.delete(Place("attribute", cell, "cell_contents", cell, setattr, delattr, name))

    def import_from(self, operands: tuple[Any, object], name: str) -> Any:
        try:
            return self.get_attribute(operands[1], name)
        except AttributeError:
            return operands[0]

    def define(self, function: FunctionType, own_cells: tuple[str, ...]) -> FunctionType:
        self.origins.own(function)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name in own_cells:
                self.origins.own(cell)
        if function.__name__ != "__annotate__":
            self.swaps.swap(function)
        return function

    def store(self, place: Place, value: object) -> None:
        """Sets an outside slot."""
        self.changes.change(place, self.site, lambda: place.set(place.target, place.key, value))

    def delete(self, place: Place) -> None:
        """Empties an outside slot, or raises as Python does."""
        self.reads.guard(place.access, place.owner, place.key, place.label)
        self.changes.change(place, self.site, lambda: place.delete(place.target, place.key), True)

    def item_place(self, container: Any, key: object, label: str) -> Place:
        """Returns an item of an outside dict or list."""
        watched = self.wholes.watched.get(id(container))
        announces: Announces = isinstance(container, WatchedDict) and _holds_no_number
        if watched is not None:
            announces = is_read_by_library(watched, key) or _lacks
        return Place.item(container, key, label, announces)

    def special(self, owner: object, name: str) -> Callable[..., Any]:
        """Returns the special method through which Python would do an instruction."""
        self.swaps.method(type(owner), name)
        return self.callee(lookup(type(owner), name))  # type: ignore[no-any-return]

    # Attributes.

    def get_attribute(self, owner: Any, name: str) -> Any:
        return self.attributes.get(owner, name)

    def set_attribute(self, operands: tuple[Any, Any], name: str) -> None:
        value, owner = operands
        self.special(owner, "__setattr__")(owner, name, value)

    def delete_attribute(self, owner: Any, name: str) -> None:
        self.special(owner, "__delattr__")(owner, name)

    # Items and operators.

    def get_item(self, operands: tuple[Any, Any], detail: None = None) -> Any:
        owner, key = operands
        if issubclass(type(owner), self.origins.opaque):
            return owner[self._index(key)]
        if lookup(type(owner), "__getitem__") is ABSENT:
            return owner[key]
        return self.special(owner, "__getitem__")(owner, key)

    def set_item(self, operands: tuple[Any, Any, Any], detail: None = None) -> None:
        value, owner, key = operands
        if (
            issubclass(type(owner), self.origins.opaque)
            or lookup(type(owner), "__setitem__") is ABSENT
        ):
            self.use(value)
            owner[self._index(key)] = value
        else:
            self.special(owner, "__setitem__")(owner, key, value)

    def delete_item(self, operands: tuple[Any, Any], detail: None = None) -> None:
        owner, key = operands
        if lookup(type(owner), "__delitem__") is ABSENT:
            del owner[key]
        else:
            self.special(owner, "__delitem__")(owner, key)

    def _index(self, key: object) -> Any:
        self.use(key)
        return plain(key)

    def in_place(self, operands: tuple[Any, Any], symbol: str) -> Any:
        left, right = operands
        name = f"__{IN_PLACE[symbol]}__"
        if (
            not issubclass(type(left), self.origins.opaque)
            and lookup(type(left), name) is not ABSENT
        ):
            result = self.special(left, name)(left, right)
            if result is not NotImplemented:
                return result
        self.combine(operands, symbol[:-1])
        return getattr(operator, IN_PLACE[symbol])(left, right)

    def combine(self, operands: tuple[Any, Any], symbol: str) -> None:
        arrays = _core.TensorBase, np.ndarray, *self.dialect.tensors
        for operand, prefix in zip(operands, ("__", "__r"), strict=True):
            kind = type(operand)
            if issubclass(kind, self.origins.opaque):
                continue
            name = f"{prefix}{IN_PLACE[symbol + '='][1:]}__" if symbol else "__eq__"
            if self.swaps.method(kind, name):
                continue
            if (
                symbol in ("+", "*")
                and issubclass(kind, list | tuple)
                and not any(issubclass(type(x), arrays) for x in operands)
            ):
                self.iterate(operand)
            else:
                self.use(operand)

    def identify(self, operands: tuple[Any, Any], detail: None = None) -> tuple[Any, Any]:
        return self.reads.variables.identify(*operands)

    def as_key(self, container: Any, key: object) -> Any:
        """Returns what a container is to be asked for, which is never a stand-in."""
        variables = self.reads.variables
        if self.origins.is_outside(container):
            return plain(variables.real(key))
        is_tensor = type(key) is Tensor or issubclass(type(key), self.dialect.tensors)
        may_stand_in = is_tensor and isinstance(container, dict | set)
        if may_stand_in and not variables.reals.keys().isdisjoint(map(id, (key, *container))):
            return next((x for x in container if operator.is_(*variables.identify(key, x))), key)
        return plain(key)

    def contain(self, operands: tuple[Any, Any], detail: None = None) -> tuple[Any, Any]:
        item, container = operands
        kind = type(container)
        if not self.swaps.method(kind, "__contains__"):
            item = self.as_key(container, item) if issubclass(kind, dict | set) else item
            if issubclass(kind, dict) and self.origins.is_outside(container):
                self.calls.containers.dict_contains(container, item)
            elif is_namespace(kind) or issubclass(type(item), (*CONTAINERS, tuple)):
                self.use(operands)
            else:
                self.iterate(container)
        return item, container

    def iterate(self, value: Any, detail: None = None) -> Any:
        kind = type(value)
        if not issubclass(kind, self.origins.opaque):
            is_followed = self.swaps.method(kind, "__iter__")
            for name in _LOOP_METHODS if is_users_class(kind) else ():
                self.swaps.method(kind, name)
            if not is_followed or issubclass(kind, CONTAINERS):
                self.wholes.contents(value, plants=True)
        return value

    def use(self, value: Any, detail: None = None) -> Any:
        if not issubclass(type(value), self.origins.opaque):
            self.wholes.use(value)
        return value

    def match(self, value: Any, detail: None = None) -> Any:
        self.wholes.use(value, opens_objects=True)
        return value

    def enter(self, manager: Any, detail: None = None) -> Any:
        for name in ("__enter__", "__exit__"):
            self.swaps.method(type(manager), name)
        return manager

    def test(self, value: Any, detail: None = None) -> Any:
        kind = type(value)
        if issubclass(kind, self.origins.opaque):
            return value
        if self.swaps.method(kind, "__bool__") or self.swaps.method(kind, "__len__"):
            return value
        if issubclass(kind, CONTAINERS) and self.origins.is_outside(value):
            bool(self.reads.length(value, self.origins.label(value)))
            if id(value) in self.changes.waiting and not value:
                self.iterate(value)
        elif hasattr(kind, "__len__") and not is_opaque_iterator(value):
            self.iterate(value)
        return value

    def callee(self, function: Any, detail: None = None) -> Any:
        self.resume()
        return self.calls.callee(function)
