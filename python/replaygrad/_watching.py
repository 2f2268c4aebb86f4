"""Lets data parallelism see which loss functions and means a user's own loss calls."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Call(NamedTuple):
    """A call of a watched function, and what it gave."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


class _Watch(threading.local):
    calls: list[Call] | None = None


_watch = _Watch()


def noted(function: Callable[..., Any], args: tuple[Any, ...], keywords: Any, result: _R) -> _R:
    """Returns the result of a call, which `watching` then knows of."""
    if _watch.calls is not None:
        _watch.calls.append(Call(function, args, keywords, result))
    return result


def watched(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a function for `watching` to see."""

    @functools.wraps(function)
    def marked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return noted(marked, args, kwargs, function(*args, **kwargs))

    return marked


def watching(body: Callable[[], _R]) -> tuple[_R, Call | None]:
    """Returns the result of `body`, and the outermost watched call that gave that very result."""
    earlier, calls = _watch.calls, list[Call]()
    _watch.calls = calls
    try:
        result = body()
    finally:
        _watch.calls = earlier
    return result, next((call for call in reversed(calls) if call.result is result), None)
