"""The handles that remove hooks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

from .. import _core
from .publishing import serializable


class Handle(ABC):
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    @abstractmethod
    def remove(self) -> None:
        """Removes the hook, if it is still there."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@serializable
class TensorHandle(Handle):
    """Removes a tensor's hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, native: _core.HookHandle | None = None) -> None:
        self._native = native

    def remove(self) -> None:
        """Removes the hook, if it is still there."""
        if self._native is not None:
            self._native.remove()

    def __reduce__(self) -> tuple[object, ...]:
        # A copy of a tensor has no hooks, so a handle that is copied with it has none to remove.
        return TensorHandle, ()
