"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from ..._base.foreign.pytorch import refuse_pytorch
from ..._base.shapes import integer
from ..._tensors.tensor import TensorLike
from .._parameter import Parameter
from .module import Module

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Its items are its members of one kind."""

    _kind: ClassVar[str] = "module"

    def _names(self) -> list[str]:
        self._report_use()
        return [name for name, kind in self._kinds.items() if kind == self._kind]

    def _items(self) -> list[tuple[str, Any]]:
        return [(name, vars(self)[name]) for name in self._names()]

    def _put(self, name: str, item: Any) -> None:
        if self._kind == "parameter" and item is not None and not isinstance(item, Parameter):
            item = Parameter(item)
        self._register(name, item, self._kind)

    def __len__(self) -> int:
        return len(self._names())

    def extra_repr(self) -> str:
        parameters = self._members("parameter") if self._kind == "parameter" else []
        return "\n".join(
            f"({name}): Parameter containing: [{p.dtype} of size {'x'.join(map(str, p.shape))}]"
            for name, p in parameters
        )


class _List(_Container):
    def _name(self, index: int) -> str:
        names, op = self._names(), type(self).__name__
        if not -len(names) <= integer(op, "an index", index) < len(names):
            raise IndexError(f"{op}: index {index} is out of range for {len(names)} items")
        return names[index]

    def _part(self, items: list[tuple[str, Any]]) -> _List:
        raise NotImplementedError

    def _renumber(self, items: list[Any]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(items)

    def __iter__(self) -> Iterator[Any]:
        return iter([item for _, item in self._items()])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(self._items()[index])
        return vars(self)[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        gone = self._names()[index] if isinstance(index, slice) else [self._name(index)]
        self._renumber([item for name, item in self._items() if name not in gone])

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._part([]).extend(self).extend(other)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, item: Any, /) -> Self:
        """Adds an item at the end."""
        # A slice of a Sequential keeps its modules' names, so the next number may be taken.
        names = map(str, itertools.count(len(self)))
        self._put(next(name for name in names if name not in self._kinds), item)
        return self

    def extend(self, items: Iterable[Any], /) -> Self:
        """Adds items at the end."""
        if not isinstance(items, Iterable):
            refuse_pytorch(type(self).__name__, items)
            raise TypeError(
                f"{type(self).__name__} takes a list, not {type(items).__name__}; put it in one"
            )
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Adds an item before `index`, and numbers all the items anew."""
        place = integer(type(self).__name__, "an index", index)
        *items, added = self.append(item)
        items.insert(place, added)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Removes and returns an item or a slice, and numbers the rest anew."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Calls its modules in order, each on the last one's output. A dict gives them names."""

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        modules: Any = args[0] if is_named else {str(i): module for i, module in enumerate(args)}
        for name, module in modules.items():
            self.add_module(name, module)

    def _part(self, items: list[tuple[str, Any]]) -> _List:
        return Sequential(OrderedDict(items))

    def forward(self, input: Any) -> Any:
        for _, module in self._members("module"):
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules belong to the model that holds it."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _part(self, items: list[tuple[str, Any]]) -> _List:
        return ModuleList(module for _, module in items)

    def _child_reprs(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            start += count
        return lines


class ParameterList(_List):
    """A list whose parameters belong to the model that holds it. Tensors become parameters."""

    _kind = "parameter"

    def __init__(self, values: Iterable[TensorLike | None] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _part(self, items: list[tuple[str, Any]]) -> _List:
        return ParameterList(parameter for _, parameter in items)


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __contains__(self, key: object) -> bool:
        return key in self._names()

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if isinstance(key, str) and hasattr(type(self), key):
            raise ValueError(f"the key {key!r} belongs to {type(self).__name__}; choose another")
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> Iterable[str]:
        """Returns the keys, in the order of insertion."""
        return dict(self._items()).keys()

    def values(self) -> Iterable[Any]:
        """Returns the values, in the order of insertion."""
        return dict(self._items()).values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Returns the pairs of key and value, in the order of insertion."""
        return dict(self._items()).items()

    def pop(self, key: str) -> Any:
        """Removes a key, and returns its value."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Removes every key."""
        for key in self:
            del self[key]

    def update(self, items: Any, /) -> None:
        """Adds or replaces the items of a dict, or of a list of pairs."""
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict, with strings for keys, whose modules belong to the model that holds it."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_Dict):
    """A dict, with strings for keys, whose parameters belong to the model that holds it."""

    _kind = "parameter"

    def __init__(
        self, parameters: Mapping[str, TensorLike] | Iterable[tuple[str, TensorLike]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """Returns the value for a key, or `default`."""
        return dict(self._items()).get(key, default)

    def update(self, items: Any, /) -> None:
        """Adds or replaces items. Those of a plain dict go in sorted by key, as in PyTorch."""
        is_plain = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update({key: items[key] for key in sorted(items)} if is_plain else items)
