"""The integers that say where the sequences of a batch end."""

from ... import _core
from ..._base.dtypes import int64
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import is_on_gpu
from ..._tensors.tensor import Tensor, TensorLike


def on_device_of(integers: Tensor, data: Tensor) -> Tensor:
    """Returns lengths or indices on the device of the data. People keep them on the CPU."""
    return integers if is_on_gpu(integers) == is_on_gpu(data) else integers.to(data.device)


def counting(count: int, like: Tensor) -> Tensor:
    """Returns the integers from 0 up to `count`, on the device of a tensor."""
    return ops.arange(count, device=like.device)


def integer_vector(op: str, name: str, data: TensorLike, count: int | None = None) -> Tensor:
    """Returns an argument that must be a vector of integers, and of `count` if that is given."""
    vector = operand(data)
    if vector.dtype is not int64 and vector.numel():
        raise TypeError(f"{op}: {name} must hold integers, not {vector.dtype}; use long()")
    if vector.ndim != 1 or count not in (None, len(vector)):
        wanted = "a vector" if count is None else f"of shape ({count},), one for each sequence"
        raise ValueError(f"{op}: {name} must be {wanted}, not of shape {vector._shape}")
    return vector.long()


def known(number: Tensor) -> int | None:
    """Returns the value of an integer, or None if it changes between the calls of a trace, or
    between the examples of a vmap."""
    try:
        return int(number._numpy())
    except _core.TraceError:
        if not (_core.is_tracing() or number._is_mapped):
            raise
        return None
