"""A module's members as the dicts that PyTorch keeps them in."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .module import Module


class _Reversible:
    """Lets a view go backwards, as those of a dict do."""

    def __reversed__(self: Any) -> Iterator[Any]:
        return iter([*self][::-1])


class _Keys(_Reversible, KeysView[str]):
    pass


class _Values(_Reversible, ValuesView[Any]):
    pass


class _Items(_Reversible, ItemsView[str, Any]):
    pass


class Members(_Reversible, MutableMapping[str, Any]):
    """A live view of a module's own members of some kinds. A new one gets the first kind."""

    # A trace need not compare its contents on each call, as each read reports the module.
    _guards_itself = True

    def __init__(self, module: Module, kinds: tuple[str, ...]) -> None:
        self._module, self._kinds = module, kinds

    def _kind_of(self, name: str) -> str | None:
        self._module._report_use()
        kind = self._module._kinds.get(name)
        return kind if kind in self._kinds else None

    def __getitem__(self, name: str) -> Any:
        if self._kind_of(name) is None:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._module._register(name, value, self._kind_of(name) or self._kinds[0])

    def __delitem__(self, name: str) -> None:
        if self._kind_of(name) is None:
            raise KeyError(name)
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        self._module._report_use()
        return iter([name for name, kind in self._module._kinds.items() if kind in self._kinds])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def keys(self) -> KeysView[str]:
        return _Keys(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def copy(self) -> OrderedDict[str, Any]:
        return OrderedDict(self.items())

    def popitem(self, last: bool = True) -> tuple[str, Any]:
        if not (names := list(self)):
            raise KeyError("popitem: the module has no such members")
        name = names[-1 if last else 0]
        return name, self.pop(name)

    def is_replaced_by(self, value: object, member_type: type) -> bool:
        """Whether an assigned value is meant as these members. Models of earlier releases may keep
        data of their own under the name, so a dict counts only with some sign of that intent."""
        if not isinstance(value, Mapping):
            return False
        given = [x for x in value.values() if x is not None]
        if not all(isinstance(getattr(x, "_compiled_module", x), member_type) for x in given):
            return False
        kind = type(self._module)
        is_our_layer = kind.__module__.startswith("replaygrad.") and kind.__name__ != "Module"
        return (
            is_our_layer
            or isinstance(value, Members)
            or (isinstance(value, OrderedDict) and bool(given))
            or any(name in self for name in value)
            or not set(map(id, given)).isdisjoint(map(id, self.values()))
        )

    def replace(self, members: Mapping[str, Any]) -> None:
        """Leaves just these members, in their order. A name that stays keeps its kind."""
        entries = [(name, x, self._kind_of(name) or self._kinds[0]) for name, x in members.items()]
        # A name that is refused then raises before any member is removed.
        self.update((name, x) for name, x, _ in entries)
        self.clear()
        for entry in entries:
            self._module._register(*entry)


class MembersOf:
    """Gives each module its `Members`. Unlike a property, it yields to an attribute of its name."""

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        return self if module is None else Members(module, self._kinds)
