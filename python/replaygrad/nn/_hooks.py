"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .._base.handles import Handle
from .._base.publishing import serializable
from .._base.watched import Watched


@serializable
class Hook:
    """One registration. The same function may have several."""

    def __init__(self, function: Callable[..., Any], is_before: bool, with_kwargs: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be a function, not {type(function).__name__}")
        self.function, self.is_before, self.with_kwargs = function, is_before, with_kwargs


@serializable
class RemovableHandle(Handle):
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, owner: Hooked | None, hook: Hook) -> None:
        self._owner = (lambda: None) if owner is None else weakref.ref(owner)
        self._hook = hook

    def remove(self) -> None:
        """Removes the hook, if it is still there."""
        owner = self._owner()
        if owner is not None:
            owner._hooks = tuple(hook for hook in owner._hooks if hook is not self._hook)

    def __reduce__(self) -> tuple[object, ...]:
        # A handle that is copied along with its model must remove the copy's hook.
        return RemovableHandle, (self._owner(), self._hook)


class Hooked(Watched):
    """The part of `Module` that keeps and runs hooks."""

    # It is replaced and never changed, so compiled steps notice it as they do any attribute.
    _hooks: tuple[Hook, ...]

    def _add_hook(self, hook: Hook, prepend: bool) -> RemovableHandle:
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return RemovableHandle(self, hook)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before each forward pass. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return self._add_hook(Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after each forward pass. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`.
        """
        return self._add_hook(Hook(hook, False, with_kwargs), prepend)

    def _call_with_hooks(
        self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        def run(hook: Hook, *output: Any) -> Any:
            return hook.function(self, args, *[kwargs] * bool(hook.with_kwargs), *output)

        for hook in self._hooks:
            if not hook.is_before or (changed := run(hook)) is None:
                continue
            if not hook.with_kwargs:
                args = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                args, kwargs = changed
            else:
                raise TypeError("a pre-hook with kwargs must return None or (args, kwargs)")
        output = forward(*args, **kwargs)
        for hook in self._hooks:
            if not hook.is_before and (changed := run(hook, output)) is not None:
                output = changed
        return output
