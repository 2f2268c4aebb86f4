"""Dropout layers, which do nothing after `eval()`."""

from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from ..functional._dropout import check_probability
from .module import Module

__all__ = ["Dropout", "Dropout1d", "Dropout2d"]


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace

    def extra_repr(self) -> str:
        return self._settings("p", "inplace")


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p`, and divides the rest by 1 - p."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """Dropout of whole channels of (N, C, L) or (C, L)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """Dropout of whole channels of (N, C, H, W)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)
