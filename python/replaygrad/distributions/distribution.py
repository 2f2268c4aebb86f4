"""The base class of distributions, and the checks of their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _core
from .._base.dtypes import dtype, float32, get_default_dtype
from .._base.shapes import Size, broadcast, integers
from .._base.watched import Watched
from .._tensors.convert import is_weakly_typed, operand
from .._tensors.ops.conversion import colocated, converted, floating, is_on_gpu
from .._tensors.ops.sampling import rand
from .._tensors.tensor import Tensor, TensorLike
from ._traceable import Traceable
from .constraints import Constraint

__all__ = ["Distribution"]


class _Defaults(Watched):
    def __init__(self) -> None:
        self.validate_args = True


_defaults = _Defaults()


class _Absent(AttributeError, NotImplementedError):
    """It is PyTorch's error for an attribute that a class lacks, and `hasattr` understands it."""


if TYPE_CHECKING:
    assignable = property
else:

    class assignable:
        """A property that yields to an attribute of its name, which a subclass may set."""

        def __init__(self, read):
            self._read, self.__doc__ = read, read.__doc__

        def __get__(self, instance, owner=None):
            return self if instance is None else self._read(instance)


def floats(*given: TensorLike) -> list[Tensor]:
    """Returns tensors of one device and floating dtype, which numbers do not decide."""
    tensors = [x if is_weakly_typed(x) else colocated(operand(x), *given) for x in given]
    kinds = [x.dtype for x in tensors if isinstance(x, Tensor) and x.is_floating_point()]
    kind = max(kinds, key=lambda kind: kind.itemsize, default=get_default_dtype())
    return [colocated(converted(x, kind), *given) for x in tensors]


def parameters(op: str, *given: TensorLike) -> list[Tensor]:
    """As `floats`, and of one shape."""
    tensors = floats(*given)
    shape = tuple(broadcast(op, [x._shape for x in tensors]))
    return [x if x._shape == shape else x.expand(shape) for x in tensors]


