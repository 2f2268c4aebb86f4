"""A batch of distributions, seen as one distribution over vectors or larger events."""

from collections.abc import Sequence
from typing import ClassVar

from .._base.shapes import integer
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, assignable, checked_distribution, sum_last

__all__ = ["Independent"]


class Independent(Distribution):
    """Moves the last `reinterpreted_batch_ndims` batch dimensions of a distribution into its
    event, so that `log_prob` and `entropy` sum over them."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    _parts = ("base_dist",)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = checked_distribution("Independent", base_distribution).batch_shape
        moved = integer("Independent", "reinterpreted_batch_ndims", reinterpreted_batch_ndims, 0)
        if moved > len(batch):
            raise ValueError(
                f"Independent: cannot move {moved} dimensions out of the batch shape {batch}"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = moved
        self.has_rsample = base_distribution.has_rsample
        kept = len(batch) - moved
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @assignable
    def support(self) -> constraints.Constraint:
        values, moved = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(values, moved) if moved else values

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def _summed(self, terms: Tensor) -> Tensor:
        return sum_last(terms, self.reinterpreted_batch_ndims)

    def log_prob(self, value: TensorLike) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist!r}, {self.reinterpreted_batch_ndims})"
