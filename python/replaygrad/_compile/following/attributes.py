"""Reading, setting and deleting attributes as Python does, with the bookkeeping for each step."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._base.watched import Watched
from ..._tensors.stand_ins import StandIn
from ..guards import ABSENT, ATOMS
from ..kinds import dict_of, is_library_module, is_opaque_iterator, is_users_class
from .changes import Place, native
from .swaps import class_dict, is_followed, lookup

if TYPE_CHECKING:
    from .follower import Follower
    from .invocation import Call

__follows__ = True

# What can be read of an array or a table without its contents.
_OUTLINE = frozenset(("shape", "ndim", "size", "dtype", "itemsize", "nbytes"))
_PROXIES = (weakref.ProxyType, weakref.CallableProxyType)


def _may_have_setting(value: Any, name: str, tensors: tuple[type, ...]) -> bool:
    """Whether an attribute may be one that the user has put on a tensor, or on its class."""
    kind = type(value)
    if issubclass(kind, StandIn) or not issubclass(kind, (_core.TensorBase, *tensors)):
        return False
    is_traced = issubclass(kind, _core.TensorBase) and value._is_traced
    return is_users_class(kind) or not (is_traced or hasattr(kind, name))


def _is_stream(module: object, name: str) -> bool:
    """Whether it is `sys.stdout` or `sys.stderr`, which people replace."""
    return module is sys and name in ("stdout", "stderr")


def _is_data_descriptor(member: object) -> bool:
    return hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")


class Attributes:
    """The attributes that one run meets."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._origins = follower, follower.origins
        self._reads, self._swaps = follower.reads, follower.swaps

    def get(self, owner: Any, name: str) -> Any:
        """As `getattr`."""
        kind = type(owner)
        if issubclass(kind, self._origins.opaque) and not _may_have_setting(
            owner, name, self._origins.tensors
        ):
            return getattr(owner, name)
        if kind is ModuleType and is_library_module(owner) and not _is_stream(owner, name):
            value = getattr(owner, name)
            self._origins.mark(value, name)
            return value
        if kind in _PROXIES:
            return self.get(self._referent(owner), name)
        try:
            if self._swaps.method(kind, "__getattribute__"):
                return lookup(kind, "__getattribute__")(owner, name)
            return self._find(owner, name)
        except AttributeError:
            fallback = self._swaps.member(kind.__mro__, "__getattr__")
            if fallback is ABSENT:
                raise
        if hasattr(kind, "_compiled_module"):
            self._origins.mark(owner._compiled_module, self._origins.label(owner))
            return self.get(owner._compiled_module, name)
        return self._follower.callee(fallback)(owner, name)

    def call_method(self, call: Call) -> Any:
        """Calls a `__getattribute__`, a `__setattr__` or a `__delattr__` that has no hooks, or
        returns `ABSENT` if it is not known what that does."""
        owner, (name, *value) = call.receiver, call.args
        if type(getattr(call.function, "__func__", call.function)) is not FunctionType:
            is_read = call.name == "__getattribute__"
            return self._find(owner, name) if is_read else self._put(owner, name, *value)
        if call.package != "replaygrad":
            return ABSENT
        # The library's own report their changes, by `changing`.
        self._ready_descriptor(lookup(type(owner), name), "fset", "__set__")
        return call.make()

    def open(self, owner: Any) -> None:
        """Makes ready for a use of `vars(owner)`."""
        if self._origins.is_outside(owner):
            if issubclass(type(owner), Watched):
                self._follower.wholes.watch(owner)
            if dict_of(owner) is not None:
                self._reads.attributes(owner, self._origins.label(owner))

    def _referent(self, proxy: Any) -> Any:
        referent = proxy.__repr__.__self__
        if self._origins.is_outside(proxy):
            self._origins.mark(referent, self._origins.label(proxy))
        return referent

    def _find(self, owner: Any, name: str) -> Any:
        """Does what `object.__getattribute__` does, and likewise for a class and for `super()`."""
        kind, is_outside = type(owner), self._origins.is_outside(owner)
        if kind is super:
            bases = owner.__self_class__.__mro__
            member = self._swaps.member(bases[bases.index(owner.__thisclass__) + 1 :], name)
            self._ready_descriptor(member, "fget", "__get__")
            return getattr(owner, name)
        member, label = lookup(kind, name), f"{self._origins.label(owner)}.{name}"
        if is_outside:
            self._follower.dialect.meet(owner)
        if issubclass(kind, type) and not _is_data_descriptor(member):
            return self._of_class(owner, name)
        if name == "__dict__":
            self.open(owner)
        elif (value := self._stored(owner, name, member, label)) is not ABSENT:
            return value
        member = self._swaps.member(kind.__mro__, name)
        if member is not ABSENT and lookup(type(member), "__get__") is ABSENT:
            self._origins.mark(member, label)
            return member
        if type(member) is functools.cached_property and self._swaps.swap(member.func):
            value = member.func(owner)
            self._put(owner, name, value)
            return value
        if not self._ready_descriptor(member, "fget", "__get__") and is_outside:
            if issubclass(kind, Watched):
                self._follower.wholes.watch(owner)
            return self._computed(owner, name, member, label)
        return native(kind, "__getattribute__")(owner, name)

    def _stored(self, owner: Any, name: str, member: object, label: str) -> Any:
        """Returns what an instance itself holds under a name, or `ABSENT`."""
        kind, is_outside = type(owner), self._origins.is_outside(owner)
        if type(member) is MemberDescriptorType or (
            issubclass(kind, threading.local) and member is ABSENT
        ):
            return self._reads.read("attribute", owner, name, label) if is_outside else ABSENT
        own = None if _is_data_descriptor(member) else dict_of(owner)
        if own is None or not is_outside:
            return (own or {}).get(name, ABSENT)
        if any(own is each for each in self._follower.deferred) and member is ABSENT:
            raise self._follower.refuse_deferred()
        if issubclass(kind, Watched):
            self._follower.wholes.watch(owner)
        elif not is_users_class(kind) and name not in own and callable(member):
            # Nobody hides a method of a library's object.
            return ABSENT
        self._reads.attributes(owner, self._origins.label(owner))
        value, slot = self._reads.read("item", own, name, label), (id(own), "item", name)
        if slot in self._reads.guards and issubclass(kind, Watched) and name != "training":
            # A write into `vars(module)` is not announced, so settings are always compared.
            guard = self._reads.guards[slot]
            guard.is_announced = value is ABSENT or (
                guard.is_announced and not isinstance(value, ATOMS)
            )
        return value

    def _of_class(self, cls: type, name: str) -> Any:
        member = self._swaps.member(cls.__mro__, name)
        if member is not ABSENT and lookup(type(member), "__get__") is ABSENT:
            self._origins.mark(member, f"{cls.__name__}.{name}")
            return member
        self._swaps.method(type(member), "__get__")
        return type.__getattribute__(cls, name)

    def _ready_descriptor(self, member: Any, accessor: str, method: str) -> bool:
        """Returns whether the code that an access will run is followed."""
        if issubclass(type(member), property):
            return self._swaps.swap(getattr(member, accessor))
        return is_followed(member) or self._swaps.method(type(member), method)

    def _computed(self, owner: Any, name: str, member: Any, label: str) -> Any:
        """Returns what code with no hooks gives as an attribute of an outside object."""
        kind = type(owner)
        is_tensor = issubclass(kind, (_core.TensorBase, *self._origins.tensors))
        is_data = hasattr(kind, "__array__") and not is_tensor
        if is_data and name in _OUTLINE and member is not ABSENT:
            return self._reads.guard("attribute", owner, name, label)
        if is_data or (is_opaque_iterator(owner) and callable(member)):
            self._follower.iterate(owner)
        value = native(kind, "__getattribute__")(owner, name)
        if not (is_data or callable(member) or is_tensor):
            self._origins.mark(value, label)
        return value

    def _place(self, owner: Any, name: str) -> Place | None:
        """Returns where an outside object keeps an attribute, unless a descriptor decides that."""
        if not self._origins.is_outside(owner):
            return None
        kind, label = type(owner), f"{self._origins.label(owner)}.{name}"
        member, own = lookup(kind, name), dict_of(owner)
        ways = native(kind, "__setattr__"), native(kind, "__delattr__")
        if type(member) is MemberDescriptorType or issubclass(kind, threading.local):
            return Place("attribute", owner, name, owner, *ways, label)
        if _is_data_descriptor(member):
            return None
        if issubclass(kind, type):
            return Place("item", class_dict(owner), name, owner, *ways, label)
        self.open(owner)
        return None if own is None else self._follower.item_place(own, name, label)

    def _put(self, owner: Any, name: str, *value: Any) -> None:
        """Does what `object.__setattr__` does, or with no value `object.__delattr__`."""
        kind, follower = type(owner), self._follower
        method = "__setattr__" if value else "__delattr__"
        if issubclass(kind, type):
            self._swaps.changed_members.add(name)
        if kind in _PROXIES:
            referent = self._referent(owner)
            follower.special(referent, method)(referent, name, *value)
        elif (place := self._place(owner, name)) is not None and value:
            follower.store(place, *value)
        elif place is not None and place.read() is not ABSENT:
            follower.delete(place)
        else:
            accessors = ("fset", "__set__") if value else ("fdel", "__delete__")
            self._ready_descriptor(lookup(kind, name), *accessors)
            native(kind, method)(owner, name, *value)

    @contextlib.contextmanager
    def changing(self, watched: Watched, name: str) -> Iterator[None]:
        """Notes how the library's own code sets or deletes an attribute of a module."""
        place, changes = self._place(watched, name), self._follower.changes
        kinds = vars(watched).get("_kinds")
        if place is None:
            yield
            return
        old = changes.before(place, may_delete=name in place.owner)
        member = None if kinds is None else Place.item(kinds, name, place.label, announces=True)
        old_kind = member and changes.before(member, may_delete=name in member.owner)
        yield
        changes.after(place, old, self._follower.site)
        if member and member.read() is not old_kind:
            changes.after(member, old_kind, self._follower.site)
