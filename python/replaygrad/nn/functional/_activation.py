"""Activation functions."""

from ..._convert import operand
from ..._ops import elementwise
from ..._ops.reductions import log_softmax, softmax
from ..._tensor import Tensor, TensorLike

__all__ = ["log_softmax", "relu", "softmax"]


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `max(input, 0)`."""
    return operand(input).relu_() if inplace else elementwise.relu(input)
