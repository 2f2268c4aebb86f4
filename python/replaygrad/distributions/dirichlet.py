"""The distribution over shares that sum to 1."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors import ops
from .._tensors.ops.gamma import digamma, lgamma
from .._tensors.ops.rejection import dirichlet
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, parameters

__all__ = ["Dirichlet"]


class Dirichlet(Distribution):
    """Distributions over C shares that sum to 1, from `concentration` (*batch_shape, C). Draws have
    implicit reparametrization gradients."""

    has_rsample = True
    support = constraints.simplex
    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    _shown = _parts = ("concentration",)

    def __init__(self, concentration: TensorLike, validate_args: bool | None = None) -> None:
        (self.concentration,) = parameters("Dirichlet", concentration)
        shape = self.concentration._shape
        if not shape or not shape[-1]:
            raise ValueError(f"Dirichlet needs a last dimension of at least one share, not {shape}")
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._require_positive("concentration")

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        """The likeliest shares. If every concentration is below 1, that is the first corner."""
        excess, count = (self.concentration - 1).clamp(min=0), self.event_shape[0]
        corner = ops.arange(count, device=excess.device) == 0
        excess = ops.where((self.concentration < 1).all(-1, True), corner, excess)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, True)
        return self.mean * (total - self.concentration) / (total * (total + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def _log_normaliser(self) -> Tensor:
        return lgamma(self.concentration).sum(-1) - lgamma(self.concentration.sum(-1))

    def _mean_log(self) -> Tensor:
        return digamma(self.concentration) - digamma(self.concentration.sum(-1, True))

    def log_prob(self, value: TensorLike) -> Tensor:
        shares = self._value(value, self.concentration.dtype)
        if shares._shape[-1:] != self.event_shape:
            raise ValueError(
                f"Dirichlet takes values (..., {self.event_shape[0]}), not {shares._shape}"
            )
        if self._validate_args:
            rule = "a row of values does not sum to 1, or holds a negative one; normalise it"
            self._require(constraints.simplex.check(shares), rule)
        return ops.xlogy(self.concentration - 1, shares).sum(-1) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() - ((self.concentration - 1) * self._mean_log()).sum(-1)
