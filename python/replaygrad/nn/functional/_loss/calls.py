"""The mark of a loss function, and a way to see which of them some code calls."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from .... import _core

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Call(NamedTuple):
    """A call of a loss function, and what it gave."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


class _Watch(threading.local):
    calls: list[Call] | None = None


_watch = _Watch()


def loss_function(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a profile count the function's ops as the loss, and `watching` see it."""

    @functools.wraps(function)
    def marked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        result = _core.call_in_phase("loss", function, *args, **kwargs)
        if _watch.calls is not None:
            _watch.calls.append(Call(marked, args, kwargs, result))
        return result

    return marked


def watching(body: Callable[[], _R]) -> tuple[_R, list[Call]]:
    """Returns the result of `body`, and the calls of loss functions that it made, as they ended."""
    earlier, calls = _watch.calls, list[Call]()
    _watch.calls = calls
    try:
        return body(), calls
    finally:
        _watch.calls = earlier
