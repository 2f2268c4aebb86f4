"""The distribution over 0 and 1."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.tensor import Tensor, TensorLike
from ..nn.functional import binary_cross_entropy_with_logits
from . import constraints
from .distribution import Distribution, clamp_probs, parameters, probs_or_logits

__all__ = ["Bernoulli"]


class Bernoulli(Distribution):
    """Draws of 1.0 or 0.0. `probs` or `logits`, of shape `batch_shape`, gives the probability
    of a 1."""

    support = constraints.boolean
    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}
    _parts = ("_param",)

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._param = given = probs_or_logits("Bernoulli", probs, logits)
        super().__init__(given._shape, (), validate_args)
        self._has_logits = logits is not None
        self._shown = ("logits" if self._has_logits else "probs",)
        if self._validate_args and self._has_logits:
            self._require(given == given, "logits holds NaN; see whether training has diverged")
        elif self._validate_args:
            rule = "probs holds NaN or a value outside [0, 1]; for scores use logits="
            self._require((given >= 0) & (given <= 1), rule)

    @property
    def logits(self) -> Tensor:
        """The log-odds of a 1, of shape `batch_shape`."""
        if self._has_logits:
            return self._param
        probs = clamp_probs(self._param)
        return probs.log() - (-probs).log1p()

    @property
    def probs(self) -> Tensor:
        """The probability of a 1, of shape `batch_shape`."""
        return self._param.sigmoid() if self._has_logits else self._param

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        """The likelier value, or NaN where both are equally likely."""
        probs = self.probs
        return ops.where(probs == 0.5, math.nan, (probs > 0.5).to(probs.dtype))

    @property
    def variance(self) -> Tensor:
        probs = self.probs
        return probs * (1 - probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, kind = self._extended_shape(sample_shape), self._param.dtype
        return (ops.rand(shape, dtype=kind, device=self._param.device) < self.probs).to(kind)

    def _cross_entropy(self, target: Tensor) -> Tensor:
        """Returns the cross-entropy against other probabilities."""
        logits, target = parameters("Bernoulli", self.logits, target)
        # A certain outcome costs nothing, but its infinite logit would meet a factor of 0.
        is_certain = (logits.abs() == math.inf) & (target == (logits > 0))
        logits = ops.where(is_certain, 0, logits)
        terms = binary_cross_entropy_with_logits(logits, target, reduction="none")
        return ops.where(is_certain, 0, terms)

    def log_prob(self, value: TensorLike) -> Tensor:
        outcome = self._value(value, self._param.dtype)
        if self._validate_args:
            self._require((outcome == 0) | (outcome == 1), "a value is neither 0 nor 1; round it")
        return -self._cross_entropy(outcome)

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)
