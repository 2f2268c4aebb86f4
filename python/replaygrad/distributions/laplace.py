"""The Laplace distribution."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, open_uniforms, parameters

__all__ = ["Laplace"]


class Laplace(Distribution):
    """Densities that fall as exp(-|x - loc| / scale). The parameters broadcast to `batch_shape`."""

    has_rsample = True
    support = constraints.real
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    _shown = _parts = ("loc", "scale")

    def __init__(
        self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = parameters("Laplace", loc, scale)
        super().__init__(self.loc._shape, (), validate_args)
        self._require_numbers("loc")
        self._require_positive("scale")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale * math.sqrt(2)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._quantile(open_uniforms(self._extended_shape(sample_shape), self.loc))

    def _standardised(self, value: TensorLike) -> Tensor:
        return (self._value(value, self.loc.dtype) - self.loc) / self.scale

    def log_prob(self, value: TensorLike) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        z = self._standardised(value)
        tail = ops.where(z < 0, z, -z).exp() / 2
        return ops.where(z < 0, tail, 1 - tail)

    def _quantile(self, share: Tensor) -> Tensor:
        is_below = share < 0.5
        offset = self.scale * (2 * ops.where(is_below, share, 1 - share)).log()
        return self.loc + ops.where(is_below, offset, -offset)

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return self._quantile(self._value(value, self.loc.dtype))

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
