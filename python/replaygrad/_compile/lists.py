"""Lists inside a trace: an argument that is only used whole is one input of the plan."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _core
from .._base.pytree import Path
from .._tensors.stand_ins import ListStandIn
from .kinds import asker, runs_in

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor


class ListsOpened(BaseException):
    """Ends a trace that needs the items of these lists. No `except Exception` catches it."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths


class TracedList(ListStandIn):
    """A list of numbers or of rows, which the library may take as an array. Any other use but `len`
    starts the trace again, with a real list of stand-ins."""

    __slots__ = ("is_opened", "path")

    def __init__(self, tensor: Tensor, is_weakly_typed: bool, path: Path) -> None:
        self.tensor = tensor
        self.is_weakly_typed = is_weakly_typed
        self.path = path
        self.is_opened = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return TracedList if runs_in(asker(sys._getframe(1)), "replaygrad") else list

    def _as_operand(self) -> Tensor:
        return _core.weakened(self.tensor) if self.is_weakly_typed else self.tensor

    def _as_tensor(self, shares: bool = False) -> Tensor:
        if self.is_weakly_typed and self.tensor.is_floating_point():
            return _core.cast(self.tensor, _core.get_default_dtype())
        return _core.to_tensor(self.tensor)

    def __len__(self) -> int:
        return len(self.tensor)

    def open(self, *args: object, **kwargs: object) -> NoReturn:
        """Asks for a trace with the items."""
        self.is_opened = True
        raise ListsOpened(self.path)

    def __getattr__(self, name: str) -> Any:
        getattr([], name)  # A probe for an attribute that lists lack is no use of it.
        self.open()

    # Whatever else a list can do raises a TypeError, which also starts the trace again.
    __getitem__ = __iter__ = __array__ = __repr__ = __reduce_ex__ = __eq__ = __hash__ = open


# So that `match` tries its patterns of lists on it.
Sequence.register(TracedList)
