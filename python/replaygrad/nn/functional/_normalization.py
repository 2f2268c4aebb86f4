"""Normalisation over a batch, over features, over groups of channels, or to unit length."""

import math
from collections.abc import Sequence

import numpy as np

from ... import _core
from ..._base.shapes import Dims, integer, integers
from ..._tensors.ops.conversion import converted
from ..._tensors.tensor import Tensor, TensorLike
from ._input import floats, optional

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "normalize", "rms_norm"]


def _normalized(
    name: str,
    x: Tensor,
    eps: float | Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    **settings: object,
) -> list[Tensor]:
    """Returns the outputs of the engine's composite op of this name."""
    if eps is None:
        raise TypeError("a normalisation's eps must be a number, such as 1e-5, and not None")
    number = eps.reshape(()) if isinstance(eps, Tensor) else eps
    affine = {"weight": weight is not None, "bias": bias is not None}
    parameters = (None if each is None else converted(each, x.dtype) for each in (weight, bias))
    return _core.composite(name, x, number, *parameters, affine=affine, **settings)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _per_channel(op: str, x: Tensor, **named: Tensor | None) -> list[Tensor | None]:
    """Checks vectors (C,) against an input (N, C, ...), and shapes them to broadcast with it."""
    if x.ndim < 2:
        raise ValueError(f"{op}: expected an input (N, C, ...), got {x._shape}; add a batch")
    for name, vector in named.items():
        if vector is not None and vector._shape != x._shape[1:2]:
            raise ValueError(
                f"{op}: the input {x._shape} has {x._shape[1]} channels, but {name} has shape "
                f"{vector._shape}; inputs are (N, C, ...)"
            )
    shape = [x._shape[1]] + [1] * (x.ndim - 2)
    return [None if v is None else v._reshape(shape).to(x.dtype) for v in named.values()]


def _track(running: Tensor, values: Tensor, momentum: float | Tensor) -> None:
    """Moves a running statistic toward the mean of `values`, (N, C, 1, ...) or (1, C, 1, ...)."""
    old = running.detach()
    old.copy_(old * (1 - momentum) + values.detach().mean(0).flatten() * momentum)


def _channel_norm(
    op: str,
    input: TensorLike,
    state: Sequence[TensorLike | None],
    measures: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Batch and instance normalisation, which differ in whether rows share their statistics."""
    weight, bias, running_mean, running_var = map(optional, state)
    x = floats(op, input, weight, running_mean)
    weight, bias, mean, variance = _per_channel(
        op, x, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if (mean is None) != (variance is None):
        raise ValueError(f"{op}: pass both running_mean and running_var, or neither")
    dims = [0] * (op == "batch_norm") + list(range(2, x.ndim))
    count = math.prod(x._shape[dim] for dim in dims)
    if not measures:
        if mean is None or variance is None:
            raise ValueError(f"{op}: outside training it needs running_mean and running_var")
        return _affine(x - mean, _affine((variance + eps).rsqrt(), weight, None), bias)
    if count == 1:
        fix = "use batches of two rows or more (drop_last=True drops a short last one), or eval()"
        raise ValueError(
            f"{op}: training needs more than one value for each channel, but the input has shape "
            f"{x._shape}; {fix if 0 in dims else 'use a larger input'}"
        )
    if not x.numel():
        return _affine(x.clone(), weight, bias)
    y, mean, variance = _normalized("BatchNorm", x, eps, weight, bias, per_row=0 not in dims)
    if running_mean is not None and running_var is not None:
        _track(running_mean, mean, momentum)
        _track(running_var, variance * (count / (count - 1)), momentum)
    return y


def batch_norm(
    input: TensorLike,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel of (N, C, ...). The other tensors are (C,).

    While `training` it uses the batch's statistics, and moves the running ones toward them by
    `momentum`, in place; the running variance is unbiased. Otherwise it uses the running ones.
    """
    state = weight, bias, running_mean, running_var
    return _channel_norm("batch_norm", input, state, training, momentum, eps)


def instance_norm(
    input: TensorLike,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, with statistics for each channel of each row of (N, C, ...)."""
    state = weight, bias, running_mean, running_var
    return _channel_norm("instance_norm", input, state, use_input_stats, momentum, eps)


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each group of channels in each row of (N, C, ...). The others are (C,)."""
    scale = optional(weight)
    x = floats("group_norm", input, scale)
    scale, shift = _per_channel("group_norm", x, weight=scale, bias=optional(bias))
    channels = x._shape[1]
    groups = integer("group_norm", "num_groups", num_groups, 1)
    if channels % groups:
        raise ValueError(
            f"group_norm: num_groups={groups} must divide the {channels} channels of {x._shape}"
        )
    return _normalized("GroupNorm", x, eps, scale, shift, groups=groups)[0]


def _last_dims(
    op: str, x: Tensor, normalized_shape: int | Sequence[int], *parameters: Tensor | None
) -> int:
    """Checks the shapes, and returns how many dimensions are normalised."""
    shape = tuple(integers(op, "normalized_shape", [normalized_shape], 0))
    if not shape or x._shape[-len(shape) :] != shape:
        raise ValueError(
            f"{op}: normalized_shape {shape} must be the last sizes of the input {x._shape}; "
            "move the features to the end"
        )
    for parameter in parameters:
        if parameter is not None and parameter._shape != shape:
            raise ValueError(f"{op}: a weight or bias must be {shape}, not {parameter._shape}")
    return len(shape)


def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises (..., *normalized_shape) over its last dimensions, which the others have."""
    scale, shift = optional(weight), optional(bias)
    x = floats("layer_norm", input, scale, shift)
    dims = _last_dims("layer_norm", x, normalized_shape, scale, shift)
    return _normalized("LayerNorm", x, eps, scale, shift, axes=dims)[0]


def rms_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides (..., *normalized_shape) by the root mean square over its last dimensions.

    By default `eps` is the dtype's machine epsilon.
    """
    scale = optional(weight)
    x = floats("rms_norm", input, scale)
    dims = _last_dims("rms_norm", x, normalized_shape, scale)
    floor = float(np.finfo(x.dtype._name).eps) if eps is None else eps
    return _normalized("RmsNorm", x, floor, scale, None, axes=dims)[0]


def normalize(input: TensorLike, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` where that is larger."""
    x = floats("normalize", input)
    return x / x.norm(p, dim, keepdim=True).clamp(min=eps)
