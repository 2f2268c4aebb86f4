"""The Cauchy distribution."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, open_uniforms, parameters

__all__ = ["Cauchy"]


class Cauchy(Distribution):
    """Cauchy variables of median `loc` and half width `scale`, which broadcast to `batch_shape`."""

    has_rsample = True
    support = constraints.real
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    _shown = _parts = ("loc", "scale")

    def __init__(
        self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = parameters("Cauchy", loc, scale)
        super().__init__(self.loc._shape, (), validate_args)
        self._require_numbers("loc")
        self._require_positive("scale")

    @property
    def mean(self) -> Tensor:
        """NaN, as the tails are too heavy."""
        return ops.full_like(self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """Infinity."""
        return ops.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._quantile(open_uniforms(self._extended_shape(sample_shape), self.loc))

    def _standardised(self, value: TensorLike) -> Tensor:
        return (self._value(value, self.loc.dtype) - self.loc) / self.scale

    def log_prob(self, value: TensorLike) -> Tensor:
        return -self._standardised(value).square().log1p() - (self.scale * math.pi).log()

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        return self._standardised(value).atan() / math.pi + 0.5

    def _quantile(self, share: Tensor) -> Tensor:
        return self.loc + self.scale * ((share - 0.5) * math.pi).tan()

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return self._quantile(self._value(value, self.loc.dtype))

    def entropy(self) -> Tensor:
        return (self.scale * (4 * math.pi)).log()
