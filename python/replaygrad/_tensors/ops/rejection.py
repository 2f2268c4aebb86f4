"""Gamma, Dirichlet and Poisson draws.

A plan has no loops, so rejection sampling makes a fixed number of proposals at once, and takes the
first that is accepted. If none is, which happens to under one draw in 10¹⁰, it gives a value near
the mode.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import finfo
from .conversion import converted, floating, is_on_gpu
from .elementwise import where
from .fusion import fused
from .gamma import LOG_SQRT_TAU, log1p_less_linear, stirling_remainder
from .incomplete import beta_slope, gamma_slope, widened
from .ranges import arange
from .sampling import rand, rand_like, randn
from .slabs import SLAB

if TYPE_CHECKING:
    from ..generators import Generator
    from ..tensor import Tensor, TensorLike

# At least 95.1% of the gamma proposals are accepted, and 77% of the Poisson ones.
_GAMMA_ROUNDS, _POISSON_ROUNDS = 8, 16
# A lower Poisson rate is drawn by inversion, over counts that leave out 10⁻¹⁴ of the probability.
_REJECTED_FROM, _COUNTS = 16, 56
# From about this many rates, the work that is skipped repays the calls of a loop over the rounds.
_SORTED_OUT_FROM = 4096


def _first_accepted(proposals: Tensor, otherwise: Tensor) -> Tensor:
    """Of proposals (rounds, ...), the rejected ones are negative."""
    for proposal in reversed(proposals.unbind()):
        otherwise = where(proposal >= 0, proposal, otherwise)
    return otherwise


@fused
def _gamma_proposals(centre: Tensor, normal: Tensor, uniform: Tensor) -> Tensor:
    """Marsaglia and Tsang's method (2000), for the concentration `centre` + 1/3."""
    t = normal / (3 * centre.sqrt())
    log_ratio = (log1p_less_linear(t) + t * t * (0.5 - t / 3)) * centre * 3
    return where((t > -1) & ((1 - uniform).log() <= log_ratio), centre * (1 + t) ** 3, -1)