def probs_or_logits(op: str, probs: TensorLike | None, logits: TensorLike | None) -> Tensor:
    """Returns whichever of `probs` and `logits` was given."""
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise ValueError(f"{op} takes exactly one of probs and logits, but got {len(given)}")
    return parameters(op, *given)[0]


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one rounding step from 0 and 1, so that their logits are finite."""
    step = float(np.finfo(probs.dtype._name).eps)
    return probs.clamp(step, 1 - step)


def sum_last(terms: Tensor, count: int) -> Tensor:
    """Sums over the last `count` dimensions."""
    if count > terms.ndim:
        raise ValueError(f"a value needs {count} or more dimensions, but has shape {terms._shape}")
    return terms.sum(range(-count, 0)) if count else terms


def open_uniforms(shape: Sequence[int], like: Tensor) -> Tensor:
    """Draws uniform numbers that are neither 0 nor 1, at which quantiles are infinite."""
    draws = rand(shape, dtype=like.dtype, device=like.device)
    return draws.clamp(min=float(np.finfo(like.dtype._name).eps) / 4)


def checked_distribution(op: str, given: object) -> Distribution:
    """Returns an argument that must be a distribution."""
    if not isinstance(given, Distribution):
        raise TypeError(f"{op} takes a distribution, such as Normal, not {type(given).__name__}")
    return given


class Distribution(Traceable):
    """A batch of distributions, of shape `batch_shape`, over values of shape `event_shape`.

    Unless `validate_args` is false, a parameter or a value that is out of range raises
    `ValueError`, in a compiled function too. A subclass of yours has the attributes that it names
    in `arg_constraints` checked, if it sets them before it calls `__init__`.
    """

    has_rsample = False
    # The attributes that `repr` shows.
    _shown: tuple[str, ...] = ()
    # The attributes that hold a tensor or a distribution whose shape starts with the batch.
    _parts: tuple[str, ...] = ()
    # Whether `arg_constraints` are a user's. Our classes make checks of their own, which name a
    # fix.
    _has_own_constraints = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "arg_constraints" in vars(cls):
            cls._has_own_constraints = not cls.__module__.startswith("replaygrad.")

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is None:
            _defaults._report_use()
            validate_args = _defaults.validate_args
        self._validate_args = validate_args
        if validate_args and self._has_own_constraints:
            self._validate_parameters()

    def _validate_parameters(self) -> None:
        for name, values in (self.arg_constraints or {}).items():
            if values is not None and vars(self).get(name) is not None:
                rule = f"{name} does not meet its entry in arg_constraints; correct it"
                self._require(values.check(vars(self)[name]), rule)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Sets whether the distributions that are made from now on check their arguments."""
        if not isinstance(value, bool):
            raise ValueError(f"set_default_validate_args takes True or False, not {value!r}")
        _defaults.validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value of one distribution."""
        return self._event_shape

    @assignable
    def arg_constraints(self) -> Mapping[str, Constraint]:
        """The set that each parameter must lie in, by its name."""
        raise _Absent(f"{type(self).__name__} has no arg_constraints")

    @assignable
    def support(self) -> Constraint:
        """The set of the values that it may draw."""
        raise _Absent(f"{type(self).__name__} has no support")

    @property
    def mean(self) -> Tensor:
        """The expected value, of shape `batch_shape + event_shape`."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value, of shape `batch_shape + event_shape`."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance, of shape `batch_shape + event_shape`."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation, of shape `batch_shape + event_shape`."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """Returns the same distributions, broadcast to a larger batch. No parameter is copied."""
        if not self._parts:
            raise self._lacks("expand")
        name, rank = type(self).__name__, len(self._batch_shape)
        shape = Size(integers(name, "a batch size", [batch_shape], 0))
        if tuple(broadcast(name, [self._batch_shape, shape])) != shape:
            raise ValueError(f"{name}: cannot expand the batch {self._batch_shape} to {shape}")
        self._report_use()
        new = Traceable.__new__(type(self))
        for key, part in vars(self).items():
            if key in self._parts:
                own = part._shape if isinstance(part, Tensor) else part.batch_shape
                part = part.expand(shape + own[rank:])
            vars(new)[key] = list(self._guarded(part)) if type(part) is list else part
        vars(new)["_batch_shape"] = shape
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws values of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws as `sample` does, but gradients flow from the values to the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: TensorLike) -> Tensor:
        """Returns the log-density or log-probability of values (..., *event_shape), as (...)."""
        raise self._lacks("log_prob")

    def cdf(self, value: TensorLike) -> Tensor:
        """Returns the probability (...) of a draw that is at most `value` (...)."""
        raise self._lacks("cdf")

    def icdf(self, value: TensorLike) -> Tensor:
        """Returns the quantiles (...) of probabilities (...): the inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """Returns the entropy in nats, of shape `batch_shape`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """Returns the exponential of the entropy."""
        return self.entropy().exp()

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        sizes = integers(type(self).__name__, "a sample size", [sample_shape], 0)
        return Size((*sizes, *self._batch_shape, *self._event_shape))

    def _require(self, condition: Tensor, rule: str) -> None:
        _core.require(condition, f"{type(self).__name__}: {rule}, or pass validate_args=False")

    def _require_numbers(self, name: str) -> None:
        if self._validate_args:
            x = getattr(self, name)
            self._require(x == x, f"{name} holds NaN; see whether training has diverged")

    def _require_positive(self, *names: str) -> None:
        for name in names if self._validate_args else ():
            rule = f"{name} holds NaN or is not positive; use exp or softplus"
            self._require(getattr(self, name) > 0, rule)

    def _operand(self, value: TensorLike) -> Tensor:
        """Returns values for an inner distribution. A tensor stays the same object, as a cache
        needs, and anything else gets the dtype of the parameters."""
        part: object = self
        while isinstance(part, Distribution) and part._parts:
            part = getattr(part, part._parts[0])
        if isinstance(part, Tensor) and not isinstance(value, Tensor):
            return converted(value, part.dtype)
        return floating(value)

    def _nonnegative(self, value: TensorLike, kind: dtype) -> Tensor:
        point = self._value(value, kind)
        if self._validate_args:
            self._require(point >= 0, "a value is negative; clamp it")
        return point

    def _value(self, value: TensorLike, kind: dtype) -> Tensor:
        """Returns values in the parameters' dtype, having checked that they fit the batch."""
        tensor = converted(value, float32 if is_on_gpu(value) else kind)
        broadcast(type(self).__name__, [tensor._shape, self._batch_shape + self._event_shape])
        if self._validate_args:
            self._require(tensor == tensor, "a value is NaN; give numbers")
        return tensor

    def __repr__(self) -> str:
        named = ((name, getattr(self, name)) for name in self._shown)
        parts = (f"{name}: {x if x.numel() == 1 else tuple(x.shape)}" for name, x in named)
        return f"{type(self).__name__}({', '.join(parts)})"
