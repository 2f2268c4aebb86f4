"""Modules that hold other modules."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, Self

from ..._shapes import integer
from .module import Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Calls its modules in order, each on the last one's output. A dict gives them names."""

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        modules: Any = args[0] if is_named else {str(i): module for i, module in enumerate(args)}
        for name, module in modules.items():
            self.add_module(name, module)

    def _name(self, index: int) -> str:
        names = [name for name, _ in self._members("module")]
        if not -len(names) <= integer("Sequential", "an index", index) < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} modules")
        return names[index]

    def __len__(self) -> int:
        return len(self._members("module"))

    def __iter__(self) -> Iterator[Module]:
        return iter([module for _, module in self._members("module")])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(OrderedDict(self._members("module")[index]))
        return vars(self)[self._name(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name(index), module)

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        # A slice keeps its modules' names, so the next number may be taken.
        names = map(str, itertools.count(len(self)))
        self.add_module(next(name for name in names if name not in self._kinds), module)
        return self

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
