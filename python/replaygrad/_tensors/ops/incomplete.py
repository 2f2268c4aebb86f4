"""The distribution functions of gamma and beta variables, and their derivatives by a concentration.

Series and continued fractions for these need more terms the larger the concentration, and a plan
has no loops. But in the logarithm or the logit of the variable, each tail is the integral of a
log-concave function from a point away from the mode. One fixed quadrature rule, scaled to the slope
and the curvature at that point, serves every concentration. The tail is first integrated by parts
where that raises the concentration by 1, which removes the slow decay of a small one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..._base.dtypes import finfo, float64
from .conversion import converted, is_on_gpu
from .elementwise import where
from .gamma import (
    LOG_SQRT_TAU,
    STIRLING_FROM,
    digamma,
    lgamma,
    log1p_less_linear,
    stirling_remainder,
)

if TYPE_CHECKING:
    from ..tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """Converts to float64 where there is one, for sums whose terms mostly cancel."""
    return x if is_on_gpu(x) else converted(x, float64)


def _rule(scale: Tensor, is_fine: bool) -> tuple[Tensor, Tensor]:
    """Returns the nodes and weights (n, ...) for integrals over [0, ∞) of functions that decay over
    `scale` (...). It is the trapezoidal rule in t, after the substitution u = exp(t - exp(-t))."""
    first, step, count = (-3.4, 0.125, 59) if is_fine else (-2.8, 0.225, 29)
    places = [first + step * k for k in range(count)]
    nodes = [math.exp(t - math.exp(-t)) for t in places]
    weights = [step * u * (1 + math.exp(-t)) for t, u in zip(places, nodes, strict=True)]
    table = scale.new_tensor(np.reshape([nodes, weights], (2, count, *[1] * scale.ndim)))
    return table[0] * scale.detach(), table[1] * scale.detach()


def _gamma_tail(a: Tensor, x: Tensor, is_fine: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns whether the lower tail is taken, its concentration c, the nodes u, and the weighted
    densities of Gamma(c) at log(x) ∓ u, relative to that at log(x)."""
    is_lower = x < a + 1
    raised = where(is_lower, a + 1, a)
    nodes, weights = _rule(1 / ((raised - x).abs() + x.sqrt()), is_fine)
    steps = where(is_lower, -nodes, nodes)
    return is_lower, raised, nodes, weights * (raised * steps - x * steps.expm1()).exp()


def _log_density(a: Tensor, x: Tensor) -> Tensor:
    """Returns a log(x) - x - lgamma(a). Near the mode of a large `a` those terms cancel, so there
    Stirling's series is written in the distance from it."""
    is_near = (a >= STIRLING_FROM) & ((x - a).abs() < a / 2)
    large = where(is_near, a, STIRLING_FROM)
    spread = large * log1p_less_linear(where(is_near, x - a, 0) / large)
    near = spread + large.log() / 2 - LOG_SQRT_TAU - stirling_remainder(large)
    return where(is_near, near, a * x.log() - x - lgamma(a))


def gammainc(concentration: Tensor, value: Tensor) -> Tensor:
    """Returns the probability that a gamma variable of rate 1 is below `value`. Both arguments have
    one shape."""
    a, given = widened(concentration), widened(value)
    is_zero, is_infinite = given == 0, given == math.inf
    x = where(is_zero | is_infinite, 1, given)
    is_lower, _, _, terms = _gamma_tail(a, x, value.dtype is float64)
    density, area = _log_density(a, x).exp(), terms.sum(0)
    share = where(is_lower, density * (1 + x * area) / a, 1 - density * area)
    share = where(is_zero, 0, where(is_infinite, 1, share))
    is_endless = a == math.inf
    share = where(is_endless & (given >= 0), 0, share)
    has_no_limit = ((a == 0) & is_zero) | (is_endless & is_infinite)
    return converted(where((a < 0) | has_no_limit, math.nan, share), value.dtype)


def gamma_slope(concentration: Tensor, value: Tensor) -> Tensor:
    """Returns the derivative by the concentration of the logarithm of a gamma variable of rate 1,
    when its quantile stays as it is. Both arguments have one shape."""
    a, x = widened(concentration), widened(value)
    is_lower, raised, nodes, terms = _gamma_tail(a, x, value.dtype is float64)
    score, area, moment = x.log() - digamma(raised), terms.sum(0), (nodes * terms).sum(0)
    slope = where(is_lower, (x * moment - score * (1 + x * area)) / a, score * area + moment)
    return converted(slope, value.dtype)


def beta_slope(first: Tensor, second: Tensor, value: Tensor, complement: Tensor) -> Tensor:
    """Returns the derivative by its first concentration of the logit of a beta variable, when its
    quantile stays as it is. `complement` is 1 - `value`, and all have one shape."""
    tiny = finfo(value.dtype).tiny
    a, b, x, y = (widened(it.clamp(min=tiny)) for it in (first, second, value, complement))
    is_lower, is_small, total = x * (b + 1) < y * (a + 1), x <= y, a + b
    raised_a, raised_b = where(is_lower, a + 1, a), where(is_lower, b, b + 1)
    decay = (raised_a * y - raised_b * x).abs() + ((total + 1) * x * y).sqrt()
    nodes, weights = _rule(1 / decay, value.dtype is float64)
    # The density is written in the smaller of x and y, which is the one that has all its digits.
    steps = where(is_lower == is_small, -nodes, nodes)
    growth = (where(is_small, x, y) * steps.expm1()).log1p()
    terms = weights * (where(is_small, raised_a, raised_b) * steps - (total + 1) * growth).exp()
    area, moment = terms.sum(0), ((where(is_small, steps, 0) - growth) * terms).sum(0)
    log_x = where(is_small, x.log(), (-where(is_small, 0, y)).log1p())
    score, near = log_x - digamma(raised_a) + digamma(total), where(is_lower, x, y)
    change = score * (1 + total * near * area) + near * (area + total * moment)
    return converted(change / where(is_lower, -a, b), value.dtype)
