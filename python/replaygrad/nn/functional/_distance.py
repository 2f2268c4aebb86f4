"""How near vectors are to each other."""

from ... import _ops
from ..._tensor import Tensor, TensorLike
from ._input import floats
from ._normalization import normalize

__all__ = ["cosine_similarity", "pairwise_distance"]


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Returns the cosine between vectors along `dim`, which goes. The two inputs broadcast."""
    pair = [floats("cosine_similarity", x) for x in (x1, x2)]
    first, second = (normalize(x, 2, dim, eps) for x in _ops.broadcast_tensors(*pair))
    return (first * second).sum(dim)


def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Returns the `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (_ops.sub(x1, x2) + eps).norm(p, -1, keepdim=keepdim)
