"""Norms and products of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._base.dtypes import DTypeLike
from ._base.shapes import Dims, axes
from ._tensors.convert import operand
from ._tensors.ops import conversion, joining, multilinear, norms, products, views

if TYPE_CHECKING:
    from ._tensors.tensor import Tensor, TensorLike

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "multi_dot",
    "norm",
    "vander",
    "vecdot",
    "vector_norm",
]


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


def matrix_norm(
    input: TensorLike,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Returns the norm "fro", 1, -1, inf or -inf of the matrices in the two dimensions `dim`."""
    tensor = operand(input)
    if len(named := axes("linalg.matrix_norm", dim, tensor.ndim)) != 2 or named[0] == named[1]:
        raise ValueError(f"linalg.matrix_norm: dim must be two different dimensions, not {dim}")
    if ord not in ("fro", 1, -1, math.inf, -math.inf):
        raise ValueError(
            f"linalg.matrix_norm: ord={ord!r} is not supported; use 'fro', 1, -1, inf or -inf"
        )
    return norm(tensor, ord, named, keepdim, dtype=dtype)


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """Multiplies (..., m, k) by (..., k, n), as `replaygrad.matmul` does."""
    return products.matmul(input, other)


def matrix_power(input: TensorLike, n: int) -> Tensor:
    """Returns the product of `n` copies of each square matrix (..., m, m). `n` is at least 0."""
    return multilinear.matrix_power(input, n)


def cross(input: TensorLike, other: TensorLike, *, dim: int = -1) -> Tensor:
    """Returns the cross products of the vectors of size 3 along `dim`. The others broadcast."""
    return multilinear.cross(input, other, dim)


def vecdot(x: TensorLike, y: TensorLike, *, dim: int = -1) -> Tensor:
    """Returns the inner products of the vectors along `dim`, after broadcasting."""
    return (operand(x) * y).sum(dim)


def diagonal(A: TensorLike, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Returns a view of the diagonals (..., k) of matrices (..., m, n)."""
    return views.diagonal(A, offset, dim1, dim2)


def vander(x: TensorLike, *, N: int | None = None) -> Tensor:
    """Returns the powers (..., m, N) of vectors (..., m), from 0 up. `N` is m by default."""
    return multilinear.rising_powers(operand(x), N)


def multi_dot(tensors: Sequence[TensorLike]) -> Tensor:
    """Multiplies a chain of matrices in the order that takes the fewest operations. The first and
    the last may be vectors."""
    chain = joining.tensor_list("linalg.multi_dot", tensors)
    ranks = [part.ndim for part in chain]
    if len(chain) < 2 or {ranks[0], ranks[-1]} - {1, 2} or set(ranks[1:-1]) - {2}:
        raise ValueError(
            "linalg.multi_dot takes two or more matrices, of which the first and the last may be "
            f"vectors, not shapes {[part._shape for part in chain]}"
        )
    sizes = [math.prod(chain[0]._shape[:-1]), *(part._shape[0] for part in chain[1:])]
    sizes.append(math.prod(chain[-1]._shape[1:]))
    # For each stretch of the chain, its least cost and the place of its last product.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, end in enumerate(range(length, len(chain) + 1)):
            corners = sizes[start] * sizes[end]
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + corners * sizes[cut], cut)
                for cut in range(start + 1, end)
            )

    def product(start: int, end: int) -> Tensor:
        cut = best[start, end][1]
        return chain[start] if cut == start else product(start, cut) @ product(cut, end)

    return product(0, len(chain))
