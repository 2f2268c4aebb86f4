"""The tensors that a module trains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from .. import _core
from .._base.devices import CPU, DeviceLike, resolve_device
from .._base.dtypes import DTypeLike
from .._base.shapes import integers
from .._tensors.byte_masks import carried
from .._tensors.convert import operand
from .._tensors.copying import deep_copy
from .._tensors.ops.conversion import placed
from .._tensors.ops.creation import chosen_dtype, empty
from .._tensors.tensor import Tensor, TensorLike


class Parameter(Tensor):
    """A tensor that a module registers when it is assigned as an attribute. It shares `data`."""

    def __new__(cls, data: TensorLike | None = None, requires_grad: bool = True) -> Self:
        tensor = empty(0) if data is None else operand(data).detach()
        tensor = tensor if isinstance(data, Tensor) else placed(tensor, CPU)
        self = _core.TensorBase.__new__(cls, tensor.clone() if tensor._is_snapshot else tensor)
        self._mark_as_state()
        return carried(self, tensor).requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return deep_copy(self, memo, with_grad=False)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def new_parameter(
    shape: Sequence[int],
    device: DeviceLike | None,
    dtype: DTypeLike | None,
    order: Sequence[int] | None = None,
) -> Parameter:
    """Returns a parameter of zeros. `order` lays its dimensions out in memory, outermost first."""
    kind = chosen_dtype("a layer", {"device": device, "dtype": dtype})
    sizes = integers("a layer", "a size", [shape], 0)
    return Parameter(_core.full(sizes, 0, kind._code, resolve_device(device)._code, order))
