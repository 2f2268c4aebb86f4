"""Turning gradient tracking on and off, for the present thread."""

import functools
import inspect
import sys
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from .. import _core
from .._base.forward_mode import forward_mode

_F = TypeVar("_F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Returns whether ops on this thread track gradients."""
    return _core.is_grad_enabled()


def _calling_module() -> str:
    """Returns the module whose code has switched the mode, be it through a trace's hooks."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(
        (__name__, "replaygrad._compile.")
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


class _Mode:
    """A context manager and a decorator that sets the mode."""

    # The function that it decorates.
    _decorated: object = None

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        self._earlier.append(_core.set_grad_enabled(self._enabled))
        if _core.is_transforming() and self._earlier[-1] and not self._enabled:
            module = getattr(self._decorated, "__module__", None) or _calling_module()
            forward_mode.cuts += not module.startswith("replaygrad.")

    def __exit__(self, *exception: object) -> None:
        _core.set_grad_enabled(self._earlier.pop())

    def __call__(self, function: _F) -> _F:
        def mode() -> _Mode:
            made = _Mode(self._enabled)
            made._decorated = function
            return made

        def call(*args: Any, **kwargs: Any) -> Any:
            with mode():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps = function(*args, **kwargs)
            resume, sent = steps.send, None
            while True:
                try:
                    with mode():
                        item = resume(sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = steps.send, (yield item)
                except BaseException as error:
                    # Its `except` and `finally` blocks must run in this mode, also on closing.
                    resume, sent = steps.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_F, functools.wraps(function)(wrapper))


class _FixedMode(_Mode):
    """A mode that can also decorate a function without parentheses."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedMode):
    """Turns gradient tracking off, as a context manager or a decorator."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_FixedMode):
    """Turns gradient tracking on, as a context manager or a decorator."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled(_Mode):
    """Sets gradient tracking at once. As a context manager it restores the earlier mode."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._earlier:
            super().__enter__()

    def __call__(self, function: _F) -> _F:
        self.__exit__()
        return super().__call__(function)


class inference_mode(_Mode):
    """The same as `no_grad`, as a context manager or a decorator. `inference_mode(False)` turns
    gradient tracking on."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)
