"""Square systems of equations, and what else elimination gives: inverses, determinants and
Cholesky's factor."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..._base.publishing import serializable
from ..._base.shapes import broadcast
from .matrices import alike, hosted, identities, kernel, matrices, require, squares

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@serializable
class CheckedSolution(NamedTuple):
    """Solutions, and for each matrix the place of its first zero pivot from 1, or 0."""

    result: Tensor
    info: Tensor


@serializable
class CheckedInverse(NamedTuple):
    """Inverses, and for each the place of its first zero pivot from 1, or 0."""

    inverse: Tensor
    info: Tensor


@serializable
class CheckedCholesky(NamedTuple):
    """Factors, and for each the order of the first leading minor that is not positive, or 0."""

    L: Tensor
    info: Tensor


@serializable
class LogDeterminant(NamedTuple):
    """The signs of determinants, and the logarithms of their magnitudes."""

    sign: Tensor
    logabsdet: Tensor


def _solved(op: str, name: str, A: Tensor, B: Tensor, left: bool, **flags: bool) -> list[Tensor]:
    """Returns the outputs of a solver's kernel, for batches that broadcast."""
    n = A._shape[-1]
    if B._shape[-2 if left else -1] != n:
        raise ValueError(
            f"{op}: A has shape {A._shape}, so B must be "
            f"{f'(..., {n}, k)' if left else f'(..., k, {n})'}, not {B._shape}"
        )
    if not left:
        X, *codes = _solved(op, name, A.mT, B.mT, True, **flags)
        return [X.mT._as_result(), *codes]
    if A._shape[:-2] == B._shape[:-2]:
        return kernel(name, A, B, **flags)
    # All the sides that meet one matrix become its columns, so that it is factored once.
    batch = broadcast(op, [A._shape[:-2], B._shape[:-2]])
    rank, own = len(batch), (1,) * (len(batch) + 2 - A.ndim) + A._shape[:-2]
    shared = [dim for dim in range(rank) if own[dim] != batch[dim]]
    kept = [dim for dim in range(rank) if dim not in shared]
    order = [*kept, rank, *shared, rank + 1]
    sides = B._expand([*batch, *B._shape[-2:]])._permute(order)
    lead, columns = sides._shape[: len(kept) + 1], math.prod(sides._shape[len(kept) + 1 :])
    X, *codes = kernel(name, A._reshape([*lead, n]), sides._reshape([*lead, columns]), **flags)
    X = X._reshape(sides._shape)._permute([order.index(dim) for dim in range(rank + 2)])
    return [X._as_result(), *(code._reshape(A._shape[:-2])._as_result() for code in codes)]


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side is one vector, or one for each of the matrices `A`."""
    return B.ndim == 1 or B._shape == A._shape[:-1]


def _require_regular(op: str, info: Tensor) -> None:
    require(
        info == 0,
        f"{op}: a matrix is singular; add a little to its diagonal, or use linalg.lstsq or "
        "linalg.pinv",
    )


def _solution(op: str, A: TensorLike, B: TensorLike, left: bool, checks: bool) -> CheckedSolution:
    first = squares(op, A)
    second = alike(op, B, first)
    is_vector = left and holds_vectors(first, second)
    if is_vector and second._shape[-1] != (n := first._shape[-1]):
        raise ValueError(
            f"{op}: A has shape {first._shape}, so B must be ({n},) or (..., {n}, k), not "
            f"{second._shape}"
        )
    sides = second.unsqueeze(-1) if is_vector else matrices(op, second)
    X, info = _solved(op, "Solve", first, sides, left)
    if checks:
        _require_regular(op, info)
    return CheckedSolution(X.squeeze(-1)._as_result() if is_vector else X, info)


@hosted
def solve(A: TensorLike, B: TensorLike, *, left: bool = True) -> Tensor:
    """Returns the X of `A @ X = B`, or unless `left` of `X @ A = B`, for A (..., n, n).

    B is (..., n, k), one vector (n,), or a vector (..., n) for each matrix. A singular matrix
    raises `LinAlgError`.
    """
    return _solution("linalg.solve", A, B, left, True).result


@hosted
def solve_ex(
    A: TensorLike, B: TensorLike, *, left: bool = True, check_errors: bool = False
) -> CheckedSolution:
    """Returns the `result` of `solve`, and an `info` (...) that is not 0 for a singular matrix."""
    return _solution("linalg.solve_ex", A, B, left, check_errors)


@hosted
def solve_triangular(
    A: TensorLike, B: TensorLike, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, for matrices B, and the upper or the lower triangle of A (..., n, n).

    If `unitriangular`, the diagonal is taken for ones. A zero on it gives infinities, and no error.
    """
    op = "linalg.solve_triangular"
    first = squares(op, A)
    sides, is_upper = matrices(op, alike(op, B, first)), bool(upper) == bool(left)
    return _solved(op, "SolveTriangular", first, sides, left, upper=is_upper, unit=unitriangular)[0]


def inverted(op: str, A: TensorLike, checks: bool = True) -> CheckedInverse:
    """Returns the inverses, with errors that name `op`."""
    tensor = squares(op, A)
    inverse, info = kernel("Solve", tensor, identities(tensor))
    if checks:
        _require_regular(op, info)
    return CheckedInverse(inverse, info)


@hosted
def inv(A: TensorLike) -> Tensor:
    """Returns the inverses of matrices (..., n, n). A singular one raises `LinAlgError`."""
    return inverted("linalg.inv", A).inverse


@hosted
def inv_ex(A: TensorLike, *, check_errors: bool = False) -> CheckedInverse:
    """Returns the `inverse` of `inv`, and an `info` (...) that is not 0 for a singular matrix."""
    return inverted("linalg.inv_ex", A, check_errors)


@hosted
def det(A: TensorLike) -> Tensor:
    """Returns the determinants (...) of matrices (..., n, n). Where one is 0 and n > 1, so is
    its gradient."""
    return kernel("Determinant", squares("linalg.det", A), log=False)[0]


@hosted
def slogdet(A: TensorLike) -> LogDeterminant:
    """Returns the `sign` and `logabsdet` (...) of the determinants of matrices (..., n, n). They
    are 0 and -inf for a singular one."""
    logarithm, sign = kernel("Determinant", squares("linalg.slogdet", A), log=True)
    return LogDeterminant(sign, logarithm)


def _cholesky(op: str, A: TensorLike, upper: bool, checks: bool) -> CheckedCholesky:
    tensor = squares(op, A)
    lower, info = kernel("Cholesky", tensor.mT if upper else tensor)
    if checks:
        require(
            info == 0,
            f"{op}: a matrix is not positive-definite, or is not finite; add a little to its "
            "diagonal, or see which one it is in the info of linalg.cholesky_ex",
        )
    return CheckedCholesky(lower.mT._as_result() if upper else lower, info)


@hosted
def cholesky(A: TensorLike, *, upper: bool = False) -> Tensor:
    """Returns the lower triangles L with `L @ L.mT = A`, or if `upper` their transposes.

    It reads that same triangle of A (..., n, n). A matrix that is not positive-definite raises
    `LinAlgError`.
    """
    return _cholesky("linalg.cholesky", A, upper, True).L


@hosted
def cholesky_ex(
    A: TensorLike, *, upper: bool = False, check_errors: bool = False
) -> CheckedCholesky:
    """Returns the `L` of `cholesky`, and an `info` (...) that is not 0 for a matrix that is not
    positive-definite. The L of such a matrix has no meaning."""
    return _cholesky("linalg.cholesky_ex", A, upper, check_errors)
