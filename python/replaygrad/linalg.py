"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ._base.dtypes import DTypeLike
from ._base.shapes import Dims, axes
from ._tensors.ops import conversion, norms

if TYPE_CHECKING:
    from ._tensors.tensor import Tensor, TensorLike

__all__ = ["norm", "vector_norm"]


def vector_norm(
    x: TensorLike,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns the `ord`-norm over `dim`, or of all elements. Its gradient is 0 at zero."""
    return norms.norm(x, ord, dim, keepdim, dtype=dtype)


def norm(
    input: TensorLike,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns a vector norm over one dimension, or a matrix norm over two: "fro", 1, -1, inf or
    -inf. Without `ord` it is the root of the sum of squares, over any dimensions."""
    tensor = conversion.in_dtype(input, dtype)
    named = axes("linalg.norm", dim, tensor.ndim)
    if ord is None or len(named) == (2 if isinstance(ord, str) else 1):
        return norms.norm(tensor, ord, named, keepdim)
    if len(named) != 2 or isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise ValueError(
            f"linalg.norm: ord={ord!r} over {len(named)} dimensions is not supported; name one "
            "dimension, or use vector_norm"
        )
    sums = norms.norm(tensor, 1, named[0 if abs(ord) == 1 else 1], True)
    return sums.amax(named, keepdim) if ord > 0 else sums.amin(named, keepdim)
