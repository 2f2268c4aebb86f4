"""Lets data parallelism see which loss functions and means a user's own loss calls."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class LoggedCall:
    """A call of a logged function, and what it gave."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], keywords: Any, result: Any
    ) -> None:
        self.function, self.args, self.keywords, self.result = function, args, keywords, result


class _Log(threading.local):
    calls: list[LoggedCall] | None = None


_log = _Log()


def log_call(function: Callable[..., Any], args: tuple[Any, ...], keywords: Any, result: _R) -> _R:
    """Returns the result of a call, which `run_logged` then knows of."""
    if _log.calls is not None:
        _log.calls.append(LoggedCall(function, args, keywords, result))
    return result


def logged(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a function for `run_logged` to see."""

    @functools.wraps(function)
    def marked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return log_call(marked, args, kwargs, function(*args, **kwargs))

    return marked


def run_logged(body: Callable[[], _R]) -> tuple[_R, LoggedCall | None]:
    """Returns the result of `body`, and the outermost logged call that gave that very result."""
    earlier, calls = _log.calls, list[LoggedCall]()
    _log.calls = calls
    try:
        result = body()
    finally:
        _log.calls = earlier
    return result, next((call for call in reversed(calls) if call.result is result), None)
