"""What takes small singular values for zero: the rank, the pseudoinverse and least squares."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._base.publishing import serializable
from ..._base.shapes import broadcast
from .conversion import converted
from .elementwise import maximum, where
from .matrices import alike, hosted, kernel, matrices, require, squares
from .solving import holds_vectors
from .spectra import NOT_FINITE, eigvalsh, svdvals

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


@serializable
class LeastSquares(NamedTuple):
    """A solution, and what else its driver gives. The other parts are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _tolerances(
    op: str, A: Tensor, atol: TensorLike | None, rtol: TensorLike | None
) -> list[Tensor]:
    """Returns the absolute and the relative tolerance (...) of each matrix."""
    absolute = converted(0.0 if atol is None else atol, A.dtype)
    if rtol is None:
        usual = float(np.finfo(A.dtype._name).eps) * max(A._shape[-2:])
        rtol = usual if atol is None else where(absolute > 0, 0, A.new_full((), usual))
    pair, batch = (absolute, converted(rtol, A.dtype)), A._shape[:-2]
    if tuple(broadcast(op, [batch, *(part._shape for part in pair)])) != batch:
        raise ValueError(f"{op}: a tolerance must be a number, or broadcast to the batch {batch}")
    return [part.detach()._expand(batch) for part in pair]


def _pseudoinverse(
    op: str, A: Tensor, atol: TensorLike | None, rtol: TensorLike | None, symmetric: bool = False
) -> tuple[Tensor, Tensor]:
    inverse, rank = kernel("Pinv", A, *_tolerances(op, A, atol, rtol), symmetric=symmetric)
    require(rank >= 0, f"{op}: {NOT_FINITE}")
    return inverse, rank


@hosted
def pinv(
    A: TensorLike,
    rcond: TensorLike | None = None,
    hermitian: bool = False,
    *,
    atol: TensorLike | None = None,
    rtol: TensorLike | None = None,
) -> Tensor:
    """Returns the pseudoinverses (..., n, m) of matrices (..., m, n).

    A singular value counts as zero up to `atol`, or `rtol` times the largest. Without a positive
    `atol`, `rtol` is by default max(m, n) rounding steps; `rcond` is its older name. If
    `hermitian`, only the lower triangle is read.
    """
    op = "linalg.pinv"
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{op} got both rcond and atol or rtol; give rtol in the place of rcond")
    tensor = (squares if hermitian else matrices)(op, A)
    return _pseudoinverse(op, tensor, atol, rtol if rcond is None else rcond, hermitian)[0]


@hosted
def matrix_rank(
    A: TensorLike,
    tol: TensorLike | None = None,
    hermitian: bool = False,
    *,
    atol: TensorLike | None = None,
    rtol: TensorLike | None = None,
) -> Tensor:
    """Returns how many singular values of each matrix (..., m, n) `pinv` would keep, as (...).
    `tol` is an absolute tolerance alone."""
    op = "linalg.matrix_rank"
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError(f"{op} got both tol and atol or rtol; give atol in the place of tol")
        atol, rtol = tol, 0.0
    tensor = (squares if hermitian else matrices)(op, A).detach()
    absolute, relative = _tolerances(op, tensor, atol, rtol)
    values = eigvalsh(tensor).abs() if hermitian else svdvals(tensor)
    largest = values.amax(-1) if values._shape[-1] else 0
    return (values > maximum(absolute, relative * largest).unsqueeze(-1)).sum(-1)


@hosted
def lstsq(
    A: TensorLike, B: TensorLike, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Returns the shortest `solution` X that minimizes `|A @ X - B|`, for A (..., m, n).

    B is as in `solve`, and `rcond` as in `pinv`. Each driver uses the SVD, and says only what is
    returned: the `rank` unless it is "gels", which needs full rank; the `singular_values` for
    "gelsd" and "gelss"; and if m > n, the squared `residuals` unless it is "gelsy", the default.
    """
    op, name = "linalg.lstsq", "gelsy" if driver is None else driver
    if not isinstance(name, str) or (name := name.lower()) not in _DRIVERS:
        raise ValueError(f"{op}: driver must be one of {', '.join(_DRIVERS)}, not {driver!r}")
    first = matrices(op, A)
    second, (m, n) = alike(op, B, first), first._shape[-2:]
    is_vector = holds_vectors(first, second)
    sides = second.unsqueeze(-1) if is_vector else matrices(op, second)
    if sides._shape[-2] != m:
        raise ValueError(
            f"{op}: A has shape {first._shape}, so B must have {m} rows, not shape {second._shape}"
        )
    broadcast(op, [first._shape[:-2], sides._shape[:-2]])
    if name == "gels":
        rcond = float(np.finfo(np.float64).eps)
    elif rcond is not None and rcond < 0:
        rcond = float(np.finfo(first.dtype._name).eps)
    inverse, rank = _pseudoinverse(op, first, None, rcond)
    if name == "gels":
        require(rank == min(m, n), f"{op}: a matrix lacks full rank; use driver='gelsd'")
    X = inverse @ sides
    # A product with an inverse leaves a residual that grows with the condition number. One step of
    # refinement removes it, and would be zero but for rounding.
    X = X + inverse.detach() @ (sides.detach() - first.detach() @ X.detach())
    has_residuals = m > n and name != "gelsy"
    return LeastSquares(
        X.squeeze(-1)._as_result() if is_vector else X,
        (first @ X - sides).square().sum(-2) if has_residuals else X.new_zeros(0),
        rank.new_zeros(0) if name == "gels" else rank,
        svdvals(first.detach()) if name in ("gelsd", "gelss") else X.new_zeros(0),
    )
