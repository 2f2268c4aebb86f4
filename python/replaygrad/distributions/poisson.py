"""The distribution of counts of independent events."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.ops.gamma import lgamma
from .._tensors.ops.rejection import poisson
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["Poisson"]


class Poisson(Distribution):
    """Counts, as floats, of mean `rate`, which has shape `batch_shape`."""

    support = constraints.nonnegative_integer
    arg_constraints: ClassVar = {"rate": constraints.nonnegative}
    _shown = _parts = ("rate",)

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        (self.rate,) = parameters("Poisson", rate)
        super().__init__(self.rate._shape, (), validate_args)
        if self._validate_args:
            self._require(self.rate >= 0, "rate holds NaN or is negative; use exp or softplus")

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: TensorLike) -> Tensor:
        count = self._value(value, self.rate.dtype)
        if self._validate_args:
            rule = "a value is no count; give whole numbers from 0 on"
            self._require((count >= 0) & (count.frac() == 0), rule)
        return ops.xlogy(count, self.rate) - self.rate - lgamma(count + 1)
