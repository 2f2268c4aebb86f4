"""Norms, products, factorizations and solvers, for batches of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._base.dtypes import DTypeLike
from ._base.publishing import publish_all
from ._base.shapes import Dims, axes
from ._core import LinAlgError
from ._tensors.convert import operand
from ._tensors.ops import conversion, joining, multilinear, norms, products, views
from ._tensors.ops.keywords import exported
from ._tensors.ops.least_squares import lstsq, matrix_rank, pinv
from ._tensors.ops.matrices import hosted, matrices
from ._tensors.ops.matrix_functions import singular_norm
from ._tensors.ops.solving import (
    cholesky,
    cholesky_ex,
    det,
    inv,
    inv_ex,
    inverted,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
)
from ._tensors.ops.spectra import (
    eigh,
    eigvalsh,
    householder_product,
    matrix_exp,
    qr,
    svd,
    svdvals,
)

if TYPE_CHECKING:
    from ._tensors.tensor import Tensor, TensorLike

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "vander",
    "vecdot",
    "vector_norm",
]

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _check_order(op: str, order: float | str) -> None:
    if order not in _MATRIX_ORDERS:
        raise ValueError(
            f"{op}: matrices have no norm {order!r}; use 'fro', 'nuc', 1, -1, 2, -2, inf or -inf"
        )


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
    """Returns a vector norm over one dimension, or a `matrix_norm` over two. Without `ord` it is
    the root of the sum of squares, over any dimensions."""
    tensor = conversion.in_dtype(input, dtype)
    named = axes("linalg.norm", dim, tensor.ndim)
    if ord is None or len(named) == (2 if isinstance(ord, str) else 1):
        return norms.norm(tensor, ord, named, keepdim)
    if len(named) != 2 or isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(
            f"linalg.norm: ord={ord!r} over {len(named)} dimensions is not supported; name one "
            "dimension, or use vector_norm"
        )
    if abs(ord) == 2:
        return singular_norm(tensor, ord, named, keepdim)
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
    """Returns the norm "fro", "nuc", 1, -1, 2, -2, inf or -inf of the matrices in the two
    dimensions `dim`."""
    tensor = operand(input)
    if len(named := axes("linalg.matrix_norm", dim, tensor.ndim)) != 2 or named[0] == named[1]:
        raise ValueError(f"linalg.matrix_norm: dim must be two different dimensions, not {dim}")
    _check_order("linalg.matrix_norm", ord)
    return norm(tensor, ord, named, keepdim, dtype=dtype)


@hosted
def cond(A: TensorLike, p: float | str | None = None) -> Tensor:
    """Returns the condition numbers (...) of matrices (..., m, n): the `matrix_norm` of each, times
    that of its inverse. Unless `p` is 2, the default, or -2, they must be square."""
    op, order = "linalg.cond", 2 if p is None else p
    _check_order(op, order)
    tensor = matrices(op, A)
    if 0 in tensor._shape[-2:]:
        return tensor.sum((-2, -1))
    if order in (2, -2):
        values = svdvals(tensor)
        first, last = values[..., 0], values[..., -1]
        return first / last if order == 2 else last / first
    inverse, info = inverted(op, tensor, checks=False)
    inverse = inverse.masked_fill(info[..., None, None] != 0, 0)
    return (matrix_norm(tensor, order) * matrix_norm(inverse, order)).masked_fill(
        info != 0, math.inf
    )


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """Multiplies (..., m, k) by (..., k, n), as `replaygrad.matmul` does."""
    return products.matmul(input, other)


def matrix_power(input: TensorLike, n: int) -> Tensor:
    """Returns the product of `n` copies of each square matrix (..., m, m). A negative `n` takes
    copies of the inverse."""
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


for _name in set(__all__) - {"LinAlgError"}:
    globals()[_name] = exported(_name, globals()[_name])
    globals()[_name].__module__ = __name__
publish_all(__name__)
