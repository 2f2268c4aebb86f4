"""The recording in progress on this thread, for the parts of the library that report to it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .. import _core

_A = TypeVar("_A")
_T = TypeVar("_T")

if TYPE_CHECKING:
    from .recording import Recording


class _Active(threading.local):
    recording: Recording | None = None


active = _Active()


def current() -> Recording:
    """Returns the recording. Call it only while `_core.is_tracing()`."""
    assert active.recording is not None
    return active.recording


def unfollowed(call: Callable[[], _T]) -> _T:
    """Makes a call that runs none of the user's code, without the cost of following it."""
    return current().frames.unfollowed(call) if _core.is_tracing() else call()


def lasting(function: Callable[[_A], _T]) -> Callable[[_A], _T]:
    """Wraps a function that only the engine holds, so that a trace which reaches it knows that its
    state is from outside."""

    def call(argument: _A) -> _T:
        if _core.is_tracing():
            current().watcher.mark_lasting(function)
        return function(argument)

    return call


class Watched:
    """An object that announces its changes, so that a call need not look at it otherwise.

    It announces after the change, for another thread's sake, and despite an interrupt.
    """

    def __setattr__(self, name: str, value: object) -> None:
        try:
            object.__setattr__(self, name, value)
        finally:
            _core.note_change()

    def __delattr__(self, name: str) -> None:
        try:
            object.__delattr__(self, name)
        finally:
            _core.note_change()

    def _report_use(self) -> None:
        """Makes the plan under trace, if there is one, depend on this object's attributes."""
        if _core.is_tracing():
            current().watcher.watch_object(self)


class WatchedDict(dict):  # type: ignore[type-arg]
    """A dict that announces its changes."""

    def _changed(self) -> None:
        _core.note_change()


def _announcing(name: str) -> None:
    def method(self: WatchedDict, *args: object, **kwargs: object) -> object:
        self._changed()
        try:
            return getattr(dict, name)(self, *args, **kwargs)
        finally:
            _core.note_change()

    setattr(WatchedDict, name, method)


for _name in "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update".split():  # noqa: SIM905
    _announcing(_name)
