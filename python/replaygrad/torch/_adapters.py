"""The rows of ops that PyTorch gives other arguments than we do, or that we compose from ours."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .. import linalg
from .._tensors import ops
from .._tensors.tensor import Tensor
from ..nn import functional as F
from ._rows import add, raw, row

# Libraries ask this before they skip a check of a tensor's values, which no trace could make.
raw("compiler.is_compiling")(lambda dialect: True)
raw("autograd.profiler.record_function")(lambda dialect, *names, **more: contextlib.nullcontext())

row("Tensor.__rdiv__ Tensor.__rtruediv__")(lambda input, other: ops.div(other, input))
row("_foreach_norm")(
    lambda tensors, ord=2, dtype=None: tuple(
        linalg.vector_norm(x, ord, dtype=dtype) for x in tensors
    )
)


def _clamp_as_newer(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """A number for a bound takes all of the gradient at that bound, and a tensor half of it."""
    if any(type(bound) is Tensor for bound in (min, max)):
        raised = input if min is None else ops.maximum(input, min)
        return raised if max is None else ops.minimum(raised, max)
    clamped = ops.clamp(input, min, max)
    if not input.requires_grad:
        return clamped
    is_at_bound = (input == min if min is not None else False) | (
        input == max if max is not None else False
    )
    return ops.where(is_at_bound, clamped.detach(), clamped)


def _passes_gradient_at_bounds() -> bool:
    """PyTorch has changed this between its versions."""
    with torch.inference_mode(False), torch.enable_grad():
        bound = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(bound.clamp(min=0), bound)[0])


if not _passes_gradient_at_bounds():
    for _prefix in ("", "Tensor."):
        row(f"{_prefix}clamp {_prefix}clip")(_clamp_as_newer)
        row(f"{_prefix}clamp_min")(lambda input, min: _clamp_as_newer(input, min))
        row(f"{_prefix}clamp_max")(lambda input, max: _clamp_as_newer(input, max=max))


@row("Tensor.repeat_interleave repeat_interleave")
def _repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    if repeats is None:
        input, repeats = ops.arange(len(input)), input
    return ops.repeat_interleave(input, repeats, dim, output_size=output_size)


@row("_C._nn.pad_sequence")
def _pad_sequence(
    sequences: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    longest, rows = max(map(len, sequences)), []
    for sequence in sequences:
        fill = sequence.new_full((longest - len(sequence), *sequence._shape[1:]), padding_value)
        rows.append(ops.cat([sequence, fill] if padding_side == "right" else [fill, sequence]))
    return ops.stack(rows, 0 if batch_first else 1)


@row("norm_except_dim")
def _norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    if dim == -1:
        return linalg.vector_norm(v, pow)
    others = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    return linalg.vector_norm(v, pow, others, keepdim=True) if others else v.abs()


@row("_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v.mul(g / _norm_except_dim(v, 2, dim))


@row("layer_norm")
def _layer_norm(*args: Any, **kwargs: Any) -> Tensor:
    return F.layer_norm(*args[:5], **kwargs)


@row("batch_norm")
def _batch_norm(input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    return F.batch_norm(input, mean, variance, weight, bias, *rest[:3])


row("dropout")(lambda input, p, train: F.dropout(input, p, train))
row("max_pool1d")(F.max_pool1d)
row("max_pool2d")(F.max_pool2d)


@row("nn.functional.gumbel_softmax")
def _gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    return F.gumbel_softmax(logits, tau, hard, dim=dim)


def _softmax(
    name: str, input: Tensor, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Any:
    dim = int(input.ndim not in (0, 1, 3)) if dim is None else dim
    return getattr(F, name)(input, dim, dtype=dtype)


for _name in ("softmax", "log_softmax", "softmin"):
    add(
        f"nn.functional.{_name}",
        lambda *args, name=_name, **kwargs: _softmax(name, *args, **kwargs),
    )


for _name, _dims in itertools.product(("max_pool", "adaptive_max_pool"), ("1d", "2d")):
    add(f"nn.functional.{_name}{_dims}_with_indices", getattr(F, _name + _dims))


@row("embedding")
def _embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, *flags: bool) -> Tensor:
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2.0, *flags)


row("constant_pad_nd")(lambda input, pad, value=0: F.pad(input, pad, "constant", value))
row("_C._nn.pad")(F.pad)
row("group_norm")(lambda *args, **kwargs: F.group_norm(*args[:5], **kwargs))


def _with_scale_first(op: Callable[..., Tensor], count: int, keyword: str) -> Callable[..., Tensor]:
    """Older optimizers write `add_(alpha, other)` and `addcmul_(value, a, b)`."""

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) > count:
            return op(input, *args[1:], **{keyword: args[0]}, **kwargs)
        return op(input, *args, **kwargs)

    return call


for _name, _suffix in itertools.product(("add", "sub", "addcmul", "addcdiv"), ("", "_")):
    _form = (2, "value") if _name.startswith("addc") else (1, "alpha")
    add(f"Tensor.{_name}{_suffix}", _with_scale_first(getattr(Tensor, _name + _suffix), *_form))


def _broadcasting(
    loss: Callable[..., Tensor], input: Tensor, target: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """Our own losses refuse two shapes, where PyTorch's only warn."""
    if input._shape != target._shape:
        warnings.warn(
            f"a loss got a target of shape {target._shape} for an input of shape {input._shape}, "
            "and broadcasts them; give both one shape",
            stacklevel=2,
        )
    return loss(*ops.broadcast_tensors(input, target), *args, **kwargs)


for _name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
    add(f"nn.functional.{_name}", functools.partial(_broadcasting, getattr(F, _name)))
