"""Weighted mixtures of distributions of one kind."""

from collections.abc import Sequence
from typing import ClassVar

from .._base.shapes import broadcast
from .._tensors.convert import operand
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .categorical import Categorical
from .distribution import Distribution, assignable, checked_distribution

__all__ = ["MixtureSameFamily"]


class _InEveryComponent(constraints.Constraint):
    """The values that lie in the support of each component, whose bounds may differ."""

    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.event_dim, self.is_discrete = base_constraint.event_dim, base_constraint.is_discrete

    def check(self, value: TensorLike) -> Tensor:
        self._report_use()
        return self.base_constraint.check(operand(value).unsqueeze(-1 - self.event_dim)).all(-1)


class MixtureSameFamily(Distribution):
    """Draws from one of K components, which a `Categorical` over K classes picks.

    The components have the batch shape (*batch_shape, K), and the categorical's batch broadcasts
    with `batch_shape`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    _parts = ("_components", "_mixture")

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        name = "MixtureSameFamily"
        if not isinstance(mixture_distribution, Categorical):
            given = type(mixture_distribution).__name__
            raise TypeError(f"{name} picks its components by a Categorical, not by {given}")
        components = checked_distribution(name, component_distribution)
        shape, count = components.batch_shape, mixture_distribution._param._shape[-1]
        if shape[-1:] != (count,):
            raise ValueError(
                f"{name}: there are {count} weights, so the components' batch shape must end in "
                f"{count}, but it is {tuple(shape)}"
            )
        batch = tuple(broadcast(name, [mixture_distribution.batch_shape, shape[:-1]]))
        self._mixture = mixture_distribution
        self._components = components if batch == shape[:-1] else components.expand((*batch, count))
        super().__init__(batch, components.event_shape, validate_args)

    @assignable
    def support(self) -> constraints.Constraint:
        return _InEveryComponent(self._components.support)

    @property
    def mixture_distribution(self) -> Categorical:
        """The distribution that picks a component."""
        return self._mixture

    @property
    def component_distribution(self) -> Distribution:
        """The components, of batch shape (*batch_shape, K)."""
        return self._components

    def _beside_components(self, values: Tensor) -> Tensor:
        """Turns values (..., *event_shape) into (..., 1, *event_shape)."""
        return values.unsqueeze(-1 - len(self.event_shape))

    def _average(self, values: Tensor) -> Tensor:
        """Weighs values (..., K, *event_shape) by the probabilities of their components."""
        probs, rank = self._mixture.probs, len(self.event_shape)
        return (probs.reshape(*probs._shape, *[1] * rank) * values).sum(-1 - rank)

    @property
    def mean(self) -> Tensor:
        return self._average(self._components.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self._components.mean - self._beside_components(self.mean)
        return self._average(self._components.variance + offsets.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        picks = self._mixture.expand(self.batch_shape).sample(sample_shape)
        draws, event = self._components.sample(sample_shape), self.event_shape
        index = picks.reshape(*picks._shape, 1, *[1] * len(event)).expand(*picks._shape, 1, *event)
        return draws.gather(picks.ndim, index).squeeze(picks.ndim)

    def log_prob(self, x: TensorLike) -> Tensor:
        densities = self._components.log_prob(self._beside_components(self._operand(x)))
        return (densities + self._mixture.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, x: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        shares = self._components.cdf(self._beside_components(self._operand(x)))
        return (shares * self._mixture.probs).sum(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._mixture!r}, {self._components!r})"
