"""Running a composed op on large tensors as one pass over memory, in eager mode too."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ... import _core
from ..._core import TensorBase, is_worth_fusing
from ..byte_masks import is_marked

if TYPE_CHECKING:
    from ..tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])
# What cannot change before the backward pass calls the function again, or is kept for it.
_KEPT = TensorBase | int | float | str | range | np.generic | None
# The elements from which even a single op gains by writing over its input. Measured on `mul_`.
_OVERWRITTEN_FROM = 1 << 18


def _is_kept(value: object) -> bool:
    return isinstance(value, _KEPT) or (type(value) is tuple and all(type(n) is int for n in value))


def _of_tensors(
    function: Callable[..., Tensor], args: Any, keywords: dict[str, Any]
) -> tuple[Callable[[list[Tensor]], Tensor], list[Tensor]] | None:
    """Returns a call as a function of its tensors alone, and those, if the rest cannot change."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
    if not all(map(_is_kept, given.values())):
        return None
    places = [place for place, value in given.items() if isinstance(value, TensorBase)]
    tensors, count = [given.pop(place) for place in places], len(args)

    def body(stand_ins: list[Tensor]) -> Tensor:
        named = {**given, **dict(zip(places, stand_ins, strict=True))}
        return function(*[named.pop(index) for index in range(count)], **named)

    return body, tensors


def _unless_an_element_is_read() -> contextlib.suppress:
    """A setting may be a 0-d tensor, which Python reads. Then the ops must run one by one."""
    return contextlib.suppress(_core.TraceError)


def fused(function: _F) -> _F:
    """Makes eager mode fuse the ops of `function`, and those of its gradient, on large tensors.

    The backward pass calls it again. So it must depend on its arguments alone, draw no
    random number, write into nothing, and return a new tensor.
    """

    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        # A fused function gets other objects for its tensors, which would lack their marks.
        is_fit = is_worth_fusing(args) and not any(map(is_marked, args))
        if is_fit and (call := _of_tensors(function, args, keywords)):
            with _unless_an_element_is_read():
                return _core.fuse(*call)
        return function(*args, **keywords)

    return cast(_F, run)


def update(tensor: Tensor, function: Callable[..., Tensor], /, *args: Any, **keywords: Any) -> None:
    """Writes `function(tensor, *args, **keywords)` into the tensor, and needs no second buffer for
    a large one. The function must be fit for `fused`."""
    is_large = is_worth_fusing((tensor,)) and tensor.numel() >= _OVERWRITTEN_FROM
    if is_large and (call := _of_tensors(function, (tensor, *args), keywords)):
        with _unless_an_element_is_read():
            return tensor._update_fused(call[0], call[1][1:])
    tensor._update(lambda old: function(old, *args, **keywords))
