"""The factorizations with orthogonal factors, and the matrix exponential."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ... import _core
from ..._base.publishing import serializable
from .matrices import alike, hosted, kernel, matrices, require, squares
from .ranges import eye

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_QR_MODES = ("reduced", "complete", "r")
NOT_FINITE = "a matrix holds NaN or infinity, or the algorithm did not converge; check the data"


@serializable
class QR(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Tensor
    R: Tensor


@serializable
class Eigenpairs(NamedTuple):
    """Ascending eigenvalues, and their eigenvectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


@serializable
class SVD(NamedTuple):
    """Left singular vectors as columns, descending singular values, and right ones as rows."""

    U: Tensor
    S: Tensor
    Vh: Tensor


@hosted
def qr(A: TensorLike, mode: str = "reduced") -> QR:
    """Returns `Q` (..., m, k) and `R` (..., k, n) with `Q @ R = A`, where k is min(m, n).

    With "complete", k is m, and there is no gradient if m > n. With "r", Q is empty.
    """
    if not isinstance(mode, str) or mode not in _QR_MODES:
        raise ValueError(f"linalg.qr: mode must be one of {', '.join(_QR_MODES)}, not {mode!r}")
    Q, R = kernel("Qr", matrices("linalg.qr", A), full=mode == "complete")
    return QR(R.new_zeros(0) if mode == "r" else Q, R)


@hosted
def householder_product(A: TensorLike, tau: TensorLike) -> Tensor:
    """Returns the first n columns of a product of k reflections `I - tau * v @ v.mT`.

    A is (..., m, n) and tau (..., k), with m >= n >= k. Each v is what a column of A has below the
    diagonal, under a 1.
    """
    op = "linalg.householder_product"
    tensor = matrices(op, A)
    scales, (*batch, m, n) = alike(op, tau, tensor), tensor._shape
    if not scales.ndim or scales._shape[:-1] != tuple(batch) or not m >= n >= scales._shape[-1]:
        raise ValueError(
            f"{op} takes shapes (..., m, n) and (..., k) with m >= n >= k, not {tensor._shape} and "
            f"{scales._shape}"
        )
    identity = eye(m, n, dtype=tensor.dtype, device=tensor.device)
    V = (tensor.tril(-1) + identity)[..., : scales._shape[-1]]
    # The product is I - V T V.mT, and the inverse of T is triangular, with 1 / tau on its diagonal.
    rows = scales.unsqueeze(-1) * V.mT
    return (
        identity - V @ kernel("SolveTriangular", rows @ V, rows[..., :n], upper=True, unit=True)[0]
    )


def _is_tracked(tensor: Tensor) -> bool:
    """Whether backward will need the vectors, which it would otherwise compute again."""
    return tensor.requires_grad and _core.is_grad_enabled()


def _eigenpairs(op: str, A: TensorLike, UPLO: str, needs_vectors: bool) -> list[Tensor]:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise ValueError(f"{op}: UPLO must be 'L' or 'U', not {UPLO!r}")
    tensor = squares(op, A)
    lower = tensor if UPLO.upper() == "L" else tensor.mT
    parts = kernel("Eigh", lower, vectors=needs_vectors or _is_tracked(tensor))
    require(parts[0] == parts[0], f"{op}: {NOT_FINITE}")
    return parts


@hosted
def eigh(A: TensorLike, UPLO: str = "L") -> Eigenpairs:
    """Returns the ascending `eigenvalues` (..., n) of symmetric matrices (..., n, n), and their
    `eigenvectors` as columns, whose signs are arbitrary. It reads the triangle "L" or "U"."""
    return Eigenpairs(*_eigenpairs("linalg.eigh", A, UPLO, True))


@hosted
def eigvalsh(A: TensorLike, UPLO: str = "L") -> Tensor:
    """Returns the eigenvalues (..., n) of `eigh`. Their gradient is finite where they repeat."""
    return _eigenpairs("linalg.eigvalsh", A, UPLO, False)[0]


def _singular(
    op: str, A: TensorLike, driver: str | None, needs_vectors: bool, full: bool
) -> list[Tensor]:
    if driver is not None:
        raise ValueError(f"{op}: driver={driver!r} is for CUDA; leave it out")
    tensor = matrices(op, A)
    parts = kernel("Svd", tensor, vectors=needs_vectors or _is_tracked(tensor), full=full)
    require(parts[0] == parts[0], f"{op}: {NOT_FINITE}")
    return parts


@hosted
def svd(A: TensorLike, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """Returns `U` (..., m, k), the descending `S` (..., k) and `Vh` (..., k, n), whose product
    `U @ diag(S) @ Vh` is A.

    k is min(m, n), but with `full_matrices` U and Vh are square. The sign of each pair of vectors
    is arbitrary.
    """
    S, U, Vh = _singular("linalg.svd", A, driver, True, full_matrices)
    return SVD(U, S, Vh)


@hosted
def svdvals(A: TensorLike, *, driver: str | None = None) -> Tensor:
    """Returns the descending singular values (..., min(m, n)) of matrices (..., m, n)."""
    return _singular("linalg.svdvals", A, driver, False, False)[0]


@hosted
def matrix_exp(A: TensorLike) -> Tensor:
    """Returns the exponentials of matrices (..., n, n), which are the sums of `A^k / k!`."""
    return kernel("Exp", squares("linalg.matrix_exp", A))[0]
