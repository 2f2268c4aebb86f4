"""Copies that pass on what is written into them.

`tensor[i]` is a view for a 0-d tensor `i`, but a trace does not know `i`, and has to copy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import _core

if TYPE_CHECKING:
    from ..tensor import Tensor

_WRITES = ("_write", "_update", "_scatter")
_VIEWS = ("_view", "_reshape", "_permute", "_slice", "_diagonal", "detach", "_data")


def _followed(tensor: Tensor, after_write: Callable[[bool], None], is_detached: bool) -> Tensor:
    """Makes each write into the tensor, or into a view of it, call `after_write`."""

    def wrapped(name: str) -> Callable[..., Tensor | None]:
        def method(*args: Any) -> Tensor | None:
            result = getattr(type(tensor), name)(tensor, *args)
            if name in _VIEWS:
                return _followed(result, after_write, is_detached or name in ("detach", "_data"))
            after_write(is_detached)
            return None

        return method

    vars(tensor).update({name: wrapped(name) for name in _WRITES + _VIEWS})
    return tensor


def own_attributes(tensor: Tensor) -> dict[str, Any]:
    """Returns a tensor's attributes without those that link it, which end with the trace."""
    return {name: value for name, value in vars(tensor).items() if name not in _WRITES + _VIEWS}


def linked(source: Tensor, read: Callable[[], Tensor], write: Callable[[Tensor], None]) -> Tensor:
    """Returns the copy that `read` takes from `source`, and calls `write` with it on a change."""
    copy = read()
    copy._mirror(source)

    def after_write(is_detached: bool) -> None:
        was_enabled = _core.set_grad_enabled(_core.is_grad_enabled() and not is_detached)
        try:
            write(copy)
            if _core.is_grad_enabled() and source.requires_grad:
                # The gradient of a view that has been written goes through its base.
                _core.TensorBase._write(copy, read())
        finally:
            _core.set_grad_enabled(was_enabled)
        copy._mirror(source)

    return _followed(copy, after_write, False)
