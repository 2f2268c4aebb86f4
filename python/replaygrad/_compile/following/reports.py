"""Calls that send something out of the program: messages, records and writes to files.

A message is shown by the trace alone. A record, or a write to a captured file, is left to each
replay.
"""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING, Any

from ..._base import tracing
from ..._base.pytree import flatten, unflatten
from ..._tensors.stand_ins import StandIn
from ..._tensors.tensor import Tensor
from ..guards import ABSENT
from ..kinds import REPORTING_PACKAGES, is_users
from ..numbers import TracedNumber
from .changes import Effect

if TYPE_CHECKING:
    from .follower import Follower

__follows__ = True

from .invocation import Call

_MESSAGES = frozenset(
    (
        *("print", "pprint", "pp", "log"),
        *("debug", "info", "warning", "warn", "error", "exception", "critical"),
    )
)
# What would show that a write has yet to be made.
_LOOKS = ("read", "load", "seek", "tell", "getvalue", "qsize", "empty", "full")
_RECORDS = {
    "queue": ("put", "put_nowait"),
    "_queue": ("put", "put_nowait"),
    "tqdm": ("update", "set_postfix", "set_description"),
    "wandb": ("log",),
    "rich": ("advance",),
    **dict.fromkeys(("csv", "_csv"), ("writerow", "writerows")),
    **dict.fromkeys(("torch", "tensorboardX"), ("add_scalar", "add_scalars")),
}


def _writes_file(call: Call) -> bool:
    if call.name != "open":
        return call.name.startswith(("write_", "save", "to_csv"))
    modes = (x for x in (*call.args[:2], call.kwargs.get("mode")) if type(x) is str)
    return any(set(mode) <= set("rwaxbt+") and set(mode) & set("wax+") for mode in modes)


def _at_users_line(call: Call) -> Any:
    """Logs or warns in the name of the user's code, and not of the frames between."""
    frame, hidden = sys._getframe(), 0
    while frame.f_back and not is_users(frame):
        frame, hidden = frame.f_back, hidden + 1
    kwargs = call.kwargs
    if call.package == "logging" or (call.package.endswith("warnings") and len(call.args) < 3):
        kwargs = {**kwargs, "stacklevel": kwargs.get("stacklevel", 1) + hidden}
    return call.function(*call.all_args, **kwargs)


def _make(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function(*args, **kwargs)


class Reports:
    """Such calls of one run."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._origins = follower, follower.origins
        # How many messages the run has come to, and how many an earlier run has shown.
        self.messages, self.shown_messages = 0, 0.0
        # An audit would write them again.
        self.writes_files = False
        # The files and queues that lack what the function has written to them.
        self._behind: set[int] = set()

    def call(self, call: Call) -> Any:
        """Makes or defers a call, or returns `ABSENT` if it is of another kind."""
        is_outside = any(map(self._origins.is_outside, (call.function, call.receiver)))
        is_write = issubclass(type(call.receiver), io.IOBase) and call.name in ("write", "flush")
        if is_outside and is_write and call.name == "write" and len(call.args) == 1:
            (data,) = call.args
            data = data if isinstance(data, str | bytes) else bytes(self._follower.use(data))
            self.defer(call._replace(args=(data,)))
            return len(data)
        if is_outside and (is_write or call.name in _RECORDS.get(call.package, ())):
            return self.defer(call if call.package.endswith("queue") else self._as_it_is_now(call))
        if (file := self._captured_file(call)) is not None:
            self._behind.add(id(file))
            return self.defer(self._as_it_is_now(call))
        if call.name.startswith(_LOOKS) and self._behind & {*map(id, (call.receiver, *call.args))}:
            raise self._follower.refuse(
                f"the function calls {call.name}() on a file or a queue that it has written to, "
                "and a replay writes last; do that outside the function"
            )
        self.writes_files |= _writes_file(call)
        if call.function is print or call.package in (*REPORTING_PACKAGES, "_warnings", "pprint"):
            return self._report(call)
        return ABSENT

    def defer(self, call: Call) -> None:
        """Leaves a call to each replay."""
        if call.package.endswith("queue") or isinstance(call.receiver, io.IOBase):
            self._behind.add(id(call.receiver))
        effect = Effect(_make, call.function, (call.all_args, call.kwargs), self._follower.site)
        self._follower.changes.add(effect)

    def _report(self, call: Call) -> Any:
        """The plan does not depend on what a message shows."""
        if call.name in _MESSAGES:
            self.messages += 1
            args = tuple(x.peek() if type(x) is TracedNumber else x for x in call.args)
            return (
                tracing.unfollowed(lambda: _at_users_line(call._replace(args=args)))
                if self.messages > self.shown_messages
                else None
            )
        for argument in call.args:
            self._follower.use(argument)
        return tracing.unfollowed(call.plain().make)

    def _as_it_is_now(self, call: Call) -> Call:
        """Returns the call with copies of the containers and tensors among its arguments."""
        leaves: list[Any] = []
        structure = flatten(self._follower.use((call.args, call.kwargs)), leaves)
        copies = (
            x.detach().clone()
            if issubclass(type(x), self._origins.tensors)
            or (issubclass(type(x), Tensor) and not issubclass(type(x), StandIn))
            else x
            for x in leaves
        )
        args, kwargs = unflatten(structure, copies)
        return call._replace(args=args, kwargs=kwargs)

    def _captured_file(self, call: Call) -> object:
        """Returns the file from outside, other than the console, that a call writes to."""
        is_dump = call.name == "dump" and len(call.args) > 1
        file = call.args[1] if is_dump else call.function is print and call.kwargs.get("file")
        is_console = file is sys.stdout or file is sys.stderr
        is_captured = isinstance(file, io.IOBase) and self._origins.is_outside(file)
        return file if is_captured and not is_console else None
