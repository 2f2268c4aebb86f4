"""The normal distribution of vectors."""

from collections.abc import Sequence
from typing import ClassVar

from .. import _core
from .._base.precision import exactly
from .._base.shapes import broadcast
from .._tensors import ops
from .._tensors.ops.gamma import LOG_SQRT_TAU
from .._tensors.ops.matrices import identities, require
from .._tensors.ops.matrix_functions import cholesky_inverse
from .._tensors.ops.solving import cholesky_ex, solve_triangular
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, floats

__all__ = ["MultivariateNormal"]


class MultivariateNormal(Distribution):
    """Normals over vectors, of mean `loc` (..., n). Their batch broadcasts with that of exactly one
    matrix (..., n, n): the covariance, its inverse, or its lower Cholesky factor."""

    has_rsample = True
    support = constraints.real_vector
    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    # The matrices keep their own batch, so that one which all share is solved with once.
    _parts = ("loc",)

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike | None = None,
        precision_matrix: TensorLike | None = None,
        scale_tril: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, forms = "MultivariateNormal", ("covariance_matrix", "precision_matrix", "scale_tril")
        pairs = zip(forms, (covariance_matrix, precision_matrix, scale_tril), strict=True)
        if len(given := [(form, x) for form, x in pairs if x is not None]) != 1:
            raise ValueError(f"{name} takes exactly one of {', '.join(forms)}, not {len(given)}")
        self._form, (mean, self._matrix) = given[0][0], floats(loc, given[0][1])
        shape = self._matrix._shape
        if (
            not mean.ndim
            or len(shape) < 2
            or shape[-1] != shape[-2]
            or (mean._shape[-1] not in (1, shape[-1]))
        ):
            raise ValueError(
                f"{name} takes loc (..., n) and {self._form} (..., n, n), not shapes {mean._shape} "
                f"and {shape}"
            )
        batch = broadcast(name, [mean._shape[:-1], shape[:-2]])
        self.loc, self._shown = mean.expand(*batch, shape[-1]), ("loc", self._form)
        super().__init__(batch, shape[-1:], validate_args)
        self._require_numbers("loc")
        self._tril = self._factor(self._matrix)

    def _factor(self, matrix: Tensor) -> Tensor:
        """Returns the lower Cholesky factor of the covariance, having checked what was given."""
        if self._form == "scale_tril":
            if self._validate_args:
                rule = "scale_tril is no lower triangle with a positive diagonal; use tril and exp"
                self._require(constraints.lower_cholesky.check(matrix), rule)
            return matrix
        if self._validate_args:
            rule = f"{self._form} is not symmetric, or holds NaN; give (A + A.mT) / 2"
            self._require(constraints.symmetric.check(matrix), rule)
        # In reverse order, the factor of the precision is an upper triangle U with U @ U.mT.
        is_precision = self._form == "precision_matrix"
        ordered = matrix.flip(-2, -1) if is_precision else matrix
        factor, info = cholesky_ex(ordered)
        # Without a factor there is nothing to go on with, so this check cannot be turned off.
        (_core.require if self._validate_args else require)(
            info == 0,
            f"MultivariateNormal: {self._form} is not positive-definite, or is not finite; add a "
            "little to its diagonal, or give scale_tril",
        )
        if not is_precision:
            return factor
        return solve_triangular(factor.flip(-2, -1).mT, identities(factor), upper=False)

    def _spread(self, matrix: Tensor) -> Tensor:
        return matrix.expand(self.batch_shape + self.event_shape + self.event_shape)

    @property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance, (*batch_shape, n, n)."""
        return self._spread(self._tril)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance, (*batch_shape, n, n)."""
        is_given, tril = self._form == "covariance_matrix", self._tril
        return self._spread(self._matrix if is_given else exactly(ops.matmul, tril, tril.mT))

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance, (*batch_shape, n, n)."""
        is_given = self._form == "precision_matrix"
        return self._spread(self._matrix if is_given else cholesky_inverse(self._tril))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._tril.square().sum(-1).expand(self.loc._shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        noise = ops.randn(shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + exactly(ops.matmul, noise.unsqueeze(-2), self._tril.mT).squeeze(-2)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        """Returns the sum (...) of the squared Mahalanobis lengths of columns (..., n, k)."""
        return solve_triangular(self._tril, columns, upper=False).square().sum((-2, -1))

    def _log_root(self) -> Tensor:
        """Returns half the logarithm of the covariance's determinant."""
        return self._tril.diagonal(0, -2, -1).log().sum(-1)

    def log_prob(self, value: TensorLike) -> Tensor:
        point, n = self._value(value, self.loc.dtype), self.event_shape[0]
        if self._validate_args and point._shape[-1:] != (n,):
            raise ValueError(f"MultivariateNormal takes values (..., {n}), not {point._shape}")
        square = self._whitened_square((point - self.loc).unsqueeze(-1))
        return square * -0.5 - self._log_root() - n * LOG_SQRT_TAU

    def entropy(self) -> Tensor:
        return self._log_root().expand(self.batch_shape) + self.event_shape[0] * (
            0.5 + LOG_SQRT_TAU
        )
