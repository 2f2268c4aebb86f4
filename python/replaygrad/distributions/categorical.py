"""The distribution over a fixed number of classes."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .. import _core
from .._base.shapes import broadcast
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.ops.conversion import colocated
from .._tensors.ops.sampling import draw_indices
from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import Distribution, assignable, clamp_probs, probs_or_logits

__all__ = ["Categorical"]


class Categorical(Distribution):
    """Distributions over the classes 0 to C - 1, from `probs` or `logits` (*batch_shape, C).

    Neither need be normalised. A logit of -inf rules its class out.
    """

    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _parts = ("_param",)

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = probs_or_logits("Categorical", probs, logits)
        if not given.ndim or not given._shape[-1]:
            raise ValueError(
                f"Categorical needs a last dimension of at least one class, not {given._shape}"
            )
        super().__init__(given._shape[:-1], (), validate_args)
        self._has_logits = logits is not None
        self._shown = ("logits" if self._has_logits else "probs",)
        total = None if self._has_logits else given.sum(-1, True)
        self._param = given.log_softmax(-1) if total is None else given / total
        if self._validate_args and total is None:
            rule = "a row of logits holds NaN or inf, or is all -inf; leave each row a finite logit"
            self._require(self._param == self._param, rule)
        elif self._validate_args and total is not None:
            rule = (
                "a row of probs is all 0, or holds NaN or a negative value; for scores use logits="
            )
            self._require((given >= 0) & (total > 0) & (total < math.inf), rule)

    @assignable
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._param._shape[-1] - 1)

    # The other form is never kept: one computed in a trace must not outlive it.
    @property
    def logits(self) -> Tensor:
        """The log-probability of each class, (*batch_shape, C)."""
        return self._param if self._has_logits else clamp_probs(self._param).log()

    @property
    def probs(self) -> Tensor:
        """The probability of each class, (*batch_shape, C)."""
        return self._param.exp() if self._has_logits else self._param

    @property
    def mean(self) -> Tensor:
        """NaN, as classes have no mean."""
        return self._param.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        """NaN, as classes have no variance."""
        return self.mean

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if not shape.numel():
            return self._param.new_zeros(shape, dtype="int64")
        rows = self.probs.detach().reshape(-1, self._param._shape[-1])
        count = shape.numel() // len(rows)
        if self._validate_args:
            drawn = draw_indices(rows, count)
        else:
            drawn = ops.multinomial(rows, count, True)
        return (drawn.T if count > 1 else drawn).reshape(shape)

    def log_prob(self, value: TensorLike) -> Tensor:
        given, count = operand(value), self._param._shape[-1]
        shape, classes = broadcast("Categorical", [given._shape, self.batch_shape]), given.long()
        if self._validate_args:
            is_class = classes.clamp(0, count - 1) == given
            self._require(is_class, f"a value is no class; give whole numbers in [0, {count})")
        index = _core.checked_index("Categorical", classes, count, False)._expand(shape)
        logits = colocated(self.logits, given)._expand([*shape, count])
        return _core.gather(logits, len(shape), index.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        logits = self.logits
        return -(self.probs * ops.where(logits == -math.inf, 0, logits)).sum(-1)
