"""The normal distribution."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.ops.gamma import LOG_SQRT_TAU, erfinv
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["Normal"]


class Normal(Distribution):
    """Normals of mean `loc` and standard deviation `scale`, which broadcast to `batch_shape`."""

    has_rsample = True
    support = constraints.real
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    _shown = _parts = ("loc", "scale")

    def __init__(
        self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = parameters("Normal", loc, scale)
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
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        noise = ops.randn(shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise * self.scale

    def _standardised(self, value: TensorLike) -> Tensor:
        return (self._value(value, self.loc.dtype) - self.loc) / self.scale

    def log_prob(self, value: TensorLike) -> Tensor:
        return self._standardised(value).square() * -0.5 - self.scale.log() - LOG_SQRT_TAU

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        return (1 + (self._standardised(value) * math.sqrt(0.5)).erf()) / 2

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        share = self._value(value, self.loc.dtype)
        return self.loc + self.scale * erfinv(2 * share - 1) * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_SQRT_TAU)
