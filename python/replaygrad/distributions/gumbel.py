"""The Gumbel distribution, of maxima."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, open_uniforms, parameters

__all__ = ["Gumbel"]


class Gumbel(Distribution):
    """Gumbel variables of mode `loc` and width `scale`, which broadcast to `batch_shape`."""

    has_rsample = True
    support = constraints.real
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    _shown = _parts = ("loc", "scale")

    def __init__(
        self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = parameters("Gumbel", loc, scale)
        super().__init__(self.loc._shape, (), validate_args)
        self._require_numbers("loc")
        self._require_positive("scale")

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale * (math.pi / math.sqrt(6))

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._quantile(open_uniforms(self._extended_shape(sample_shape), self.loc))

    def _standardised(self, value: TensorLike) -> Tensor:
        return (self._value(value, self.loc.dtype) - self.loc) / self.scale

    def log_prob(self, value: TensorLike) -> Tensor:
        z = self._standardised(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        return (-(-self._standardised(value)).exp()).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return self.loc - self.scale * (-share.log()).log()

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return self._quantile(self._value(value, self.loc.dtype))

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)
