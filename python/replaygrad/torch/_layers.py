"""The rows of the functions behind PyTorch's recurrent and attention layers.

Each gives one of our own layers PyTorch's weights for the length of a call, so both make one graph.
"""

import functools
from typing import Any, TypeVar

from .. import nn
from .._core import TraceError
from .._tensors.tensor import Tensor
from ..nn import functional as F
from ._rows import add, row

_L = TypeVar("_L")

_RECURRENT = {
    "lstm": ("LSTM", nn.LSTM, nn.LSTMCell),
    "gru": ("GRU", nn.GRU, nn.GRUCell),
    "rnn_tanh": ("RNN_TANH", nn.RNN, nn.RNNCell),
    "rnn_relu": ("RNN_RELU", nn.RNN, nn.RNNCell),
}


def _layer(cls: type[_L], **attributes: Any) -> _L:
    layer = object.__new__(cls)
    vars(layer).update(attributes)
    return layer


def _recurrent(mode: str, cls: Any, input: Tensor, hx: Any, weights: Any, *settings: Any) -> Any:
    if isinstance(settings[0], list | tuple):
        raise TraceError("replaygrad has no packed sequences; pad the batch, and mask the loss")
    has_biases, layers, dropout, training, bidirectional, batch_first = settings
    first = hx if mode == "LSTM" else [hx]
    projected, hidden = first[0].size(-1), first[-1].size(-1)
    layer = _layer(
        cls,
        **{"mode": mode, "input_size": input.size(-1), "hidden_size": hidden, "bias": has_biases},
        **{"proj_size": projected if projected != hidden else 0, "num_layers": layers},
        **{"dropout": dropout, "training": training, "bidirectional": bidirectional},
        batch_first=batch_first,
    )
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases]
    kinds += ["weight_hr"] * bool(layer.proj_size)
    names = [kind + end for i in range(layers) for end in layer._suffixes(i) for kind in kinds]
    vars(layer).update(zip(names, weights, strict=True))
    output, state = layer.forward(input, hx)
    return (output, *state) if mode == "LSTM" else (output, state)


def _cell(
    mode: str, cls: Any, input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, *biases: Any
) -> Any:
    b_ih, b_hh = biases or (None, None)
    sizes = {"input_size": w_ih.size(1), "hidden_size": w_hh.size(1), "proj_size": 0}
    weights = {"weight_ih": w_ih, "weight_hh": w_hh, "bias_ih": b_ih, "bias_hh": b_hh}
    return _layer(cls, mode=mode, bias=b_ih is not None, **sizes, **weights).forward(input, hx)


for _name, (_mode, _layers, _one_step) in _RECURRENT.items():
    add(_name, functools.partial(_recurrent, _mode, _layers))
    add(f"{_name}_cell", functools.partial(_cell, _mode, _one_step))


@row("nn.functional.multi_head_attention_forward")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    if static_k is not None or static_v is not None:
        raise TypeError("it takes no static_k or static_v")
    out_proj: Any = functools.partial(F.linear, weight=out_proj_weight, bias=out_proj_bias)
    out_proj.weight = out_proj_weight
    # A layer with `batch_first` has swapped the axes, and swapping them back spares the copies.
    batch_first = query.ndim == 3 and query.transpose(0, 1).is_contiguous()
    layer = _layer(
        nn.MultiheadAttention,
        **{"embed_dim": embed_dim_to_check, "kdim": key.size(-1), "vdim": value.size(-1)},
        **{"num_heads": num_heads, "head_dim": embed_dim_to_check // num_heads},
        **{"dropout": dropout_p, "training": training, "add_zero_attn": add_zero_attn},
        **{"q_proj_weight": q_proj_weight, "k_proj_weight": k_proj_weight},
        **{"v_proj_weight": v_proj_weight, "in_proj_bias": in_proj_bias, "out_proj": out_proj},
        **{"bias_k": bias_k, "bias_v": bias_v, "batch_first": batch_first},
        in_proj_weight=None if use_separate_proj_weight else in_proj_weight,
    )
    query, key, value = (x.transpose(0, 1) if batch_first else x for x in (query, key, value))
    output, weights = layer.forward(
        query,
        key,
        value,
        key_padding_mask,
        need_weights,
        attn_mask,
        average_attn_weights,
        is_causal,
    )
    return output.transpose(0, 1)._as_result() if batch_first else output, weights
