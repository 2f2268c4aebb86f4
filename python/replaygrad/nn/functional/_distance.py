"""How near vectors are to each other."""

from collections.abc import Sequence

from ..._base.precision import exactly
from ..._base.shapes import axis, broadcast
from ..._tensors import ops
from ..._tensors.tensor import Tensor, TensorLike
from ._input import floats
from ._normalization import normalize

__all__ = ["cosine_similarity", "pairwise_distance"]

# `string` has these too, but compiles a regular expression as it is imported.
_LABELS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def _with_whole_axis(x: Tensor, shape: Sequence[int], along: int) -> Tensor:
    """Gives `x` the rank of `shape`, and broadcasts it along one axis alone."""
    sizes = (1,) * (len(shape) - x.ndim) + x._shape
    return x._expand([shape[i] if i == along else size for i, size in enumerate(sizes)])


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Returns the cosine between vectors along `dim`, which goes. The two inputs broadcast."""
    pair = [floats("cosine_similarity", x) for x in (x1, x2)]
    shape = broadcast("cosine_similarity", [x._shape for x in pair])
    along = axis("cosine_similarity", dim, len(shape))
    first, second = (normalize(_with_whole_axis(x, shape, along), 2, dim, eps) for x in pair)
    if first._shape == second._shape:
        return (first * second).sum(dim)
    # As a matrix product, all pairs of (m, 1, d) and (1, n, d) take no (m, n, d) tensor.
    labels = _LABELS[: len(shape)]
    equation = f"{labels},{labels}->{labels.replace(labels[along], '')}"
    return exactly(ops.einsum, equation, first, second)


def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Returns the `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (ops.sub(x1, x2) + eps).norm(p, -1, keepdim=keepdim)
