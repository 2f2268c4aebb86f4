"""Attention: its masks, and the call of the engine's composite op."""

import math

import numpy as np

from ... import _core
from ..._base.dtypes import bool_, dtype, get_default_dtype
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.generators import stream
from ..._tensors.ops.conversion import converted
from ..._tensors.tensor import Tensor, TensorLike
from ._dropout import check_probability
from ._loss.terms import predicted

__all__ = ["scaled_dot_product_attention"]


def causal_bias(rows: int, columns: int, kind: dtype) -> Tensor:
    """Returns -inf above the diagonal, and 0 elsewhere. In a plan it is a constant."""
    return _core.to_tensor(np.triu(np.full((rows, columns), -np.inf, kind._name), 1))


def mask_bias(op: str, name: str, mask: TensorLike, kind: dtype, *, true_hides: bool) -> Tensor:
    """Returns what a mask adds to the scores: its own floats, or 0 and -inf for its bools."""
    given = operand(mask)
    if given.is_floating_point():
        return converted(mask, kind)
    if given.dtype is not bool_:
        raise TypeError(f"{op}: {name} must hold bools or floats, not {given.dtype}; use bool()")
    hidden = ops.full((), -math.inf, dtype=kind, device=given.device)
    return ops.where(given, hidden, 0) if true_hides else ops.where(given, 0, hidden)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | Tensor,
    bias: Tensor | None,
    dropout_p: float,
    *,
    is_causal: bool,
    gives_weights: bool = False,
) -> list[Tensor]:
    """Returns the output, and the weights if it `gives_weights`. `bias` is from `mask_bias`."""
    if isinstance(scale, Tensor) and scale.ndim:
        query, scale = query * scale, 1.0
    stacks = {each._shape[:-2] for each in (query, key, value)}
    if len(stacks) > 1:
        stack = _joint_stack(stacks)
        query, key, value = (each.expand(*stack, -1, -1) for each in (query, key, value))
    dropout = state = None
    if dropout_p:
        kind = get_default_dtype()
        dropout = {"p": float(dropout_p), "dtype": kind._name}
        state = stream(None).reserve((*query._shape[:-1], key._shape[-2]), kind._code)
    return _core.composite(
        "Attention",
        *(query, key, value, scale, bias, state),
        has_mask=bias is not None,
        is_causal=bool(is_causal),
        dropout=dropout,
        gives_weights=bool(gives_weights),
    )


def _joint_stack(stacks: set[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*stacks)
    except ValueError:
        raise ValueError(
            "scaled_dot_product_attention: the leading sizes of the query, the key and the value, "
            f"{sorted(stacks)}, do not broadcast; for fewer heads of keys, pass enable_gqa=True"
        ) from None


def _grouped(op: str, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """Returns all three with their heads as (groups, heads of a group), where a group has one head
    of keys and one of values."""
    for name, tensor in ("the key", key), ("the value", value):
        if min(tensor.ndim, query.ndim) < 3 or not _divides(tensor._shape[-3], query._shape[-3]):
            raise ValueError(
                f"{op}: enable_gqa needs (..., heads, length, features), and the heads of {name} "
                f"{tensor._shape} must divide those of the query {query._shape}"
            )
    groups = math.lcm(key._shape[-3], value._shape[-3])
    shared = (
        each if each._shape[-3] == groups else each.repeat_interleave(groups // each._shape[-3], -3)
        for each in (key, value)
    )
    return [_in_groups(query, groups), *(each.unsqueeze(-3) for each in shared)]


def _divides(part: int, whole: int) -> bool:
    return math.gcd(part, whole) == part


def _in_groups(tensor: Tensor, groups: int) -> Tensor:
    return tensor.unflatten(-3, (groups, tensor._shape[-3] // max(groups, 1)))


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Returns `softmax(query @ key.mT * scale) @ value`, of shape (..., L, Ev).

    `query` is (..., L, E), `key` (..., S, E) and `value` (..., S, Ev); `scale` is 1/√E by default.
    `attn_mask` broadcasts to (..., L, S): true lets a query see a key, and floats are added to the
    scores. With `is_causal`, query i sees no key after i. A query that sees no key gives zeros.
    With `enable_gqa`, keys and values may have fewer heads, in dimension -3. Dropout always
    applies, so pass 0 outside training.
    """
    op = "scaled_dot_product_attention"
    check_probability(f"the dropout of {op}", dropout_p)
    q = predicted(op, query, key, value, attn_mask)
    k, v = converted(key, q.dtype), converted(value, q.dtype)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.size(-1) != k.size(-1) or k.size(-2) != v.size(-2):
        raise ValueError(
            f"{op}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, Ev), but "
            f"got {q._shape}, {k._shape} and {v._shape}"
        )
    scale = max(q.size(-1), 1) ** -0.5 if scale is None else scale
    bias = None
    if attn_mask is not None:
        bias = mask_bias(op, "attn_mask", attn_mask, q.dtype, true_hides=False)
    if not enable_gqa:
        return attention(q, k, v, scale, bias, dropout_p, is_causal=is_causal)[0]
    if isinstance(scale, Tensor) and scale.ndim:
        # It lines up with the heads before they are grouped.
        q, scale = q * scale, 1.0
    heads, (q, k, v) = q._shape[-3:-2], _grouped(op, q, k, v)
    if bias is not None and bias.ndim > 2:
        if bias._shape[-3:-2] not in (heads, (1,)):
            raise ValueError(f"{op}: attn_mask {bias._shape} must have 1 head or {heads[0]}")
        bias = _in_groups(bias, 1 if bias._shape[-3] == 1 else q._shape[-4])
    output = attention(q, k, v, scale, bias, dropout_p, is_causal=is_causal)[0]
    return output.flatten(-4, -3)._as_result()
