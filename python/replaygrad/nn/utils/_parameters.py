"""Clipping gradients, and moving parameters to and from one vector."""

import functools
import math
from collections.abc import Iterable

from ... import _core
from ..._base.foreign.pytorch import refuse_pytorch
from ..._base.phases import in_phase
from ..._tensors.convert import operand
from ..._tensors.ops import add, maximum, tensor, where
from ..._tensors.tensor import Tensor, TensorLike
from ...autograd import no_grad


def _listed(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = (
        list(parameters)
        if isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
        else [parameters]
    )
    for each in tensors:
        if not isinstance(each, Tensor):
            refuse_pytorch(op, each)
            raise TypeError(
                f"{op} takes tensors, not a {type(each).__name__}; pass model.parameters()"
            )
    return tensors


def _gradients(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [grad for grad in (each.grad for each in _listed(op, parameters)) if grad is not None]


def _joint_norm(tensors: list[Tensor], p: float) -> Tensor:
    """Returns the norm of all their elements. Their own norms meet in elementwise ops, which
    compile to a few kernels, and which take numbers from both devices."""
    norms = [_core.norm(each, p, range(each.ndim))._reshape([]) for each in tensors]
    largest = functools.reduce(maximum, norms)
    if p == math.inf:
        return largest
    scale = where((largest > 0) & (largest < math.inf), largest, 1)
    return functools.reduce(add, [(norm / scale) ** p for norm in norms]) ** (1 / p) * scale


@in_phase("optimizer")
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
    power, grads = float(norm_type), _gradients("clip_grad_norm_", parameters)
    if not power > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be positive, not {norm_type}")
    if not grads:
        return tensor(0.0)
    norm = _joint_norm(grads, power)
    if error_if_nonfinite:
        _core.check_finite([("the norm of the gradients", norm)], False)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(scale if scale._device == grad._device else scale.to(grad.device))
    return norm


@in_phase("optimizer")
@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limits each element of the gradients, in place, to [-clip_value, clip_value]."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Returns the elements of all the parameters, each in row-major order, as a new tensor of shape
    (total,). Gradients flow through it."""
    tensors = _listed("parameters_to_vector", parameters)
    if not tensors:
        raise ValueError("parameters_to_vector got no parameters; pass model.parameters() afresh")
    return _core.cat([each._reshape([each.numel()]) for each in tensors], 0)


@no_grad()
def vector_to_parameters(vec: TensorLike, parameters: Iterable[Tensor]) -> None:
    """Copies a vector of shape (total,) into the parameters: the inverse of
    `parameters_to_vector`. They keep their dtypes, and share no memory with it."""
    vector, tensors = operand(vec), _listed("vector_to_parameters", parameters)
    total = sum(each.numel() for each in tensors)
    if vector._shape != (total,):
        raise ValueError(
            f"vector_to_parameters: the vector has shape {vector._shape}, but the parameters need "
            f"({total},)"
        )
    start = 0
    for each in tensors:
        each.copy_(vector._slice([(start, each.numel(), 1)])._reshape(each._shape))
        start += each.numel()
