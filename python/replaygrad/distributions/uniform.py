"""The uniform distribution."""

import math
from collections.abc import Sequence

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, assignable, parameters

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Even densities on [low, high). The bounds broadcast to `batch_shape`."""

    has_rsample = True
    _shown = _parts = ("low", "high")

    def __init__(
        self, low: TensorLike, high: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = parameters("Uniform", low, high)
        super().__init__(self.low._shape, (), validate_args)
        if self._validate_args:
            self._require(self.low < self.high, "low is not below high; give them in that order")

    @assignable
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @assignable
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        """NaN, as no value is likelier than another."""
        return ops.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        share = ops.rand(shape, dtype=self.low.dtype, device=self.low.device)
        return self.low + share * (self.high - self.low)

    def _within(self, value: TensorLike) -> Tensor:
        point = self._value(value, self.low.dtype)
        if self._validate_args:
            rule = "a value lies outside [low, high]; clamp it"
            self._require((point >= self.low) & (point <= self.high), rule)
        return point

    def log_prob(self, value: TensorLike) -> Tensor:
        point = self._within(value)
        return ops.where((point >= self.low) & (point < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        return ((self._within(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return self.low + self._value(value, self.low.dtype) * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
