"""Student's t-distribution."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.ops.gamma import digamma, lgamma
from .._tensors.ops.rejection import standard_gamma
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["StudentT"]


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, scaled by `scale` and moved to `loc`. The three
    broadcast to `batch_shape`, and gradients flow from a draw to each."""

    has_rsample = True
    support = constraints.real
    arg_constraints: ClassVar = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    _shown = _parts = ("df", "loc", "scale")

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = parameters("StudentT", df, loc, scale)
        super().__init__(self.df._shape, (), validate_args)
        self._require_numbers("loc")
        self._require_positive("df", "scale")

    @property
    def mean(self) -> Tensor:
        """`loc`, or NaN for `df` up to 1."""
        return ops.where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance, which is infinite for `df` up to 2, and NaN up to 1."""
        is_finite = self.df > 2
        finite = self.scale.square() * self.df / ops.where(is_finite, self.df - 2, 1)
        return ops.where(self.df > 1, ops.where(is_finite, finite, math.inf), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        # Through the logarithm, since the derivative of rsqrt overflows at a tiny gamma draw.
        spread = half.sqrt() * (standard_gamma(half).log() / -2).exp()
        return self.loc + self.scale * ops.randn_like(half) * spread

    def _log_normaliser(self) -> Tensor:
        ratio = lgamma(self.df / 2) - lgamma((self.df + 1) / 2)
        return ratio + (self.df * math.pi).log() / 2 + self.scale.log()

    def log_prob(self, value: TensorLike) -> Tensor:
        distance = (self._value(value, self.df.dtype) - self.loc) / self.scale
        return (distance.square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_normaliser() + power * (digamma(power) - digamma(self.df / 2))
