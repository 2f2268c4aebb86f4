"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._base.shapes import broadcast
from .._tensors import ops
from .._tensors.ops.gamma import digamma, lgamma
from .._tensors.tensor import Tensor
from .bernoulli import Bernoulli
from .beta import Beta
from .categorical import Categorical
from .cauchy import Cauchy
from .dirichlet import Dirichlet
from .distribution import Distribution
from .exponential import Exponential
from .gamma import Gamma
from .gumbel import Gumbel
from .independent import Independent
from .laplace import Laplace
from .multivariate_normal import MultivariateNormal
from .normal import Normal
from .one_hot_categorical import OneHotCategorical
from .poisson import Poisson
from .transformed_distribution import TransformedDistribution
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


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    (n,), (other,) = p.event_shape, q.event_shape
    if n != other:
        raise ValueError(f"kl_divergence: p has vectors of size {n}, but q of size {other}")
    ratio, distance = map(q._whitened_square, (p._tril, (p.loc - q.loc).unsqueeze(-1)))
    return (ratio + distance - n) / 2 + q._log_root() - p._log_root()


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


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.event_shape != q.event_shape or p._whole() != q._whole():
        raise NotImplementedError(
            "kl_divergence has a formula only if p and q have the same transforms and event shape; "
            "average p.log_prob(x) - q.log_prob(x) over samples of p"
        )
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: p has {p.event_shape[0]} shares, but q has {q.event_shape[0]}"
        )
    gaps = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return gaps + q._log_normaliser() - p._log_normaliser()


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._pair(), q._pair())


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * digamma(a) + (lgamma(b) - lgamma(a)) + a * (ratio - 1) - b * ratio.log()


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    distance = (p.loc - q.loc).abs()
    mean_distance = distance + p.scale * (-distance / p.scale).exp()
    return mean_distance / q.scale - 1 - (p.scale / q.scale).log()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    gap = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (gap / (4 * p.scale * q.scale)).log1p()


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return ops.xlogy(p.rate, p.rate) - ops.xlogy(p.rate, q.rate) + (q.rate - p.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - ops.xlogy(p.probs, q.rate) - p.entropy()


# Between two families, the divergence is the mean of -q.log_prob under p, less the entropy of p.


def _register_each(
    firsts: list[type[Distribution]], *seconds: type[Distribution]
) -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        _FORMULAS.update(dict.fromkeys(itertools.product(firsts, seconds), formula))
        return formula

    return register


@_register_each([Exponential, Gamma, Gumbel, Laplace, Normal], Beta, Uniform)
@_register_each([Gumbel, Laplace, Normal], Exponential, Gamma)
@register_kl(Poisson, Bernoulli)
def _beyond_support(p: Distribution, q: Distribution) -> Tensor:
    return ops.full_like(p.mean + q.mean, math.inf)


@_register_each([Beta, Exponential, Gamma, Gumbel, Laplace, Uniform], Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    mean_square = (p.variance + (p.mean - q.loc).square()) / q.variance
    return (mean_square - 1) / 2 + q.entropy() - p.entropy()


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_distance = p.scale * math.sqrt(2) * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Beta, Uniform)
def _beta_uniform(p: Beta, q: Uniform) -> Tensor:
    return ops.where((q.low > 0) | (q.high < 1), math.inf, q.entropy() - p.entropy())


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    """Returns the mean of the logarithm over [low, high]."""
    return (ops.xlogy(high, high) - ops.xlogy(low, low)) / (high - low) - 1


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    density = (q.concentration1 - 1) * _mean_log_between(p.low, p.high)
    density = density + (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    divergence = q._pair()._log_normaliser() - density - p.entropy()
    return ops.where((p.low < 0) | (p.high > 1), math.inf, divergence)


def _unless_negative(p: Distribution, divergence: Tensor) -> Tensor:
    return ops.where(p.low < 0, math.inf, divergence) if isinstance(p, Uniform) else divergence


@_register_each([Beta, Gamma, Uniform], Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_negative(p, q.rate * p.mean - q.rate.log() - p.entropy())


@_register_each([Beta, Exponential, Uniform], Gamma)
def _to_gamma(p: Beta | Exponential | Uniform, q: Gamma) -> Tensor:
    if isinstance(p, Beta):
        mean_log = p._pair()._mean_log()[..., 0]
    elif isinstance(p, Exponential):
        mean_log = -p.rate.log() - np.euler_gamma
    else:
        mean_log = _mean_log_between(p.low, p.high)
    a = q.concentration
    density = (a - 1) * mean_log - q.rate * p.mean + a * q.rate.log() - lgamma(a)
    return _unless_negative(p, -density - p.entropy())


@_register_each([Exponential, Gamma, Gumbel, Normal, Uniform], Gumbel)
def _to_gumbel(p: Exponential | Gamma | Gumbel | Normal | Uniform, q: Gumbel) -> Tensor:
    # The logarithm of the mean of exp(-x / scale).
    if isinstance(p, Exponential | Gamma):
        shape = p.concentration if isinstance(p, Gamma) else 1
        cumulant = -(1 / (p.rate * q.scale)).log1p() * shape
    elif isinstance(p, Gumbel):
        cumulant = lgamma(1 + p.scale / q.scale) - p.loc / q.scale
    elif isinstance(p, Normal):
        cumulant = (p.scale / q.scale).square() / 2 - p.loc / q.scale
    else:
        width = (p.high - p.low) / q.scale
        cumulant = (-(-width).expm1() / width).log() - p.low / q.scale
    cost = (p.mean - q.loc) / q.scale + (cumulant + q.loc / q.scale).exp() + q.scale.log()
    return cost - p.entropy()
