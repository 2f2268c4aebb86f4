"""A module's members as the dicts that PyTorch keeps them in."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .module import Module


class Members(MutableMapping[str, Any]):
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


class MembersOf:
    """Gives each module its `Members`. Unlike a property, it yields to an attribute of its name."""

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        return self if module is None else Members(module, self._kinds)
