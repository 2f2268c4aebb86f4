"""The rows of what PyTorch's distributions call that has no namesake of ours, or reads numbers."""

import math
from typing import Any

from .._tensors import ops
from .._tensors.ops import incomplete, rejection
from .._tensors.tensor import Tensor
from ..distributions import constraints
from ._rows import row

row("_standard_gamma")(rejection.standard_gamma)
row("_sample_dirichlet")(rejection.dirichlet)


@row("_standard_gamma_grad")
def _standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    return output * incomplete.gamma_slope(input, output)


@row("_dirichlet_grad")
def _dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    """Returns the derivative of a share by its own concentration, over the sum of the others."""
    return x * incomplete.beta_slope(alpha, total - alpha, x, 1 - x)


@row("igamma special.gammainc")
def _gammainc(input: Tensor, other: Tensor) -> Tensor:
    kind = (input * other * 1.0).dtype
    return incomplete.gammainc(*ops.broadcast_tensors(input.to(kind), other.to(kind)))


@row("distributions.constraints._Symmetric.check")
def _is_symmetric(self: object, value: Tensor) -> Tensor:
    return constraints.symmetric.check(value)


@row("distributions.constraints._PositiveDefinite.check")
def _is_positive_definite(self: object, value: Tensor) -> Tensor:
    return constraints.positive_definite.check(value)


@row("Tensor.cauchy_")
def _cauchy(input: Tensor, median: float = 0, sigma: float = 1, *, generator: Any = None) -> Tensor:
    if not sigma > 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    angles = (ops.rand_like(input, generator=generator) - 0.5) * math.pi
    return input.copy_(angles.tan() * sigma + median)
