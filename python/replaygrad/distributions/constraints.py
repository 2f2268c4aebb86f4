"""Sets of values, which say what a distribution or a transform takes and what it gives."""

import math

from .._base.shapes import integer
from .._tensors.convert import operand
from .._tensors.ops.solving import cholesky_ex
from .._tensors.tensor import Tensor, TensorLike
from ._traceable import Traceable

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "greater_than_eq",
    "independent",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "real",
    "real_vector",
    "simplex",
    "symmetric",
    "unit_interval",
]


class Constraint(Traceable):
    """A set of values, each of which takes up the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: TensorLike) -> Tensor:
        """Returns whether each of the values (..., *event_shape) is in the set, as bools (...)."""
        raise NotImplementedError(f"{type(self).__name__} has no check")

    def __repr__(self) -> str:
        bounds = (f"{name}={x}" for name, x in vars(self).items() if not hasattr(Constraint, name))
        return f"{type(self).__name__.lstrip('_')}({', '.join(bounds)})"


class _Real(Constraint):
    """Every number but NaN."""

    def check(self, value: TensorLike) -> Tensor:
        return ~operand(value).isnan()

    def __reduce__(self) -> str:
        return "real"


class greater_than(Constraint):
    """The numbers above `lower_bound`."""

    def __init__(self, lower_bound: TensorLike) -> None:
        self.lower_bound = lower_bound

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        return operand(value) > self.lower_bound


class greater_than_eq(Constraint):
    """The numbers from `lower_bound` on."""

    def __init__(self, lower_bound: TensorLike) -> None:
        self.lower_bound = lower_bound

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        return operand(value) >= self.lower_bound


class less_than(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: TensorLike) -> None:
        self.upper_bound = upper_bound

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        return operand(value) < self.upper_bound


class interval(Constraint):
    """The numbers from `lower_bound` to `upper_bound`, with both."""

    def __init__(self, lower_bound: TensorLike, upper_bound: TensorLike) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        x = operand(value)
        return (x >= self.lower_bound) & (x <= self.upper_bound)


class integer_interval(interval):
    """The whole numbers from `lower_bound` to `upper_bound`, with both."""

    is_discrete = True

    def check(self, value: TensorLike) -> Tensor:
        return super().check(value) & (operand(value) % 1).eq(0)


class _Boolean(Constraint):
    """The numbers 0 and 1."""

    is_discrete = True

    def check(self, value: TensorLike) -> Tensor:
        x = operand(value)
        return x.eq(0) | x.eq(1)

    def __reduce__(self) -> str:
        return "boolean"


class independent(Constraint):
    """Joins the last `reinterpreted_batch_ndims` dimensions of a batch of values into one value."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint):
            given = type(base_constraint).__name__
            raise TypeError(f"independent takes a constraint, such as real, not {given}")
        moved = integer("independent", "reinterpreted_batch_ndims", reinterpreted_batch_ndims, 0)
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, moved
        self.event_dim = base_constraint.event_dim + moved
        self.is_discrete = base_constraint.is_discrete

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        is_inside, moved = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if is_inside.ndim < moved:
            raise ValueError(f"{self} takes values of at least {self.event_dim} dimensions")
        return is_inside.all(range(-moved, 0)) if moved else is_inside


class _Simplex(Constraint):
    """Vectors that have no negative element, and sum to 1."""

    event_dim = 1

    def check(self, value: TensorLike) -> Tensor:
        x = operand(value)
        # The rounding error of a float32 sum grows with its length.
        slack = 1e-6 * max(1, math.sqrt(x.size(-1)) / 4)
        return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < slack)

    def __reduce__(self) -> str:
        return "simplex"


class _OneHot(Constraint):
    """Vectors that have a single 1 among zeros."""

    is_discrete = True
    event_dim = 1

    def check(self, value: TensorLike) -> Tensor:
        return boolean.check(value).all(-1) & operand(value).sum(-1).eq(1)

    def __reduce__(self) -> str:
        return "one_hot"


class _LowerCholesky(Constraint):
    """Lower triangular matrices that have a positive diagonal."""

    event_dim = 2

    def check(self, value: TensorLike) -> Tensor:
        x = operand(value)
        return x.tril().eq(x).all((-2, -1)) & (x.diagonal(0, -2, -1) > 0).all(-1)

    def __reduce__(self) -> str:
        return "lower_cholesky"


class _Symmetric(Constraint):
    """Square matrices that equal their transposes, but for rounding."""

    event_dim = 2

    def check(self, value: TensorLike) -> Tensor:
        x = operand(value)
        if x.size(-2) != x.size(-1):
            return x.new_zeros(x._shape[:-2]).bool()
        return x.isclose(x.mT, atol=1e-6).all((-2, -1))

    def __reduce__(self) -> str:
        return "symmetric"


class _PositiveDefinite(Constraint):
    """Symmetric matrices whose eigenvalues are all positive."""

    event_dim = 2

    def check(self, value: TensorLike) -> Tensor:
        x = operand(value).detach()
        if x.size(-2) != x.size(-1):
            return symmetric.check(x)
        return symmetric.check(x) & cholesky_ex(x).info.eq(0)

    def __reduce__(self) -> str:
        return "positive_definite"


real: Constraint = _Real()
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
simplex: Constraint = _Simplex()
boolean: Constraint = _Boolean()
nonnegative_integer = integer_interval(0, math.inf)
one_hot: Constraint = _OneHot()
lower_cholesky: Constraint = _LowerCholesky()
symmetric: Constraint = _Symmetric()
positive_definite: Constraint = _PositiveDefinite()
