"""The distribution of the absolute value of a normal."""

import math
from typing import ClassVar

from .._tensors import ops
from .._tensors.ops.gamma import erfinv
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .normal import Normal
from .transformed_distribution import TransformedDistribution
from .transforms import AbsTransform

__all__ = ["HalfNormal"]


class HalfNormal(TransformedDistribution):
    """Absolute values of normals of mean 0 and standard deviation `scale`, which has shape
    `batch_shape`."""

    base_dist: Normal
    support = constraints.nonnegative
    arg_constraints: ClassVar = {"scale": constraints.positive}
    _shown = ("scale",)

    def __init__(self, scale: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(Normal(0, scale, validate_args), AbsTransform(), validate_args)

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the normal, of shape `batch_shape`."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def log_prob(self, value: TensorLike) -> Tensor:
        x = self._nonnegative(value, self.scale.dtype)
        return ops.where(x < 0, -math.inf, self.base_dist.log_prob(x) + math.log(2))

    def cdf(self, value: TensorLike) -> Tensor:
        return (self._nonnegative(value, self.scale.dtype) / (self.scale * math.sqrt(2))).erf()

    def icdf(self, prob: TensorLike) -> Tensor:
        return erfinv(self._value(prob, self.scale.dtype)) * self.scale * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
