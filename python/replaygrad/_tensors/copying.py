"""Deep copies of tensors."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .byte_masks import carried

if TYPE_CHECKING:
    from .tensor import Tensor

_T = TypeVar("_T", bound="Tensor")


class _Storage:
    """The tensors on one storage that a deep copy has met.

    The first is copied by itself, so that a row of a large table costs only that row. When a second
    comes, the whole storage is copied, and the first copy is moved onto that. A trace cannot move a
    tensor, but it drops what is not used, so it copies the whole at once.
    """

    def __init__(self, first: Tensor) -> None:
        self._first = first
        self._first_copy: Tensor | None = None
        self._whole: Tensor | None = None

    def copy(self, tensor: Tensor) -> Tensor:
        """Returns a copy of one of them, with no history."""
        if self._first_copy is None and not _core.is_tracing():
            self._first_copy = _core.to_tensor(tensor.detach(), tensor._order)
            return self._first_copy
        if self._whole is None:
            self._whole = _core.to_tensor(tensor._whole())
            if self._first_copy is not None:
                self._first_copy._rebind(self._first._same_part_of(self._whole))
        return tensor._same_part_of(self._whole)


def deep_copy(tensor: _T, memo: dict[Any, Any], with_grad: bool) -> _T:
    """Returns a leaf with the tensor's elements, attributes and `requires_grad`, and no hooks.
    Tensors that share memory, and are copied together, share memory again."""
    storage = memo.setdefault((_Storage, tensor._storage_id), _Storage(tensor))
    new = memo[id(tensor)] = _core.TensorBase.__new__(type(tensor), storage.copy(tensor))
    new.requires_grad = tensor.requires_grad
    if tensor._is_state:
        new._mark_as_state()
    if with_grad and (grad := tensor.grad) is not None:
        new.grad = copy.deepcopy(grad, memo)
    vars(new).update(copy.deepcopy(vars(tensor), memo))
    return carried(new, tensor)
