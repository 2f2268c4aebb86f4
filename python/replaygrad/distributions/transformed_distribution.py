"""The distribution of a function of a draw."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors.tensor import Tensor, TensorLike
from ..autograd import no_grad
from . import constraints
from .distribution import Distribution, assignable, checked_distribution, sum_last
from .independent import Independent
from .transforms import ComposeTransform, Transform

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """Draws of `base_distribution`, passed through one transform or a list of them in order.

    The batch grows to fit the transforms' settings, and the event to fit their `event_dim`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    _parts = ("base_dist",)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        name = type(self).__name__
        base = checked_distribution(name, base_distribution)
        whole = ComposeTransform(transforms if isinstance(transforms, Sequence) else [transforms])
        shape, base_rank = base.batch_shape + base.event_shape, len(base.event_shape)
        if len(shape) < whole.domain.event_dim:
            raise ValueError(
                f"{name}: the transforms take values of {whole.domain.event_dim} dimensions, but "
                f"a draw has the shape {tuple(shape)}"
            )
        result_shape = whole.forward_shape(shape)
        if (needed := whole.inverse_shape(result_shape)) != shape:
            if needed[len(needed) - base_rank :] != base.event_shape:
                raise ValueError(
                    f"{name}: the transforms take values of shape {tuple(needed)}, which does not "
                    f"end in the event shape {tuple(base.event_shape)}"
                )
            base = base.expand(needed[: len(needed) - base_rank])
        if whole.domain.event_dim > base_rank:
            base = Independent(base, whole.domain.event_dim - base_rank)
        self.base_dist, self.transforms, self.has_rsample = base, whole.parts, base.has_rsample
        cut = len(base.batch_shape)
        super().__init__(result_shape[:cut], result_shape[cut:], validate_args)

    @assignable
    def support(self) -> constraints.Constraint:
        transforms = self._guarded(self.transforms)
        values = transforms[-1].codomain if transforms else self.base_dist.support
        moved = len(self.event_shape) - values.event_dim
        return constraints.independent(values, moved) if moved > 0 else values

    def _whole(self) -> ComposeTransform:
        return ComposeTransform(self._guarded(self.transforms))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            draws = self.base_dist.sample(sample_shape)
            return self._whole()(draws) if self.transforms else draws

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole()(self.base_dist.rsample(sample_shape))

    def _within(self, value: TensorLike) -> Tensor:
        point, transforms = self._operand(value), self._guarded(self.transforms)
        if self._validate_args and transforms:
            values = transforms[-1].codomain
            self._require(values.check(point), f"a value lies outside {values}; clamp it")
        return point

    def log_prob(self, value: TensorLike) -> Tensor:
        y, rank, terms = self._within(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, rank = transform.inv(y), rank - transform.codomain.event_dim
            terms.append(sum_last(transform.log_abs_det_jacobian(x, y), rank))
            y, rank = x, rank + transform.domain.event_dim
        density = self.base_dist.log_prob(y)
        return density - sum(terms[1:], terms[0]) if terms else density

    def _mirrored(self, share: Tensor) -> Tensor:
        """A decreasing function swaps the two tails."""
        sign = self._whole().sign
        return share if type(sign) is int and sign == 1 else (share - 0.5) * sign + 0.5

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability of a draw below each value."""
        point = self._whole().inv(self._operand(value))
        return self._mirrored(self.base_dist.cdf(point))

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the value below which a draw lies with each probability."""
        return self._whole()(self.base_dist.icdf(self._mirrored(self._operand(value))))

    def __repr__(self) -> str:
        if self._shown:
            return super().__repr__()
        return f"{type(self).__name__}({self.base_dist!r}, {self.transforms})"