def _gamma_factors(a: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Returns g and e, such that g exp(e) is a gamma draw. A concentration below 1 is drawn as
    Gamma(a + 1) U^(1/a), whose second factor may underflow."""
    shape, is_small = (_GAMMA_ROUNDS, *a._shape), a < 1
    normal = randn(shape, dtype=a.dtype, device=a.device, generator=generator)
    centre = where(is_small, a + 2 / 3, a - 1 / 3)
    proposals = _gamma_proposals(centre, normal, rand_like(normal, generator=generator))
    exponent = where(is_small, (1 - rand_like(a, generator=generator)).log() / a, 0)
    return _first_accepted(proposals, centre), exponent.clamp(min=finfo(a.dtype).min)


def _gamma_rule(grads: list[Tensor | None], kept: list[Tensor]) -> list[Tensor]:
    (grad,), (concentration, draws) = grads, kept
    assert grad is not None
    return [grad * draws * gamma_slope(concentration, draws)]


def standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws a gamma variable of rate 1 for each concentration. None is below the smallest normal
    float. The gradient is that of the quantile function."""
    factor, exponent = _gamma_factors(input.detach(), generator)
    draws = (factor * exponent.exp()).clamp(min=finfo(input.dtype).tiny)
    if not (input.requires_grad and _core.is_grad_enabled()):
        return draws
    return _core.attach_rule(_gamma_rule, [input], [draws], [(False, 0), (True, 0)])[0]


def _sum_of_others(parts: Tensor) -> Tensor:
    """Returns the sum of the rest of its row for each element, even if that dwarfs the rest."""
    total = parts.sum(-1, True)
    is_most = parts > total * 0.75
    return where(is_most, where(is_most, 0, parts).sum(-1, True), total - parts)


def _dirichlet_rule(grads: list[Tensor | None], kept: list[Tensor]) -> list[Tensor]:
    """A share is a beta variable of its own concentration, and the others shrink in proportion."""
    (grad,), (concentration, shares) = grads, kept
    assert grad is not None
    slope = beta_slope(concentration, _sum_of_others(concentration), shares, _sum_of_others(shares))
    # A shift of the gradient changes nothing, and this one avoids cancellation at a share near 1.
    grad = grad - where(shares > 0.75, grad, 0).sum(-1, True)
    return [shares * (grad - (shares * grad).sum(-1, True)) * slope]


def dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws shares (..., n) strictly between 0 and 1, for concentrations (..., n)."""
    factor, exponent = _gamma_factors(input.detach(), generator)
    parts, limits = factor * (exponent - exponent.amax(-1, True)).exp(), finfo(input.dtype)
    shares = (parts / parts.sum(-1, True)).clamp(limits.tiny, 1 - limits.eps / 2)
    if not (input.requires_grad and _core.is_grad_enabled()):
        return shares
    return _core.attach_rule(_dirichlet_rule, [input], [shares], [(False, 0), (True, 0)])[0]


@fused
def _poisson_proposals(rate: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Hörmann's transformed rejection (1993), from two uniform numbers."""
    b = 0.931 + 2.53 * rate.sqrt()
    a, u = 0.02483 * b - 0.059, first - 0.5
    margin = (0.5 - u.abs()).clamp(min=1e-9)
    count = ((2 * a / margin + b) * u + rate + 0.43).floor()
    hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
    # The probability of the count, by Stirling's series, in a form whose terms stay small.
    m = count.clamp(min=0) + 1
    exponent = m * log1p_less_linear((rate - m) / m) - stirling_remainder(m.clamp(min=2))
    return where((1 - second) * hat <= (exponent - LOG_SQRT_TAU).exp() * m.sqrt() / rate, count, -1)


def _poisson_by_inversion(rate: Tensor, uniform: Tensor) -> Tensor:
    counts = arange(_COUNTS, dtype=rate.dtype, device=rate.device)
    log_factorials = rate.new_tensor([math.lgamma(k + 1) for k in range(_COUNTS)])
    totals = (rate.log().unsqueeze(-1) * counts - log_factorials).exp().cumsum(-1)
    return converted(
        (totals[..., :-1] <= uniform.unsqueeze(-1) * totals[..., -1:]).sum(-1), rate.dtype
    )


def _poisson_at_once(rate: Tensor, first: Tensor, second: Tensor) -> Tensor:
    high, low = rate.clamp(min=_REJECTED_FROM), rate.clamp(finfo(rate.dtype).tiny, _REJECTED_FROM)
    large = _first_accepted(_poisson_proposals(high, first, second), high.floor())
    return where(rate < _REJECTED_FROM, _poisson_by_inversion(low, first[0]), large)


def _poisson_as_needed(rate: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Gives the same counts for a vector of rates. Eager mode can branch, so each rate takes only
    its own method, and only the rounds that it needs."""
    counts, is_small = rate.floor(), rate < _REJECTED_FROM
    for part in is_small.nonzero().flatten().split(SLAB // _COUNTS):
        low = rate[part].clamp(min=finfo(rate.dtype).tiny)
        counts[part] = _poisson_by_inversion(low, first[0][part])
    waiting = (~is_small).nonzero().flatten()
    for u, v in zip(first, second, strict=True):
        proposals = _poisson_proposals(rate[waiting], u[waiting], v[waiting])
        counts[waiting] = where(proposals >= 0, proposals, counts[waiting])
        waiting = waiting[proposals < 0]
    return counts


def poisson(input: TensorLike, generator: Generator | None = None) -> Tensor:
    """Draws a Poisson count for each rate, in the input's shape, dtype and device. No gradient
    flows through them."""
    given = floating(input).detach()
    _core.require(
        (given >= 0) & (given < math.inf), "poisson: rates must be finite and not negative"
    )
    rate = widened(given)
    shape = (2, _POISSON_ROUNDS, *rate._shape)
    first, second = rand(shape, dtype=rate.dtype, device=rate.device, generator=generator).unbind()
    is_unknown = _core.is_tracing() or _core.is_transforming()
    if rate.numel() < _SORTED_OUT_FROM or is_unknown or is_on_gpu(rate):
        return converted(_poisson_at_once(rate, first, second), given.dtype)
    counts = _poisson_as_needed(rate.flatten(), first.flatten(1), second.flatten(1))
    return converted(counts.reshape(rate._shape)._as_result(), given.dtype)
