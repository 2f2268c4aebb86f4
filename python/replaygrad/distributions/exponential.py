"""The exponential distribution."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["Exponential"]


class Exponential(Distribution):
    """Waiting times of mean 1 / `rate`, which has shape `batch_shape`."""

    has_rsample = True
    support = constraints.nonnegative
    arg_constraints: ClassVar = {"rate": constraints.positive}
    _shown = _parts = ("rate",)

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        (self.rate,) = parameters("Exponential", rate)
        super().__init__(self.rate._shape, (), validate_args)
        self._require_positive("rate")

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.rate)

    @property
    def stddev(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return 1 / self.rate.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_zeros(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: TensorLike) -> Tensor:
        return self.rate.log() - self.rate * self._nonnegative(value, self.rate.dtype)

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        return -(-self.rate * self._nonnegative(value, self.rate.dtype)).expm1()

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return -(-self._value(value, self.rate.dtype)).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
