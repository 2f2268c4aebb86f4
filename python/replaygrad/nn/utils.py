"""Clipping gradients."""

import functools
import math
from collections.abc import Iterable

from .. import _core
from .._ops.creation import tensor
from .._ops.elementwise import add, maximum
from .._tensor import Tensor
from ..autograd import no_grad

__all__ = ["clip_grad_norm_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [grad for grad in (each.grad for each in tensors) if grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients in place so that their joint norm is at most `max_norm`, and returns
    the norm that they had."""
    power, grads = float(norm_type), _gradients(parameters)
    if not power > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be positive, not {norm_type}")
    if not grads:
        return tensor(0.0)
    if power == math.inf:
        norm = functools.reduce(maximum, [grad.abs().amax() for grad in grads])
    else:
        sums = [(grad.square() if power == 2 else grad.abs() ** power).sum() for grad in grads]
        norm = functools.reduce(add, sums) ** (1 / power)
    if error_if_nonfinite:
        _core.check_finite([("the norm of the gradients", norm)], False)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(scale)
    return norm
