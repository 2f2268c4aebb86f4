"""The linear algebra that PyTorch has outside `linalg`, and as methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..._base.publishing import serializable
from ..._base.shapes import broadcast
from . import least_squares, solving, spectra
from .elementwise import where
from .matrices import alike, hosted, identities, matrices, require, squares

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@serializable
class SingularColumns(NamedTuple):
    """Descending singular values, and both kinds of singular vectors as columns."""

    U: Tensor
    S: Tensor
    V: Tensor


@serializable
class TriangularSolution(NamedTuple):
    """A solution, and a copy of the matrices that it solves."""

    solution: Tensor
    cloned_coefficient: Tensor


def inverse(input: TensorLike) -> Tensor:
    """Returns the inverses of matrices (..., n, n), as `linalg.inv` does."""
    return solving.inv(input)


def pinverse(input: TensorLike, rcond: float = 1e-15) -> Tensor:
    """Returns the pseudoinverses (..., n, m) of matrices (..., m, n), as `linalg.pinv` does."""
    return least_squares.pinv(input, rcond)


def det(input: TensorLike) -> Tensor:
    """Returns the determinants (...) of matrices (..., n, n), as `linalg.det` does."""
    return solving.det(input)


def slogdet(input: TensorLike) -> solving.LogDeterminant:
    """Returns the `sign` and `logabsdet` (...) of determinants, as `linalg.slogdet` does."""
    return solving.slogdet(input)


@hosted
def logdet(input: TensorLike) -> Tensor:
    """Returns the logarithms (...) of the determinants of matrices (..., n, n): NaN for a negative
    one, and -inf for 0."""
    sign, logarithm = solving.slogdet(squares("logdet", input))
    return where(sign < 0, math.nan, logarithm)


def matrix_exp(input: TensorLike) -> Tensor:
    """Returns the exponentials of matrices (..., n, n), as `linalg.matrix_exp` does."""
    return spectra.matrix_exp(input)


@hosted
def cholesky_solve(input: TensorLike, input2: TensorLike, upper: bool = False) -> Tensor:
    """Solves `A @ X = input` for X (..., n, k), where `input2` (..., n, n) is the lower Cholesky
    factor of A, or its `upper` one."""
    factor = squares("cholesky_solve", input2)
    sides = matrices("cholesky_solve", alike("cholesky_solve", input, factor))
    lower = factor.mT if upper else factor
    halfway = solving.solve_triangular(lower, sides, upper=False)
    return solving.solve_triangular(lower.mT, halfway, upper=True)


@hosted
def cholesky_inverse(input: TensorLike, upper: bool = False) -> Tensor:
    """Returns the inverses (..., n, n) of the matrices that have these lower Cholesky factors, or
    `upper` ones. A zero on a diagonal raises `LinAlgError`."""
    factor = squares("cholesky_inverse", input)
    require(
        factor.diagonal(0, -2, -1) != 0,
        "cholesky_inverse: a factor has a zero on its diagonal, so its matrix is singular; add a "
        "little to the diagonal",
    )
    lower = factor.mT if upper else factor
    root = solving.solve_triangular(lower, identities(lower), upper=False)
    return root.mT @ root


@hosted
def triangular_solve(
    input: TensorLike,
    A: TensorLike,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """Returns the `solution` (..., n, k) of `A @ X = input`, or with `transpose` of
    `A.mT @ X = input`. `linalg.solve_triangular` is its newer form."""
    tensor = squares("triangular_solve", A)
    triangle, is_upper = tensor.mT if transpose else tensor, bool(upper) != bool(transpose)
    X = solving.solve_triangular(triangle, input, upper=is_upper, unitriangular=unitriangular)
    batch = broadcast("triangular_solve", [X._shape[:-2], tensor._shape[:-2]])
    return TriangularSolution(X, tensor._expand([*batch, *tensor._shape[-2:]]).clone())


@hosted
def svd(input: TensorLike, some: bool = True, compute_uv: bool = True) -> SingularColumns:
    """Returns `U`, `S` and `V` (..., n, k), which is the transpose of the Vh of `linalg.svd`.

    Unless `some`, U and V are square. Without `compute_uv`, they are square and zero.
    """
    tensor = matrices("svd", input)
    if not compute_uv:
        U, V = (tensor.new_zeros(*tensor._shape[:-2], n, n) for n in tensor._shape[-2:])
        return SingularColumns(U, spectra.svdvals(tensor), V)
    U, S, Vh = spectra.svd(tensor, not some)
    return SingularColumns(U, S, Vh.mT._as_result())


@hosted
def singular_norm(tensor: Tensor, order: float | str, dims: Sequence[int], keepdim: bool) -> Tensor:
    """Returns the norm 2, -2 or "nuc" of the matrices in two dimensions."""
    if len(dims) != 2 or dims[0] == dims[1]:
        raise ValueError(f"the matrix norm {order!r} takes two different dimensions, not {dims}")
    others = [dim for dim in range(tensor.ndim) if dim not in dims]
    values = spectra.svdvals(tensor._permute([*others, *dims]))
    if order == -2:
        norms = values.amin(-1)
    else:
        norms = values.amax(-1) if order == 2 and values._shape[-1] else values.sum(-1)
    kept = [1 if dim in dims else size for dim, size in enumerate(tensor._shape)]
    return norms._reshape(kept)._as_result() if keepdim else norms
