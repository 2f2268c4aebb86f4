"""What the ops of linear algebra share: their checks, and the way to the kernels on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ... import _core
from ..._base.devices import GPU
from ..._base.precision import exactly
from ..convert import is_weakly_typed, operand
from .conversion import colocated, converted, is_on_gpu
from .ranges import eye

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_F = TypeVar("_F", bound=Callable[..., Any])


def hosted(op: _F) -> _F:
    """Makes an op run on the CPU, with exact products. If it is given tensors on the GPU, its
    result goes there, and that is one tensor or a named tuple of them."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = *args, *kwargs.values()
        if not any(map(is_on_gpu, given)):
            return exactly(op, *args, **kwargs)

        def fetched(argument: Any) -> Any:
            if not is_on_gpu(argument) and getattr(argument, "ndim", 0) == 0:
                return argument
            if not is_on_gpu(tensor := colocated(operand(argument), *given)):
                raise _core.DeviceError(
                    f"{op.__name__}: one tensor is on the GPU, and another on the CPU; move one of "
                    "them, with to('gpu') or cpu()"
                )
            return tensor.cpu()

        result = function(*map(fetched, args), **{k: fetched(x) for k, x in kwargs.items()})
        if isinstance(result, tuple):
            return type(result)(*(part.to(GPU) for part in result))
        return result.to(GPU)

    return cast("_F", function)


def matrices(op: str, input: TensorLike) -> Tensor:
    """Returns an argument that must be floats (..., m, n)."""
    tensor = operand(input)
    if not tensor.is_floating_point():
        raise TypeError(f"{op} takes floats, not {tensor.dtype}; use float() first")
    if tensor.ndim < 2:
        raise ValueError(f"{op} takes matrices (..., m, n), not shape {tensor._shape}")
    return tensor


def squares(op: str, input: TensorLike) -> Tensor:
    """Returns an argument that must be floats (..., n, n)."""
    tensor = matrices(op, input)
    if tensor._shape[-1] != tensor._shape[-2]:
        raise ValueError(f"{op} takes square matrices (..., n, n), not shape {tensor._shape}")
    return tensor


def alike(op: str, input: TensorLike, first: Tensor) -> Tensor:
    """Returns an argument that must have the dtype of the `first`, as Python's numbers do."""
    tensor = converted(input, first.dtype) if is_weakly_typed(input) else operand(input)
    if tensor.dtype is not first.dtype:
        raise TypeError(
            f"{op} takes tensors of one dtype, not {first.dtype} and {tensor.dtype}; convert with "
            "float() or double()"
        )
    return tensor


def identities(like: Tensor) -> Tensor:
    """Returns a view of the identity, in the shape (..., n, n) of `like`."""
    return eye(like._shape[-1], dtype=like.dtype, device=like.device)._expand(like._shape)


def kernel(name: str, *inputs: Tensor, **attributes: bool) -> list[Tensor]:
    """Returns the outputs of a variant of the engine's `Linalg`."""
    flags = {key: bool(value) for key, value in attributes.items()}
    return _core.apply({"Linalg": {name: flags} if flags else name}, list(inputs))


def require(condition: Tensor, message: str) -> None:
    """Raises `LinAlgError` unless all elements are true, on each call of a compiled function."""
    _core.apply({"Require": {"message": message, "is_linalg": True}}, [condition])
