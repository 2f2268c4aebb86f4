"""Attention with several heads."""

import functools

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.publishing import publish
from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .. import init
from .._parameter import Parameter, new_parameter
from ..functional._attention import attention, causal_bias, mask_bias
from ..functional._dropout import check_probability
from .linear import Linear
from .module import Module

__all__ = ["MultiheadAttention"]

_OP = "MultiheadAttention"


class MultiheadAttention(Module):
    """Attends from queries (L, N, embed_dim) to keys (S, N, kdim) and values (S, N, vdim).

    With `batch_first` they are (N, L, ...) and (N, S, ...), and N may be left out altogether.
    `add_bias_kv` appends a learned key and value, and `add_zero_attn` a pair of zeros.
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = integer(_OP, "embed_dim", embed_dim, 1)
        self.num_heads = integer(_OP, "num_heads", num_heads, 1)
        if width % self.num_heads:
            raise ValueError(f"{_OP}: num_heads={num_heads} must divide embed_dim={embed_dim}")
        check_probability(f"the dropout of {_OP}", dropout)
        self.head_dim = width // self.num_heads
        self.kdim = width if kdim is None else integer(_OP, "kdim", kdim, 1)
        self.vdim = width if vdim is None else integer(_OP, "vdim", vdim, 1)
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first

        new = functools.partial(new_parameter, device=device, dtype=dtype)
        is_packed = self.kdim == self.vdim == width
        for name, shape, is_present in (
            ("in_proj_weight", (3 * width, width), is_packed),
            ("q_proj_weight", (width, width), not is_packed),
            ("k_proj_weight", (width, self.kdim), not is_packed),
            ("v_proj_weight", (width, self.vdim), not is_packed),
        ):
            self.register_parameter(name, new(shape, order=(1, 0)) if is_present else None)
        self.register_parameter("in_proj_bias", new((3 * width,)) if bias else None)
        self.out_proj = Linear(width, width, bias, device, dtype)
        for name in ("bias_k", "bias_v"):
            self.register_parameter(name, new((1, 1, width)) if add_bias_kv else None)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("_proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim == value.ndim in (2, 3)
            and [x.size(-1) for x in (query, key, value)] == [self.embed_dim, self.kdim, self.vdim]
            and key._shape[:-1] == value._shape[:-1]
            and (query.ndim == 2 or query.size(batch) == key.size(batch))
        ):
            queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"{_OP}: expected a query ({queries}, {self.embed_dim}), a key ({keys}, "
                f"{self.kdim}) and a value ({keys}, {self.vdim}), or all without N, but got "
                f"{query._shape}, {key._shape} and {value._shape}; check batch_first"
            )

    def _heads(self, input: Tensor, part: int) -> Tensor:
        """Projects the queries, keys or values (part 0, 1 or 2) to (N, heads, length, head_dim)."""
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        if self.in_proj_weight is None:
            weight = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[part]
        else:
            weight = self.in_proj_weight[rows]
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        split = F.linear(input, weight, bias)
        split = split.reshape(*input._shape[:-1], self.num_heads, self.head_dim)
        if input.ndim == 2:
            return split.transpose(0, 1).unsqueeze(0)
        return split.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        shape = (len(heads), self.num_heads, 1, self.head_dim)
        extra = [] if learned is None else [learned.reshape(shape[1:]).expand(shape)]
        extra += [heads.new_zeros(shape)] if self.add_zero_attn else []
        return ops.cat([heads, *extra], 2) if extra else heads

    def _mask(self, name: str, mask: TensorLike, *shapes: tuple[int, ...]) -> Tensor:
        bias = mask_bias(_OP, name, mask, self.out_proj.weight.dtype, true_hides=True)
        if bias._shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"{_OP}: {name} has shape {bias._shape}, but must have {wanted}")
        return bias

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output, in the query's shape, and the weights (N, L, S) if they are needed.

        `key_padding_mask` is (N, S), and `attn_mask` (L, S) or (N * num_heads, L, S). In both, true
        hides a key, and floats are added to the scores. A query that sees no key has zero weights.
        `is_causal` stands for the mask that hides later keys; any `attn_mask` must then be that
        one. Without `average_attn_weights`, the weights are (N, num_heads, L, S).
        """
        query, key, value = operand(query), operand(key), operand(value)
        self._check(query, key, value)
        q, k, v = (self._heads(input, part) for part, input in enumerate((query, key, value)))
        (count, heads, length, _), keys = q._shape, k.size(2)

        bias = None
        if attn_mask is not None:
            bias = self._mask("attn_mask", attn_mask, (length, keys), (count * heads, length, keys))
            bias = bias if bias.ndim == 2 else bias.reshape(count, heads, length, keys)
        is_causal = is_causal and (bias is None or (key_padding_mask is None and not need_weights))
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        added = k.size(2) - keys
        if is_causal:
            # Every query sees the keys that were added.
            bias, is_causal = causal_bias(length, keys, q.dtype) if added else None, not added
        if key_padding_mask is not None:
            shape = (count, keys) if query.ndim == 3 else (keys,)
            padding = self._mask("key_padding_mask", key_padding_mask, shape)
            padding = padding.reshape(count, 1, 1, keys)
            bias = padding if bias is None else bias + padding
        if bias is not None and added:
            bias = F.pad(bias, (0, added))

        scale, dropout_p = self.head_dim**-0.5, self.dropout if self.training else 0
        results = attention(
            q, k, v, scale, bias, dropout_p, is_causal=is_causal, gives_weights=need_weights
        )
        order = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        output = self.out_proj(results[0].permute(order).reshape(query._shape))
        if not need_weights:
            return output, None
        # In PyTorch too they are a view, whose gradient leaves out the way through the output.
        weights = results[1].view_as(results[1])
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if query.ndim == 3 else weights.squeeze(0)


publish("replaygrad.nn", MultiheadAttention)
