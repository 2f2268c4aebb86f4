"""Functions with an inverse and a Jacobian, which turn one distribution into another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

from .._base import tracing
from .._base.dtypes import finfo
from .._base.shapes import Size, broadcast, integer, integers
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.ops.conversion import floating
from .._tensors.tensor import Tensor, TensorLike
from ..nn.functional import logsigmoid, softplus
from . import constraints
from ._traceable import Traceable
from .constraints import Constraint
from .distribution import sum_last

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "IndependentTransform",
    "PowerTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]

# For each trace in progress, the caches of the transforms that it has captured, by their addresses.
# The transform's own would outlive the trace.
_traced_pairs: WeakKeyDictionary[object, dict[int, tuple[Tensor, Tensor]]] = WeakKeyDictionary()


class Transform(Traceable):
    """A function from `domain` to `codomain`, with an inverse and a Jacobian.

    With `cache_size=1` it remembers its last input and result, so that the inverse of that very
    result is exact even where the function saturates. A subclass sets `domain`, `codomain` and
    `bijective`, and defines `_call`, `_inverse` and `log_abs_det_jacobian`.
    """

    # The cache is no attribute on which a plan could depend.
    __slots__ = ("_pair",)

    bijective = False
    domain: Constraint
    codomain: Constraint

    def __init__(self, cache_size: int = 0) -> None:
        super().__init__()
        self._cache_size = integer(type(self).__name__, "cache_size", cache_size, 0, 1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def event_dim(self) -> int:
        """The number of dimensions of one value, if the transform keeps that."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} changes event_dim; ask its domain or its codomain")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform, which shares the cache."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Tensor | int:
        """1 where the function increases, and -1 where it decreases."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """Returns the same function with a cache of that size, which is 0 or 1."""
        return self if cache_size == self._cache_size else self._copy(cache_size)

    def _copy(self, cache_size: int) -> Self:
        self._report_use()
        new = Traceable.__new__(type(self))
        size = integer(type(self).__name__, "cache_size", cache_size, 0, 1)
        vars(new).update(vars(self), _cache_size=size)
        return new

    def _applied(self, value: TensorLike, is_inverse: bool) -> Tensor:
        self._report_use()
        given, function = floating(value), self._inverse if is_inverse else self._call
        if not self._cache_size:
            return function(given)
        pairs = _traced_pairs.setdefault(tracing.current(), {}) if self._is_captured() else None
        pair = getattr(self, "_pair", None) if pairs is None else pairs.get(id(self))
        if pair is None or pair[is_inverse] is not given:
            pair = (function(given), given) if is_inverse else (given, function(given))
            if pairs is None:
                object.__setattr__(self, "_pair", pair)
            else:
                pairs[id(self)] = pair
        return pair[not is_inverse]

    def __call__(self, x: TensorLike) -> Tensor:
        """Applies the function to values (..., *event_shape)."""
        return self._applied(x, False)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        """Returns log |det dy/dx| for inputs (..., *event_shape) and their results, as (...)."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Size:
        """Returns the shape of the result for an input of this shape."""
        return self._broadcast(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        """Returns the shape of the input for a result of this shape."""
        return self._broadcast(shape)

    def _broadcast(self, shape: Sequence[int], *settings: object) -> Size:
        shapes = (x._shape for x in settings if isinstance(x, Tensor))
        name = type(self).__name__
        return Size(broadcast(name, [integers(name, "a size", [shape], 0), *shapes]))

    def _settings(self) -> Sequence[object] | None:
        """Returns what tells this function from others of its class, if that is known."""
        return None

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Transform) or type(self) is not type(other):
            return self is other
        ours, theirs = self._settings(), other._settings()
        if ours is None or theirs is None or len(ours) != len(theirs):
            return False
        pairs = ((a, b) for a, b in zip(ours, theirs, strict=True) if a is not b)
        return all(x.all() if isinstance(x := a == b, Tensor) else x for a, b in pairs)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._settings() or ()))})"


