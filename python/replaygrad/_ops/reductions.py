"""Functions along dimensions. With `keepdim`, a reduced dimension stays, with size 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _core
from .._convert import operand
from .._dtypes import DTypeLike, resolve_dtype
from .._shapes import Dims, axes, axis
from .conversion import converted

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def _in_dtype(input: TensorLike, dtype: DTypeLike | None) -> Tensor:
    return operand(input) if dtype is None else converted(input, resolve_dtype(dtype))


def _reduce(op: str, tensor: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return _core.reduce(op, tensor, axes(op, dim, tensor.ndim), keepdim)


def sum(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the sum over `dim`, or over all dimensions."""
    return _reduce("sum", _in_dtype(input, dtype), dim, keepdim)


def mean(
    input: TensorLike, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the mean over `dim`, or over all dimensions."""
    tensor = _in_dtype(input, dtype)
    return _core.mean(tensor, axes("mean", dim, tensor.ndim), keepdim)


def amax(input: TensorLike, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Returns the largest over `dim`, or over all dimensions. Ties share the gradient."""
    return _reduce("amax", operand(input), dim, keepdim)


def amin(input: TensorLike, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Returns the smallest over `dim`, or over all dimensions. Ties share the gradient."""
    return _reduce("amin", operand(input), dim, keepdim)


def _locate(op: str, tensor: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return _core.reduce(op, tensor, [axis(op, dim, tensor.ndim)], keepdim)
    position = _core.reduce(op, tensor.flatten(), [0], False)
    return position.reshape([1] * tensor.ndim) if keepdim else position


def argmax(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Returns the index of the first largest along `dim`, or in the flattened tensor."""
    return _locate("argmax", operand(input), dim, keepdim)


def argmin(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Returns the index of the first smallest along `dim`, or in the flattened tensor."""
    return _locate("argmin", operand(input), dim, keepdim)


def softmax(input: TensorLike, dim: int, dtype: DTypeLike | None = None) -> Tensor:
    """Returns `exp(input)`, scaled to sum to 1 along `dim`."""
    tensor = _in_dtype(input, dtype)
    return _core.softmax(tensor, axis("softmax", dim, tensor.ndim), False)


def log_softmax(input: TensorLike, dim: int, dtype: DTypeLike | None = None) -> Tensor:
    """Returns the logarithm of `softmax`, without its underflow."""
    tensor = _in_dtype(input, dtype)
    return _core.softmax(tensor, axis("log_softmax", dim, tensor.ndim), True)
