"""Layers that measure how near vectors are to each other."""

from ..._base.publishing import publish
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .module import Module


class CosineSimilarity(Module):
    """The cosine between the vectors of two inputs along `dim`, which goes."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: TensorLike, x2: TensorLike) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """The `p`-norm of the difference of two inputs (..., D), along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: TensorLike, x2: TensorLike) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


publish("replaygrad.nn", CosineSimilarity, PairwiseDistance)
