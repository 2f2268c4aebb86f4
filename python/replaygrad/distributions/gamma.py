"""The gamma distribution."""

from collections.abc import Sequence
from typing import ClassVar

from .._base.dtypes import finfo
from .._tensors import ops
from .._tensors.ops.gamma import digamma, lgamma
from .._tensors.ops.incomplete import gammainc
from .._tensors.ops.rejection import standard_gamma
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["Gamma"]


class Gamma(Distribution):
    """Gamma variables of shape parameter `concentration` and inverse scale `rate`, which broadcast
    to `batch_shape`. The gradient of a draw is that of its quantile."""

    has_rsample = True
    _shown: tuple[str, ...] = ("concentration", "rate")
    support = constraints.nonnegative
    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    _parts = ("concentration", "rate")

    def __init__(
        self, concentration: TensorLike, rate: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = parameters("Gamma", concentration, rate)
        super().__init__(self.concentration._shape, (), validate_args)
        self._require_positive("concentration", "rate")

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return (draws / self.rate).clamp(min=finfo(draws.dtype).tiny)

    def log_prob(self, value: TensorLike) -> Tensor:
        x, a = self._nonnegative(value, self.rate.dtype), self.concentration
        return ops.xlogy(a - 1, x) - self.rate * x + (a * self.rate.log() - lgamma(a))

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        scaled = self._nonnegative(value, self.rate.dtype) * self.rate
        return gammainc(*parameters("Gamma", self.concentration, scaled))

    def entropy(self) -> Tensor:
        a = self.concentration
        return lgamma(a) + (1 - a) * digamma(a) + a - self.rate.log()
