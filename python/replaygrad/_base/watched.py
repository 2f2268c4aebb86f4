"""Objects that announce their changes, so that their guards can be skipped until they do."""

from collections.abc import Callable

from .. import _core
from .publishing import serializable
from .tracing import active, current


class Watched:
    """An object that announces its changes, so that a call need not look at it otherwise.

    It announces after the change, for another thread's sake, and despite an interrupt.
    """

    def __setattr__(self, name: str, value: object) -> None:
        self._change(name, object.__setattr__, value)

    def __delattr__(self, name: str) -> None:
        self._change(name, object.__delattr__)

    def _change(self, name: str, change: Callable[..., None], *value: object) -> None:
        """Calls `change(self, name, *value)`. A trace undoes that, and its replays repeat it."""
        try:
            if active.trace is None:
                change(self, name, *value)
            else:
                with active.trace.changing(self, name):
                    change(self, name, *value)
        finally:
            _core.note_change()

    def _report_use(self) -> None:
        """Makes the plan under trace, if there is one, depend on this object's attributes."""
        if _core.is_tracing():
            current().watch(self)


@serializable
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

    method.__name__ = name
    setattr(WatchedDict, name, method)


for _name in "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update".split():  # noqa: SIM905
    _announcing(_name)
