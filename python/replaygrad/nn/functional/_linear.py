"""Dense layers."""

from ... import _core
from ..._tensor import Tensor, TensorLike

__all__ = ["linear"]


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """Maps (..., in) to (..., out), with `weight` (out, in) and `bias` (out,)."""
    return _core.linear(input, weight, bias)