def _checked(op: str, transform: object) -> Transform:
    if not isinstance(transform, Transform):
        given = type(transform).__name__
        raise TypeError(f"{op} takes transforms, such as ExpTransform(), not {given}")
    transform._report_use()
    if not (hasattr(transform, "domain") and hasattr(transform, "codomain")):
        raise TypeError(
            f"{op}: {type(transform).__name__} must set domain and codomain, such as "
            "constraints.real"
        )
    return transform


def _over(constraint: Constraint, event_dim: int) -> Constraint:
    """Returns the constraint for values of `event_dim` dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more else constraint


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._forward = _checked("inv", transform)
        self.domain, self.codomain = transform.codomain, transform.domain
        self.bijective = transform.bijective

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Tensor | int:
        return self._forward.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def _applied(self, value: TensorLike, is_inverse: bool) -> Tensor:
        return self._forward._applied(value, not is_inverse)

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.forward_shape(shape)

    def _settings(self) -> Sequence[object]:
        return (self._forward,)

    def __repr__(self) -> str:
        return f"{self._forward!r}.inv"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._forward, "inv")


class ComposeTransform(Transform):
    """Applies a list of transforms in order. A `cache_size` of 1 gives each of them a cache."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if not isinstance(parts, list | tuple):
            raise TypeError(f"ComposeTransform takes a list, not {type(parts).__name__}")
        checked = [_checked("ComposeTransform", part) for part in parts]
        self.parts = [part.with_cache() for part in checked] if cache_size else checked
        self.bijective = all(part.bijective for part in checked)
        # An input needs enough dimensions for each part, after what the earlier ones have added.
        needed = added = 0
        for part in checked:
            needed = max(needed, part.domain.event_dim - added)
            added += part.codomain.event_dim - part.domain.event_dim
        self.domain = _over(checked[0].domain, needed) if parts else constraints.real
        self.codomain = _over(checked[-1].codomain, needed + added) if parts else constraints.real

    def _settings(self) -> list[Transform]:
        return self._guarded(self.parts)

    @property
    def inv(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self._settings())])
        vars(inverse).update(_cache_size=self._cache_size)
        return inverse

    @property
    def sign(self) -> Tensor | int:
        sign: Tensor | int = 1
        for part in self._settings():
            sign = sign * part.sign
        return sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        return ComposeTransform(self._settings(), cache_size)

    def __call__(self, x: TensorLike) -> Tensor:
        result = floating(x)
        for part in self._settings():
            result = part(result)
        return result

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        parts, given, event_dim = self._settings(), floating(x), self.domain.event_dim
        terms = []
        for place, part in enumerate(parts, 1):
            result = floating(y) if place == len(parts) else part(given)
            event_dim -= part.domain.event_dim
            terms.append(sum_last(part.log_abs_det_jacobian(given, result), event_dim))
            given, event_dim = result, event_dim + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(given)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self._settings():
            shape = part.forward_shape(shape)
        return self._broadcast(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        for part in reversed(self._settings()):
            shape = part.inverse_shape(shape)
        return self._broadcast(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])
identity_transform.__doc__ = "The transform that returns its input as it is."


