"""The hooks through which the layers below the tracer tell a trace what they read."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .. import _core

_A = TypeVar("_A")
_T = TypeVar("_T")


if TYPE_CHECKING:

    class GuardCollector(Protocol):
        """Makes the plan depend on Python state. `_compile.watcher` documents each method."""

        def guard(self, access: str, owner: object, key: object, label: str, site: None) -> Any: ...
        def guard_list(self, owner: list[Any], label: str) -> None: ...
        def use(self, value: Any, label: str, site: None, names: Collection[str]) -> None: ...
        def watch_object(self, value: Any) -> None: ...
        def watch_array(self, array: Any) -> None: ...
        def mark_preexisting(self, value: object) -> None: ...
        def ignore(self, value: Any) -> None: ...
        def refresh(self, owner: object, keys: Iterable[object]) -> None: ...

    class Trace(Protocol):
        """A trace in progress. `_compile.recording` documents each method."""

        @property
        def watcher(self) -> GuardCollector: ...
        def hyperparameter(
            self, group: object, key: str, place: int | None, value: float
        ) -> Any: ...
        def unfollowed(self, call: Callable[[], _T]) -> _T: ...


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


def current() -> Trace:
    """Returns this thread's trace. Call it only while `_core.is_tracing()`."""
    assert active.trace is not None
    return active.trace


def unfollowed(call: Callable[[], _T]) -> _T:
    """Makes a call that runs none of the user's code, without the cost of following it."""
    return current().unfollowed(call) if _core.is_tracing() else call()


def preexisting(function: Callable[[_A], _T]) -> Callable[[_A], _T]:
    """Wraps a function that only the engine holds, so that a trace which reaches it knows that its
    state is from outside."""

    def call(argument: _A) -> _T:
        if _core.is_tracing():
            current().watcher.mark_preexisting(function)
        return function(argument)

    return call
