"""The distribution over classes, as one-hot vectors."""

from collections.abc import Sequence
from typing import ClassVar

from .._tensors.tensor import Tensor, TensorLike
from ..nn.functional import one_hot
from . import constraints
from .categorical import Categorical
from .distribution import Distribution

__all__ = ["OneHotCategorical"]


class OneHotCategorical(Distribution):
    """As `Categorical`, but a value is a vector (C,) of floats that has a single 1."""

    support = constraints.one_hot
    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _parts = ("_categorical",)

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = classes = Categorical(probs, logits, validate_args)
        self._shown = classes._shown
        super().__init__(classes.batch_shape, classes._param._shape[-1:], validate_args)

    @property
    def logits(self) -> Tensor:
        """The log-probability of each class, (*batch_shape, C)."""
        return self._categorical.logits

    @property
    def probs(self) -> Tensor:
        """The probability of each class, (*batch_shape, C)."""
        return self._categorical.probs

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return one_hot(self._categorical.mode, self.event_shape[0]).to(
            self._categorical._param.dtype
        )

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        classes = self._categorical.sample(sample_shape)
        return one_hot(classes, self.event_shape[0]).to(self._categorical._param.dtype)

    def log_prob(self, value: TensorLike) -> Tensor:
        rows = self._value(value, self._categorical._param.dtype)
        if rows._shape[-1:] != self.event_shape:
            raise ValueError(
                f"OneHotCategorical takes values (..., {self.event_shape[0]}), not {rows._shape}"
            )
        if self._validate_args:
            is_one_hot = constraints.one_hot.check(rows)
            self._require(is_one_hot, "a row of values is not a single 1 among zeros; use one_hot")
        return self._categorical.log_prob(rows.argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()
