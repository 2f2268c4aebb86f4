"""Dropout, of elements or of whole channels."""

from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.fusion import fused
from ..._tensors.tensor import Tensor, TensorLike
from ._activation import applied
from ._input import floats

__all__ = ["dropout", "dropout1d", "dropout2d"]


def check_probability(op: str, p: float) -> None:
    """Refuses a dropout rate outside [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p must be a probability from 0 to 1, not {p}")


@fused
def _masked(x: Tensor, is_kept: Tensor, scale: float) -> Tensor:
    return x * (is_kept.to(x.dtype) * scale)


def _dropped(op: str, x: Tensor, p: float, training: bool, inplace: bool, shared: int) -> Tensor:
    """The last `shared` dimensions are dropped or kept together."""
    check_probability(op, p)
    if not training or p == 0:
        return x
    is_kept = ops.rand(x._shape[: x.ndim - shared] + (1,) * shared, device=x.device) >= p
    return applied(_masked, floats(op, x), inplace, is_kept, 1 / (1 - p) if p < 1 else 0)


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """While `training`, zeroes each element with probability `p`, and divides the rest by 1 - p."""
    return _dropped("dropout", operand(input), p, training, inplace, 0)


def dropout1d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As `dropout`, for whole channels of (N, C, L) or (C, L)."""
    x = operand(input)
    if x.ndim not in (2, 3):
        raise ValueError(f"dropout1d: expected an input (N, C, L) or (C, L), got {x._shape}")
    return _dropped("dropout1d", x, p, training, inplace, 1)


def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As `dropout`, for whole channels of (N, C, H, W). The first dimension is always the batch."""
    x = operand(input)
    if x.ndim < 2:
        raise ValueError(f"dropout2d: expected an input (N, C, H, W), got {x._shape}; use dropout")
    return _dropped("dropout2d", x, p, training, inplace, x.ndim - 2)
