"""What a trace must know to run code that is written for another library's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .guards import ABSENT

if TYPE_CHECKING:
    from .. import _core
    from .._tensors.generators import Generator
    from .following.invocation import Call
    from .program import Step
    from .rebuilding import Rebuilder
    from .recording import Recording


class Dialect:
    """Each run of a function has one. This one is for our own tensors, and so adds nothing."""

    # The classes of the library's tensors, into which a trace does not look.
    tensors: tuple[type, ...] = ()
    # Those of them that a variable slot may hold.
    variable_tensors: tuple[type, ...] = ()

    def __init__(self, recording: Recording) -> None:
        pass

    def running(self) -> contextlib.AbstractContextManager[object]:
        """Is entered while any of the traced code runs."""
        return contextlib.nullcontext()

    def argument(self, place: int, tensor: Any) -> Any:
        """Returns the stand-in for one of the library's tensors among a call's leaves."""
        raise NotImplementedError

    def variable(self, tensor: Any, step: Step) -> Any:
        """Returns the stand-in for one that `step` gives on each call."""
        raise NotImplementedError

    def replacement(self, function: Any) -> Callable[..., Any] | None:
        """Returns what the traced code is to call in the place of one of the library's
        functions."""
        return None

    def call(self, call: Call) -> Any:
        """Makes any other call of the library's code that has no hooks, or returns `ABSENT`."""
        return ABSENT

    def as_ours(self, value: Any) -> Any:
        """Returns our tensor for one of the library's, and anything else as it is."""
        return value

    def type_of(self, value: Any) -> type:
        """Returns the class that the value would have in the eager call."""
        return type(value)

    def generator(self) -> Generator | None:
        """Returns the stream of a draw that names none, if that is not the default one."""
        return None

    def meet(self, value: Any) -> None:
        """Hears of an object from outside whose attributes the function reads."""

    def finish(self) -> None:
        """Adds its own effects, once the function has returned."""

    def built(self, tensor: Any, builder: Rebuilder, is_result: bool) -> Step | str:
        """Returns the expression for one of the library's tensors that is returned or stored."""
        raise NotImplementedError

    def exchange(self, plan: _core.Plan, leaves: list[Any]) -> _core.Exchange | None:
        """Returns what keeps the library's tensors in step with the plan's."""
        return None
