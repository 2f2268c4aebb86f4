"""Marks functions with the phase of a training step that a profile counts their ops in."""

import functools
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

from .. import _core

_P = ParamSpec("_P")
_R = TypeVar("_R")


def in_phase(phase: Literal["loss", "optimizer"]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Returns a decorator."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def marked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            return _core.call_in_phase(phase, function, *args, **kwargs)

        return marked

    return decorate