class IndependentTransform(Transform):
    """Takes `reinterpreted_batch_ndims` more dimensions for one value than `base_transform` does,
    so that `log_abs_det_jacobian` sums over them."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        base = _checked("IndependentTransform", base_transform).with_cache(cache_size)
        self.base_transform, self.bijective = base, base.bijective
        self.domain = constraints.independent(base.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base.codomain, reinterpreted_batch_ndims)
        self.reinterpreted_batch_ndims = self.domain.event_dim - base.domain.event_dim

    @property
    def sign(self) -> Tensor | int:
        return self.base_transform.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        return IndependentTransform(self.base_transform, self.reinterpreted_batch_ndims, cache_size)

    def _applied(self, value: TensorLike, is_inverse: bool) -> Tensor:
        given = floating(value)
        _check_rank(self, given._shape, self.codomain if is_inverse else self.domain)
        return (self.base_transform.inv if is_inverse else self.base_transform)(given)

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        terms = self.base_transform.log_abs_det_jacobian(x, y)
        return sum_last(terms, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.inverse_shape(shape)

    def _settings(self) -> Sequence[object]:
        return self.base_transform, self.reinterpreted_batch_ndims


def _check_rank(transform: Transform, shape: Sequence[int], values: Constraint) -> None:
    if len(shape) < values.event_dim:
        raise ValueError(
            f"{type(transform).__name__} takes values of {values.event_dim} or more dimensions, "
            f"not of shape {tuple(shape)}"
        )


def _setting(value: TensorLike) -> Any:
    """A number stays one, and so takes the dtype and the device of each input."""
    return value if isinstance(value, int | float) else floating(value)


def _sign(setting: Tensor | float) -> Tensor | int:
    return setting.sign() if isinstance(setting, Tensor) else (setting > 0) - (setting < 0)


class AffineTransform(Transform):
    """y = loc + scale * x, on values of `event_dim` dimensions. All three broadcast."""

    bijective = True

    def __init__(
        self, loc: TensorLike, scale: TensorLike, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = _setting(loc), _setting(scale)
        rank = integer("AffineTransform", "event_dim", event_dim, 0)
        self.domain = self.codomain = _over(constraints.real, rank)

    @property
    def sign(self) -> Tensor | int:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return ops.add(x * self.scale, self.loc)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.div(y - self.loc, self.scale)

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        given = floating(x)
        slopes = (given.new_ones(()) * self.scale).abs().log()
        return sum_last(slopes.expand(self.forward_shape(given._shape)), self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._broadcast(shape, self.loc, self.scale)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._broadcast(shape, self.loc, self.scale)

    def _settings(self) -> Sequence[object]:
        return self.loc, self.scale, self.event_dim


class PowerTransform(Transform):
    """y = x ** exponent, for positive x. The two broadcast."""

    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: TensorLike, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = _setting(exponent)

    @property
    def sign(self) -> Tensor | int:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(y.new_ones(()) / self.exponent)

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        return ops.div(floating(y) * self.exponent, x).abs().log()

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._broadcast(shape, self.exponent)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._broadcast(shape, self.exponent)

    def _settings(self) -> Sequence[object]:
        return (self.exponent,)


class _Fixed(Transform):
    """A function that has no settings."""

    domain = constraints.real

    def _settings(self) -> Sequence[object]:
        return ()


class _Rising(_Fixed):
    """A function of each element that increases everywhere."""

    bijective = True

    @property
    def sign(self) -> int:
        return 1


class ExpTransform(_Rising):
    """y = exp(x), for each element."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        return floating(x)


def _within_unit_interval(y: Tensor) -> Tensor:
    limits = finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Rising):
    """y = sigmoid(x), for each element, kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _within_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _within_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        return 2 * logsigmoid(x) - operand(x)


class SoftplusTransform(_Rising):
    """y = log(1 + exp(x)), for each element."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """y = tanh(x), for each element. Results round to ±1, whose inverse is infinite, so pass
    `cache_size=1` to take the `log_prob` of a draw."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: TensorLike, y: TensorLike) -> Tensor:
        given = floating(x)
        return 2 * (logsigmoid(2 * given) - given + math.log(2))


class AbsTransform(_Fixed):
    """y = |x|, for each element. It has no Jacobian, and its inverse gives the positive x."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_Fixed):
    """y = softmax(x), along the last dimension. It has no Jacobian, and its inverse is log(y)."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _broadcast(self, shape: Sequence[int], *settings: object) -> Size:
        _check_rank(self, shape, self.domain)
        return super()._broadcast(shape)
