"""The dicts of an optimizer, which tell a trace how it depends on them."""

from typing import Any

import numpy as np

from .. import _core
from .._base import tracing
from .._base.publishing import serializable
from .._base.watched import WatchedDict
from .._core import TraceError


def _are_floats(value: object) -> bool:
    items = value if isinstance(value, tuple | list) and value else [value]
    return all(isinstance(item, float) for item in items)


@serializable
class ParamGroup(WatchedDict):
    """Parameters and their hyperparameters. Under a trace, each float in it is an input of the
    plan, so a scheduler causes no new trace."""

    _guards_itself = True
    # Whether it has been loaded, and no scheduler has stepped since.
    _is_resumed = False
    # The settings that new schedulers found, until anything but their constructors sets the rate.
    _before_schedulers: dict[str, Any] | None = None

    def __getitem__(self, key: str) -> Any:
        value = dict.__getitem__(self, key)
        if not _core.is_tracing():
            return value
        recording = tracing.current()
        if isinstance(value, float):
            return recording.hyperparameter(self, key, None, value)
        if _are_floats(value):
            return tuple(recording.hyperparameter(self, key, i, x) for i, x in enumerate(value))
        value = recording.guard(self, key, f"the optimizer's {key!r}")
        if key == "params":
            recording.use_list(value, "the optimizer's parameters")
        elif not (type(value) is list and any(isinstance(item, list | dict) for item in value)):
            # Only the user's own code reads a nested list, and is followed as it does.
            recording.use(value, f"the optimizer's {key!r}")
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        old = dict.get(self, key)
        is_whole = type(value) is int or isinstance(value, np.integer)
        if isinstance(value, np.floating) or (is_whole and isinstance(old, float)):
            value = float(value)
        if _core.is_tracing():
            tracing.current().store(self, key, value, f"the optimizer's {key!r}")
            if key == "lr":
                tracing.current().store(vars(self), "_before_schedulers", None, "a setting")
            return
        if not (_are_floats(old) and _are_floats(value)):
            self._changed()
        dict.__setitem__(self, key, value)
        if key == "lr":
            self._before_schedulers = None

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def _changed(self) -> None:
        if _core.is_tracing():
            raise TraceError(
                "the function adds or removes settings of a parameter group in a way that a replay "
                "would not repeat; assign to one of them, or do that outside the function"
            )
        super()._changed()

    def setdefault(self, key: str, default: Any = None) -> Any:
        if self.get(key, self) is self:
            self[key] = default
        return self[key]

    def __iter__(self) -> Any:
        # Defining it makes `**group` and `dict(group)` read through `__getitem__`.
        return dict.__iter__(self)

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self and _core.is_tracing():
            tracing.current().guard(self, key, f"the optimizer's {key!r}")
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()

    def values(self) -> Any:
        return {key: self[key] for key in self}.values()


@serializable
class States(WatchedDict):
    """The state of each parameter, which starts as an empty dict."""

    def __missing__(self, parameter: object) -> Any:
        return self.setdefault(parameter, WatchedDict())
