"""The hooks through which the layers below the tracer tell a trace what they read."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .. import _core

_A = TypeVar("_A")
_T = TypeVar("_T")


if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    class Trace(Protocol):
        """A trace in progress. `_compile.recording` documents each method."""

        dialect: Any

        def hyperparameter(
            self, group: object, key: str, place: int | None, value: float
        ) -> Any: ...
        def guard(self, owner: dict[Any, Any], key: object, label: str) -> Any: ...
        def use(self, value: object, label: str) -> None: ...
        def use_list(self, items: list[Any], label: str) -> None: ...
        def watch(self, value: Any) -> None: ...
        def watch_array(self, array: Any) -> None: ...
        def own(self, value: Any) -> None: ...
        def refresh(self, owner: object, keys: Iterable[object]) -> None: ...
        def changing(self, owner: Any, name: str) -> AbstractContextManager[None]: ...
        def callee(self, function: Callable[..., Any]) -> Callable[..., Any]: ...
        def unfollowed(self, call: Callable[[], _T]) -> _T: ...
        def store(self, owner: dict[Any, Any], key: object, value: object, label: str) -> None: ...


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
        own = current().callee(function) if _core.is_tracing() else function
        return own(argument)

    return call
