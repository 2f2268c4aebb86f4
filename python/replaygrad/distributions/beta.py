"""The beta distribution."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .dirichlet import Dirichlet
from .distribution import Distribution, parameters

__all__ = ["Beta"]


class Beta(Distribution):
    """Densities on [0, 1], which `concentration1` draws toward 1 and `concentration0` toward 0. The
    two broadcast to `batch_shape`. The gradient of a draw is that of its quantile."""

    has_rsample = True
    support = constraints.unit_interval
    arg_constraints: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    _shown = _parts = ("concentration1", "concentration0")

    def __init__(
        self,
        concentration1: TensorLike,
        concentration0: TensorLike,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = parameters(
            "Beta", concentration1, concentration0
        )
        super().__init__(self.concentration1._shape, (), validate_args)
        self._require_positive("concentration1", "concentration0")

    def _pair(self) -> Dirichlet:
        """Returns the distribution of (x, 1 - x)."""
        return Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._pair().mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair().variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pair().rsample(sample_shape)[..., 0]

    def log_prob(self, value: TensorLike) -> Tensor:
        a, b = self.concentration1, self.concentration0
        x = self._value(value, a.dtype)
        if self._validate_args:
            self._require((x >= 0) & (x <= 1), "a value lies outside [0, 1]; clamp it")
        return ops.xlogy(a - 1, x) + ops.xlogy(b - 1, 1 - x) - self._pair()._log_normaliser()

    def entropy(self) -> Tensor:
        return self._pair().entropy()
