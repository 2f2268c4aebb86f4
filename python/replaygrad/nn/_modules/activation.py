"""Activation functions as modules."""

from ..._tensor import Tensor, TensorLike
from .. import functional as F
from .module import Module

__all__ = ["ReLU"]


class ReLU(Module):
    """`max(x, 0)` of each element."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.relu(input, self.inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""
