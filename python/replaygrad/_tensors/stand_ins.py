"""What ops know of the stand-ins that a trace passes for floats, lists and arrays.

Code here tests `type(x)`: a failed `isinstance` asks for `__class__`, which commits an array's
stand-in to being an array.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base.dtypes import DTYPES, resolve_dtype

if TYPE_CHECKING:
    from .tensor import Tensor


class StandIn:
    """An argument that is an input of the plan, and is no tensor in the eager call."""

    __slots__ = ()

    @property
    def _is_scalar(self) -> bool:
        """Whether it is a number of Python's or of NumPy's."""
        return False

    def _as_operand(self) -> Tensor:
        """Returns what an op computes with, which promotes as the argument itself would."""
        raise NotImplementedError

    def _as_tensor(self, shares: bool = False) -> Tensor:
        """Returns a tensor of the argument's own dtype: a copy, unless it `shares` an array."""
        raise NotImplementedError


class ListStandIn(StandIn):
    """A list of numbers or of rows, which is one input of the plan."""

    __slots__ = ("is_weakly_typed", "tensor")

    is_weakly_typed: bool
    tensor: Tensor


def holds_tensor(data: Any) -> bool:
    """Whether it is a tensor, or a list or a tuple with one in it at any depth."""
    if issubclass(type(data), list | tuple):
        return not set(map(type, data)) <= {bool, int, float} and any(map(holds_tensor, data))
    return issubclass(type(data), _core.TensorBase | ListStandIn)


def stacked(data: Any) -> Tensor:
    """Does in the graph what `np.asarray` does to a list that holds tensors or arrays."""
    if issubclass(type(data), StandIn) and not issubclass(type(data), _core.TensorBase):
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
