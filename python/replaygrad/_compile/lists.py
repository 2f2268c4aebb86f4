"""Lists inside a trace: an argument that is only used whole is one input of the plan."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .. import _core
from .._dtypes import DTYPES, resolve_dtype
from .floats import TracedFloat
from .stand_ins import StandIn, runs_in
from .structure import Path

if TYPE_CHECKING:
    from .._tensor import Tensor


class ListsOpened(BaseException):
    """Ends a trace that needs the items of these lists. No `except Exception` catches it."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths


class TracedList(StandIn):
    """A list of numbers or of rows, which the library may take as an array. Any other use but `len`
    starts the trace again, with a real list of stand-ins."""

    __slots__ = ("is_bare", "is_opened", "path", "tensor")

    def __init__(self, tensor: Tensor, is_bare: bool, path: Path) -> None:
        self.tensor = tensor
        self.is_bare = is_bare
        self.path = path
        self.is_opened = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return TracedList if runs_in(sys._getframe(1), "replaygrad") else list

    def _as_operand(self) -> Tensor:
        return _core.weakened(self.tensor) if self.is_bare else self.tensor

    def _as_tensor(self, shares: bool = False) -> Tensor:
        if self.is_bare and self.tensor.is_floating_point():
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


def holds_tensor(data: object) -> bool:
    """Whether it is a tensor, or a list or a tuple with one in it at any depth."""
    if isinstance(data, list | tuple):
        return not set(map(type, data)) <= {bool, int, float} and any(map(holds_tensor, data))
    return isinstance(data, _core.TensorBase | TracedList)


def stacked(data: Any) -> Tensor:
    """Does in the graph what `np.asarray` does to a list that holds tensors or arrays."""
    if type(data) in (TracedFloat, TracedList):
        data = data.tensor
    if isinstance(data, _core.TensorBase):
        if data._is_differentiable and _core.is_grad_enabled():
            raise _core.TraceError("a list would lose the gradients of its tensors; use stack()")
        return _core.TensorBase.detach(data)
    if not holds_tensor(data):
        return _core.to_tensor(np.asarray(data))
    rows = [stacked(item) for item in data]
    if len({row._shape for row in rows}) > 1:
        raise ValueError("cannot make a tensor of this list. Give every row the same length.")
    kind = resolve_dtype(np.result_type(*{DTYPES[row._dtype]._name for row in rows}))
    return _core.cat([row.to(kind).unsqueeze(0) for row in rows], 0)
