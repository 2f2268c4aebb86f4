"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from .._base.shapes import broadcast
from .._tensors import ops
from .._tensors.tensor import Tensor
from .bernoulli import Bernoulli
from .categorical import Categorical
from .distribution import Distribution
from .independent import Independent
from .normal import Normal
from .uniform import Uniform

__all__ = ["kl_divergence", "register_kl"]

_Formula = TypeVar("_Formula", bound=Callable[[Any, Any], Tensor])
_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(
    type_p: type[Distribution], type_q: type[Distribution]
) -> Callable[[_Formula], _Formula]:
    """Decorates a function of `(p, q)` that `kl_divergence` is to use for these two classes."""
    if not all(isinstance(x, type) and issubclass(x, Distribution) for x in (type_p, type_q)):
        raise TypeError(f"register_kl takes two distribution classes, not {type_p} and {type_q}")

    def register(formula: _Formula) -> _Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Returns KL(p || q) in nats, in the shape that the two batches broadcast to."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            broadcast("kl_divergence", [p.batch_shape, q.batch_shape])
            return _FORMULAS[pair](p, q)
    raise NotImplementedError(
        f"kl_divergence has no formula for {type(p).__name__} and {type(q).__name__}; add one with "
        "register_kl, or average p.log_prob(x) - q.log_prob(x) over samples of p"
    )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + distance.square() - 1) / 2 - ratio.log()


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    probs, counts = p.probs, (p._param._shape[-1], q._param._shape[-1])
    if counts[0] != counts[1]:
        raise ValueError(f"kl_divergence: p has {counts[0]} classes, but q has {counts[1]}")
    # A finite logit is possible, even if its probability rounds to 0.
    is_ruled_out = q.logits == -math.inf if q._has_logits else q.probs == 0
    terms = probs * ops.where((probs == 0) | is_ruled_out, 0, p.logits - q.logits)
    return ops.where(is_ruled_out & (probs > 0), math.inf, terms).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    probs = p.probs
    divergence = q._cross_entropy(probs) - p.entropy()
    if q._has_logits:
        return divergence
    is_certain = (q.probs == 0) | (q.probs == 1)
    return ops.where(is_certain & (probs != q.probs), math.inf, divergence)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return ops.where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(
            f"kl_divergence: p has events of shape {p.event_shape}, but q of {q.event_shape}; "
            "reinterpret as many dimensions of each"
        )
    return p._summed(kl_divergence(p.base_dist, q.base_dist))
