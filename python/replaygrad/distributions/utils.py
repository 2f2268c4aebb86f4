"""Helpers for writing a distribution of your own."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .._base.dtypes import get_default_dtype
from .._tensors import ops
from .._tensors.convert import is_weakly_typed, operand
from .._tensors.ops.conversion import colocated, converted
from .._tensors.tensor import Tensor, TensorLike
from ..autograd import enable_grad

__all__ = ["broadcast_all", "lazy_property"]

_T = TypeVar("_T")


def broadcast_all(*values: TensorLike) -> tuple[Tensor, ...]:
    """Returns tensors of one shape. Numbers take the dtype of the first tensor, or the default."""
    given = [x if is_weakly_typed(x) else operand(x) for x in values]
    kind = next((x.dtype for x in given if not is_weakly_typed(x)), get_default_dtype())  # type: ignore[union-attr]
    tensors = (converted(x, kind) if is_weakly_typed(x) else operand(x) for x in given)
    return tuple(ops.broadcast_tensors(*(colocated(x, *values) for x in tensors)))


def lazy_property(wrapped: Callable[[Any], _T]) -> "functools.cached_property[_T]":
    """Makes a method an attribute that is computed on first use, with gradients, and then kept."""
    return functools.cached_property(enable_grad()(wrapped))
